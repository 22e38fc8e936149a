// Runs of bytes that may hold NUL, and buffers that grow.
#pragma once

#include "base/arena.h"

#include <string.h>

typedef struct {
    const char *data;
    size_t size;
} Text;

static inline Text text_of(const char *string) {
    Text text = {string, strlen(string)};
    return text;
}

static inline bool text_equal(Text a, Text b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool text_is(Text text, const char *string) {
    return text_equal(text, text_of(string));
}

static inline bool text_starts_with(Text text, const char *prefix) {
    size_t size = strlen(prefix);
    return text.size >= size && memcmp(text.data, prefix, size) == 0;
}

static inline Text text_slice(Text text, size_t begin, size_t end) {
    Text slice = {text.data + begin, end - begin};
    return slice;
}

static inline bool text_ends_with(Text text, const char *suffix) {
    size_t size = strlen(suffix);
    return text.size >= size && text_is(text_slice(text, text.size - size, text.size), suffix);
}

static inline Text text_without_byte_order_mark(Text text) {
    return text_slice(text, text_starts_with(text, "\xef\xbb\xbf") ? 3 : 0, text.size);
}

// Removes the first line from `text` and returns it without its line feed.
Text text_take_line(Text *text);

// Takes the next item of a list with commas or spaces between them, which may be NULL.
bool text_next_item(const char **list, Text *item);

// Without the spaces, tabs and line ends at either end.
Text text_trim(Text text);

// Whether it holds only spaces, tabs and line ends.
bool text_is_blank(Text text);

// The offset of the first byte that is not part of valid UTF-8, or text.size.
size_t text_valid_utf8_size(Text text);

// Finds the known name nearest to a misspelt one: offer each candidate, then read `best`.
typedef struct {
    Text wanted;
    const char *best;
    size_t distance;
} Nearest;

void nearest_offer(Nearest *nearest, const char *candidate);

// Starts as {0}. A failed allocation is remembered, so one buffer_check covers many appends.
// A NUL follows the contents.
typedef struct {
    char *data;
    size_t size, capacity;
    bool out_of_memory;
} Buffer;

void buffer_reserve(Buffer *buffer, size_t more);
void buffer_append(Buffer *buffer, const void *bytes, size_t size);
PRINTF_LIKE(2) void buffer_printf(Buffer *buffer, const char *format, ...);
void buffer_clear(Buffer *buffer);
bool buffer_check(const Buffer *buffer, Error *error);
Text buffer_text(const Buffer *buffer);
void buffer_free(Buffer *buffer);

// An empty buffer that the arena frees, or NULL with the error set.
Buffer *buffer_new(Arena *arena, Error *error);
