#include "integration/escape.h"

#include <utf8proc.h>

static bool is_unsafe(int32_t code) {
    bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return control || reorders || code == 0xfffe || code == 0xffff;
}

// Appends the first character of `text`, and returns its size there.
static size_t escape_character(Buffer *out, Text text) {
    utf8proc_int32_t code;
    utf8proc_ssize_t size =
        utf8proc_iterate((const utf8proc_uint8_t *)text.data, (utf8proc_ssize_t)text.size, &code);
    if (size < 0) {
        buffer_printf(out, "\\x%02x", (unsigned char)text.data[0]);
        return 1;
    }
    if (code == '\n' || code == '\t')
        buffer_printf(out, code == '\n' ? "\\n" : "\\t");
    else if (is_unsafe(code))
        buffer_printf(out, code < 0x80 ? "\\x%02x" : "\\u%04x", (unsigned)code);
    else
        buffer_append(out, text.data, (size_t)size);
    return (size_t)size;
}

void escape_line(Buffer *out, Text text) {
    for (size_t at = 0; at < text.size;)
        at += escape_character(out, (Text){text.data + at, text.size - at});
}

void escape_markup(Buffer *out, Text text) {
    static const char special[] = "&<>\"'\n";
    static const char *const written[] = {"&amp;", "&lt;", "&gt;", "&quot;", "&#39;", "\n"};
    for (size_t at = 0; at < text.size;) {
        const char *found = memchr(special, text.data[at], sizeof special - 1);
        if (found)
            buffer_printf(out, "%s", written[found - special]);
        at += found ? 1 : escape_character(out, (Text){text.data + at, text.size - at});
    }
}

void escape_shell(Buffer *out, const char *word) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_-+=.,:/@%";
    if (*word && !word[strspn(word, plain)]) {
        buffer_printf(out, "%s", word);
        return;
    }
    buffer_printf(out, "'");
    for (; *word; word++)
        buffer_printf(out, *word == '\'' ? "'\\'%c" : "%c", *word);
    buffer_printf(out, "'");
}
