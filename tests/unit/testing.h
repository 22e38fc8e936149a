// cmocka, with the headers that it needs first, and assertions on this project's errors.
#pragma once

#include "base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

// fail_msg never returns; abort tells the static analyzer so.
#define assert_ok(succeeded, error)                                                                \
    do {                                                                                           \
        if (!(succeeded)) {                                                                        \
            fail_msg("%s", (error).message);                                                       \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define assert_refused(succeeded, error, words)                                                    \
    do {                                                                                           \
        assert_false(succeeded);                                                                   \
        assert_int_equal((error).status, STATUS_BAD_INPUT);                                        \
        if (!strstr((error).message, words))                                                       \
            fail_msg("\"%s\" does not mention \"%s\"", (error).message, words);                    \
    } while (0)
