// Ownership. An arena holds memory and other resources and releases them together, newest first,
// so that a function can return at its first error without cleaning up.
#pragma once

#include "base/error.h"

#include <stddef.h>

// Starts as {0}.
typedef struct {
    struct ArenaEntry *newest;
} Arena;

// Zeroed memory for `count` items (possibly none), or NULL with the error set.
void *arena_alloc(Arena *arena, size_t count, size_t size, Error *error);

// Points `pointer` at `count` zeroed items; the value says whether that worked.
#define ALLOC(arena, pointer, count, error)                                                        \
    (((pointer) = (__typeof__(pointer))arena_alloc(arena, count, sizeof *(pointer), error)) != NULL)

// Has the arena call release(resource). If that cannot be recorded, releases it now and fails.
bool arena_own(Arena *arena, void (*release)(void *), void *resource, Error *error);

// A formatted string, or NULL with the error set.
PRINTF_LIKE(3) char *arena_printf(Arena *arena, Error *error, const char *format, ...);

// Releases everything and leaves the arena ready for reuse.
void arena_release(Arena *arena);
