// Errors. A function that can fail returns false and fills an Error; only cli/ prints or exits.
#pragma once

#include <stdbool.h>

// The values are the program's exit codes.
typedef enum {
    STATUS_OK = 0,
    STATUS_MISMATCH = 1,     // a check failed
    STATUS_BAD_INPUT = 2,    // bad usage or input
    STATUS_BROKEN = 3,       // time-out, non-finite values, memory, device or disk
    STATUS_CANCELLED = 4,    // only in the library, by its caller
    STATUS_UNTESTABLE = 125, // what `git bisect run` takes for "skip this commit"
} Status;

typedef struct {
    Status status;
    bool shared; // every rank of the job holds this same error
    char message[2048];
} Error;

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

PRINTF_LIKE(3) void error_set(Error *error, Status status, const char *format, ...);

// Puts "context: " before the message.
PRINTF_LIKE(2) void error_prefix(Error *error, const char *format, ...);

// Each of these is an expression whose value is false: `return BAD_INPUT(error, "...");`
#define MISMATCH(error, ...) (error_set(error, STATUS_MISMATCH, __VA_ARGS__), false)
#define BAD_INPUT(error, ...) (error_set(error, STATUS_BAD_INPUT, __VA_ARGS__), false)
#define BROKEN(error, ...) (error_set(error, STATUS_BROKEN, __VA_ARGS__), false)
#define IN_CONTEXT(error, ...) (error_prefix(error, __VA_ARGS__), false)

#define TRY(succeeded)                                                                             \
    do {                                                                                           \
        if (!(succeeded))                                                                          \
            return false;                                                                          \
    } while (0)

// Where library code sends a remark that is not an error.
typedef struct {
    void (*write)(void *context, const char *message);
    void *context;
} Notices;

PRINTF_LIKE(2) void notice(Notices notices, const char *format, ...);
