// Small helpers for text that is already known to be valid UTF-8.
#pragma once

#include "base/text.h"

#include <stdint.h>
#include <utf8proc.h>

// For printing with "%.*s": at most the first 80 bytes.
#define SHOWN(text) (int)((text).size < 80 ? (text).size : 80), (text).data

static inline bool utf8_is_continuation(char byte) {
    return ((uint8_t)byte & 0xc0) == 0x80;
}

static inline size_t utf8_size(char lead) {
    uint8_t byte = (uint8_t)lead;
    return byte < 0x80 ? 1 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
}

static inline int32_t utf8_code_point(const char *character) {
    size_t size = utf8_size(character[0]);
    int32_t code_point = (uint8_t)character[0] & (size == 1 ? 0x7f : 0x7f >> size);
    for (size_t i = 1; i < size; i++)
        code_point = code_point << 6 | (character[i] & 0x3f);
    return code_point;
}

// The character that starts at `offset`, and the one that ends there.
static inline Text utf8_at(Text text, size_t offset) {
    return (Text){text.data + offset, utf8_size(text.data[offset])};
}

static inline Text utf8_before(Text text, size_t offset) {
    do
        offset--;
    while (utf8_is_continuation(text.data[offset]));
    return utf8_at(text, offset);
}

static inline bool utf8_is_white_space(Text character) {
    int32_t code_point = utf8_code_point(character.data);
    utf8proc_category_t category = utf8proc_category(code_point);
    return (code_point >= '\t' && code_point <= '\r') || code_point == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}
