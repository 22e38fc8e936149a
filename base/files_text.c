// Text files as people save them.
#include "base/files.h"
#include "base/numbers.h"

#include <utf8proc.h>

enum { SAMPLE_BYTES = 1 << 16 };

static bool is_utf16(Text text) {
    return text_starts_with(text, "\xff\xfe") || text_starts_with(text, "\xfe\xff");
}

static int32_t utf16_unit(Text text, size_t offset) {
    const unsigned char *bytes = (const unsigned char *)text.data;
    bool little_endian = bytes[0] == 0xff;
    return bytes[offset + little_endian] << 8 | bytes[offset + !little_endian];
}

static bool convert_utf16(Arena *arena, Text *text, Error *error) {
    Buffer *out = buffer_new(arena, error);
    TRY(out);
    if (text->size % 2)
        return BAD_INPUT(error, "the UTF-16 text ends inside a character");
    for (size_t offset = 2; offset < text->size; offset += 2) {
        int32_t code_point = utf16_unit(*text, offset);
        if (code_point >> 10 == 0x36 && offset + 2 < text->size &&
            utf16_unit(*text, offset + 2) >> 10 == 0x37) {
            offset += 2;
            code_point =
                0x10000 + ((code_point & 0x3ff) << 10 | (utf16_unit(*text, offset) & 0x3ff));
        }
        if (!utf8proc_codepoint_valid(code_point))
            return BAD_INPUT(error, "not valid UTF-16 at byte %zu", offset);
        utf8proc_uint8_t bytes[4];
        buffer_append(out, bytes, (size_t)utf8proc_encode_char(code_point, bytes));
    }
    *text = buffer_text(out);
    return buffer_check(out, error);
}

static bool has_only_carriage_returns(Text text) {
    return memchr(text.data, '\r', text.size) && !memchr(text.data, '\n', text.size);
}

// The text is in a buffer of the caller's, so it can shrink in place.
static void convert_line_ends(Text *text) {
    if (!memchr(text->data, '\r', text->size))
        return;
    bool return_ends_line = has_only_carriage_returns(*text);
    char *bytes = (char *)text->data;
    size_t size = 0;
    for (size_t i = 0; i < text->size; i++)
        if (bytes[i] != '\r' || bytes[i + 1] != '\n')
            bytes[size++] = bytes[i] == '\r' && return_ends_line ? '\n' : bytes[i];
    bytes[text->size = size] = '\0';
}

bool refuse_lfs_pointer(Text start, Error *error) {
    return !text_starts_with(start, "version https://git-lfs") ||
           BAD_INPUT(error, "a Git LFS pointer stands in for the file; run `git lfs pull`");
}

// These would pass for text, and be trained on or continued.
static bool refuse_impostors(Text start, Error *error) {
    TRY(refuse_lfs_pointer(start, error));
    if (memchr(start.data, '\0', MIN(start.size, (size_t)2)))
        return BAD_INPUT(
            error, "it is binary, UTF-32, or UTF-16 without a byte-order mark; save it as UTF-8");
    return true;
}

static bool check_utf8(const char *path, Text text, Error *error) {
    size_t valid = text_valid_utf8_size(text), line = 1;
    if (valid == text.size)
        return true;
    for (size_t i = 0; i < valid; i++)
        line += text.data[i] == '\n';
    return BAD_INPUT(error, "%s, line %zu: not valid UTF-8; save the file as UTF-8", path, line);
}

bool file_read_text(Arena *arena, const char *path, Text *contents, Error *error) {
    TRY(file_read(arena, path, contents, error));
    if (!is_utf16(*contents))
        *contents = text_without_byte_order_mark(*contents);
    else if (!convert_utf16(arena, contents, error))
        return IN_CONTEXT(error, "%s", path);
    convert_line_ends(contents);
    return (refuse_impostors(*contents, error) || IN_CONTEXT(error, "%s", path)) &&
           check_utf8(path, *contents, error);
}

bool file_open_text(Arena *arena, const char *path, File **file, Error *error) {
    char sample[SAMPLE_BYTES];
    TRY(file_open(arena, path, file, error));
    Text text = {sample, MIN((*file)->size, sizeof sample)};
    TRY(file_read_at(*file, 0, sample, text.size, error));
    if (!is_utf16(text) && !has_only_carriage_returns(text))
        return refuse_impostors(text, error) || IN_CONTEXT(error, "%s", path);
    if (!file_read_text(arena, path, &text, error))
        return IN_CONTEXT(error, "converting to UTF-8 with line feeds");
    (*file)->memory = text.data;
    (*file)->size = text.size;
    return true;
}
