#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct ArenaEntry {
    struct ArenaEntry *older;
    void (*release)(void *);
    void *resource;
    max_align_t memory[];
} ArenaEntry;

static ArenaEntry *add_entry(Arena *arena, size_t count, size_t size, Error *error) {
    size_t bytes;
    ArenaEntry *entry = NULL;
    if (!__builtin_mul_overflow(count, size, &bytes) &&
        !__builtin_add_overflow(bytes, sizeof *entry, &bytes))
        entry = calloc(1, bytes);
    if (!entry) {
        error_set(error, STATUS_BROKEN, "out of memory: %.0f more bytes were needed",
                  (double)count * (double)size);
        return NULL;
    }
    entry->older = arena->newest;
    arena->newest = entry;
    return entry;
}

void *arena_alloc(Arena *arena, size_t count, size_t size, Error *error) {
    ArenaEntry *entry = add_entry(arena, count, size, error);
    return entry ? entry->memory : NULL;
}

bool arena_own(Arena *arena, void (*release)(void *), void *resource, Error *error) {
    ArenaEntry *entry = add_entry(arena, 0, 0, error);
    if (!entry) {
        release(resource);
        return false;
    }
    entry->release = release;
    entry->resource = resource;
    return true;
}

char *arena_printf(Arena *arena, Error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = arena_alloc(arena, size, 1, error);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, size, format, arguments);
        va_end(arguments);
    }
    return text;
}

void arena_release(Arena *arena) {
    while (arena->newest) {
        ArenaEntry *entry = arena->newest;
        arena->newest = entry->older;
        if (entry->release)
            entry->release(entry->resource);
        free(entry);
    }
}
