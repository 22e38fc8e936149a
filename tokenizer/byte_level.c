#include "tokenizer/byte_level.h"

#include "tokenizer/utf8.h"

#include <ctype.h>
#include <stdlib.h>

// Printable bytes keep their code points; 0-32, 127-160 and 173 follow each other from U+0100.
static int32_t character_of(uint8_t byte) {
    if (byte <= 32)
        return 256 + byte;
    if (byte >= 127 && byte <= 160)
        return 256 + 33 + (byte - 127);
    return byte == 173 ? BYTE_LEVEL_LIMIT - 1 : byte;
}

static int byte_of(int32_t character) {
    if (character < 256)
        return character_of((uint8_t)character) == character ? character : -1;
    if (character <= 256 + 32)
        return character - 256;
    if (character < BYTE_LEVEL_LIMIT - 1)
        return 127 + (character - 256 - 33);
    return character == BYTE_LEVEL_LIMIT - 1 ? 173 : -1;
}

void byte_level_encode(Text bytes, Buffer *out) {
    for (size_t i = 0; i < bytes.size; i++) {
        int32_t character = character_of((uint8_t)bytes.data[i]);
        uint8_t pair[2] = {(uint8_t)(0xc0 | character >> 6), (uint8_t)(0x80 | (character & 0x3f))};
        if (character < 0x80)
            buffer_append(out, &bytes.data[i], 1);
        else
            buffer_append(out, pair, 2);
    }
}

void byte_level_decode(Text token, Buffer *out) {
    size_t start = out->size;
    for (size_t i = 0; i < token.size; i += utf8_size(token.data[i])) {
        int byte = byte_of(utf8_code_point(token.data + i));
        if (byte < 0) {
            out->size = start;
            buffer_append(out, token.data, token.size);
            return;
        }
        buffer_append(out, &(uint8_t){(uint8_t)byte}, 1);
    }
}

int byte_token_value(Text token) {
    if (token.size != 6 || !text_starts_with(token, "<0x") || token.data[5] != '>' ||
        !isxdigit((uint8_t)token.data[3]) || !isxdigit((uint8_t)token.data[4]))
        return -1;
    return (int)strtol(token.data + 3, NULL, 16);
}
