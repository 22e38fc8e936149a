#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(Error *error, Status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->status = status;
    error->shared = false;
}

void error_prefix(Error *error, const char *format, ...) {
    char joined[2 * sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(joined, sizeof error->message / 2, format, arguments);
    va_end(arguments);
    size_t used = strlen(joined);
    snprintf(joined + used, sizeof joined - used, ": %s", error->message);
    memcpy(error->message, joined, sizeof error->message - 1);
    error->message[sizeof error->message - 1] = '\0';
}

void notice(Notices notices, const char *format, ...) {
    if (!notices.write)
        return;
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    notices.write(notices.context, message);
}
