#include "base/text.h"

#include "base/numbers.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

bool text_next_item(const char **list, Text *item) {
    if (!*list)
        return false;
    item->data = *list + strspn(*list, ", ");
    item->size = strcspn(item->data, ", ");
    *list = item->data + item->size;
    return item->size > 0;
}

Text text_take_line(Text *text) {
    const char *end = memchr(text->data, '\n', text->size);
    Text line = {text->data, end ? (size_t)(end - text->data) : text->size};
    size_t taken = line.size + (end != NULL);
    *text = (Text){text->data + taken, text->size - taken};
    return line;
}

static bool is_space(char byte) {
    return byte && strchr(" \t\r\n", byte);
}

Text text_trim(Text text) {
    while (text.size > 0 && is_space(text.data[text.size - 1]))
        text.size--;
    while (text.size > 0 && is_space(text.data[0]))
        text = (Text){text.data + 1, text.size - 1};
    return text;
}

bool text_is_blank(Text text) {
    return text_trim(text).size == 0;
}

size_t text_valid_utf8_size(Text text) {
    size_t offset = 0;
    while (offset < text.size) {
        utf8proc_int32_t code_point;
        utf8proc_ssize_t size =
            utf8proc_iterate((const utf8proc_uint8_t *)text.data + offset,
                             (utf8proc_ssize_t)(text.size - offset), &code_point);
        if (size < 0)
            break;
        offset += (size_t)size;
    }
    return offset;
}

static size_t edit_distance(Text a, Text b) {
    enum { LONGEST = 96 };
    size_t a_size = MIN(a.size, (size_t)LONGEST), b_size = MIN(b.size, (size_t)LONGEST);
    size_t row[LONGEST + 1];
    for (size_t j = 0; j <= b_size; j++)
        row[j] = j;
    for (size_t i = 1; i <= a_size; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= b_size; j++) {
            size_t replaced = diagonal + (a.data[i - 1] != b.data[j - 1]);
            size_t added_or_dropped = MIN(row[j], row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = MIN(replaced, added_or_dropped);
        }
    }
    return row[b_size];
}

void nearest_offer(Nearest *nearest, const char *candidate) {
    Text text = text_of(candidate);
    size_t distance = edit_distance(nearest->wanted, text);
    // An abbreviation such as "temp" is as near as one slip.
    if (nearest->wanted.size >= 3 &&
        memmem(text.data, text.size, nearest->wanted.data, nearest->wanted.size))
        distance = MIN(distance, 1);
    if (!nearest->best || distance < nearest->distance) {
        nearest->best = candidate;
        nearest->distance = distance;
    }
}

void buffer_reserve(Buffer *buffer, size_t more) {
    if (buffer->out_of_memory || more < buffer->capacity - buffer->size)
        return;
    size_t capacity = MAX(2 * buffer->capacity, buffer->size + more + 64);
    char *data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->out_of_memory = true;
        return;
    }
    data[buffer->size] = '\0';
    buffer->data = data;
    buffer->capacity = capacity;
}

void buffer_append(Buffer *buffer, const void *bytes, size_t size) {
    buffer_reserve(buffer, size);
    if (buffer->out_of_memory || size == 0)
        return;
    memcpy(buffer->data + buffer->size, bytes, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void buffer_printf(Buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    buffer_reserve(buffer, size);
    if (buffer->out_of_memory)
        return;
    va_start(arguments, format);
    vsnprintf(buffer->data + buffer->size, size + 1, format, arguments);
    va_end(arguments);
    buffer->size += size;
}

void buffer_clear(Buffer *buffer) {
    buffer->size = 0;
    if (buffer->data)
        buffer->data[0] = '\0';
}

bool buffer_check(const Buffer *buffer, Error *error) {
    return !buffer->out_of_memory ||
           BROKEN(error, "out of memory while growing a buffer of %zu bytes", buffer->size);
}

Text buffer_text(const Buffer *buffer) {
    return (Text){buffer->data ? buffer->data : "", buffer->size};
}

void buffer_free(Buffer *buffer) {
    free(buffer->data);
    *buffer = (Buffer){0};
}

static void release_buffer(void *buffer) {
    buffer_free(buffer);
}

Buffer *buffer_new(Arena *arena, Error *error) {
    Buffer *buffer;
    if (!ALLOC(arena, buffer, 1, error) || !arena_own(arena, release_buffer, buffer, error))
        return NULL;
    return buffer;
}
