// Runs each test in an empty folder of its own, with an arena and an error to use.
#pragma once

#include "tests/unit/testing.h"

#include "base/arena.h"

#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

typedef struct {
    Arena arena;
    Error error;
    char folder[32];
} Scratch;

static inline int enter_scratch(void **state) {
    static Scratch scratch;
    scratch = (Scratch){.folder = "/tmp/lockstep-test-XXXXXX"};
    *state = &scratch;
    return mkdtemp(scratch.folder) ? chdir(scratch.folder) : -1;
}

static inline int remove_entry(const char *path, const struct stat *status, int kind,
                               struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static inline int leave_scratch(void **state) {
    Scratch *scratch = *state;
    arena_release(&scratch->arena);
    return nftw(scratch->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

static inline void put_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}
