// Finds where and why a text is no JSON. simdjson says neither, so this runs after it has refused.
#include "base/numbers.h"
#include "base/value.h"

#include <stdlib.h>

enum { DEEPEST = 1023 }; // simdjson's limit

typedef struct {
    Text rest;
    const char *cause;
} Scan;

static bool flaw(Scan *scan, const char *cause) {
    scan->cause = cause;
    return false;
}

static void skip(Scan *scan, size_t size) {
    scan->rest = (Text){scan->rest.data + size, scan->rest.size - size};
}

static bool take(Scan *scan, const char *word) {
    bool found = text_starts_with(scan->rest, word);
    skip(scan, found ? strlen(word) : 0);
    return found;
}

static bool take_one_of(Scan *scan, const char *bytes) {
    bool found = scan->rest.size > 0 && *scan->rest.data && strchr(bytes, *scan->rest.data);
    skip(scan, found);
    return found;
}

static bool take_all_of(Scan *scan, const char *bytes) {
    bool found = false;
    while (take_one_of(scan, bytes))
        found = true;
    return found;
}

static bool take_token(Scan *scan, const char *token) {
    take_all_of(scan, " \t\r\n");
    return take(scan, token);
}

// Names the usual slips, and otherwise what was `expected`.
static bool unexpected(Scan *scan, const char *expected) {
    static const struct {
        const char *starts[3], *cause;
    } slips[] = {{{"//", "/*", "#"}, "comments are not allowed"},
                 {{"NaN", "Infinity", "-Infinity"}, "NaN and Infinity are not allowed"},
                 {{"True", "False", "None"}, "write true, false and null, not Python's words"},
                 {{"'", "\u201c", "\u201d"}, "strings need plain double quotes"},
                 {{"```"}, "a Markdown fence is not allowed"},
                 {{"\u00a0"}, "a no-break space is not allowed"}};
    for (size_t i = 0; i < COUNT_OF(slips); i++)
        for (int j = 0; j < 3 && slips[i].starts[j]; j++)
            if (text_starts_with(scan->rest, slips[i].starts[j]))
                return flaw(scan, slips[i].cause);
    return flaw(scan, scan->rest.size ? expected : "the text ends too soon");
}

static bool scan_unit(Scan *scan, long *unit) {
    char digits[5] = "";
    for (int i = 0; i < 4; i++) {
        TRY(take_one_of(scan, "0123456789abcdefABCDEF") || flaw(scan, "\\u needs four hex digits"));
        digits[i] = scan->rest.data[-1];
    }
    *unit = strtol(digits, NULL, 16);
    return true;
}

static bool scan_escape(Scan *scan) {
    long unit;
    if (!take(scan, "u"))
        return take_one_of(scan, "\"\\/bfnrt") || flaw(scan, "a backslash must be written \\\\");
    TRY(scan_unit(scan, &unit));
    return unit >> 11 != 0x1b ||
           (unit >> 10 == 0x36 && take(scan, "\\u") && scan_unit(scan, &unit) &&
            unit >> 10 == 0x37) ||
           flaw(scan, "a \\u escape is half of a surrogate pair");
}

static bool scan_string(Scan *scan) {
    while (!take(scan, "\"")) {
        if (scan->rest.size == 0)
            return flaw(scan, "the text ends inside a string");
        if ((unsigned char)*scan->rest.data < ' ')
            return flaw(scan, "a string holds a line break, tab or control character unescaped");
        if (take(scan, "\\"))
            TRY(scan_escape(scan));
        else
            skip(scan, 1);
    }
    return true;
}

static bool scan_number(Scan *scan) {
    const char *digits = "0123456789";
    Text start = scan->rest;
    bool negative = take(scan, "-");
    Text whole = scan->rest;
    if (!take(scan, "0") && !take_all_of(scan, digits)) {
        scan->rest = start;
        return unexpected(scan, "expected a value");
    }
    whole.size -= scan->rest.size;
    bool fraction = take(scan, ".");
    TRY(!fraction || take_all_of(scan, digits) || flaw(scan, "expected a digit"));
    if (take_one_of(scan, "eE")) {
        take_one_of(scan, "+-");
        return take_all_of(scan, digits) || flaw(scan, "expected a digit");
    }
    Text most = text_of(negative ? "9223372036854775808" : "18446744073709551615");
    if (fraction || whole.size < most.size ||
        (whole.size == most.size && memcmp(whole.data, most.data, most.size) <= 0))
        return true;
    scan->rest = start;
    return flaw(scan, "an integer needs over 64 bits");
}

static bool scan_value(Scan *scan, int depth);

static bool scan_items(Scan *scan, bool is_object, int depth) {
    const char *closing = is_object ? "}" : "]";
    if (take_token(scan, closing))
        return true;
    if (depth > DEEPEST)
        return flaw(scan, "lists and objects nest more than 1023 deep");
    for (;;) {
        TRY(!is_object ||
            ((take_token(scan, "\"") || unexpected(scan, "expected a key in double quotes")) &&
             scan_string(scan) && (take_token(scan, ":") || unexpected(scan, "expected a colon"))));
        TRY(scan_value(scan, depth));
        if (take_token(scan, closing))
            return true;
        if (!take(scan, ","))
            return unexpected(scan, is_object ? "expected a comma or }" : "expected a comma or ]");
        Text comma = {scan->rest.data - 1, scan->rest.size + 1};
        if (take_token(scan, closing)) {
            scan->rest = comma;
            return flaw(scan, "trailing commas are not allowed");
        }
    }
}

static bool scan_value(Scan *scan, int depth) {
    if (take_token(scan, "\""))
        return scan_string(scan);
    if (take_one_of(scan, "[{"))
        return scan_items(scan, scan->rest.data[-1] == '{', depth + 1);
    return take(scan, "true") || take(scan, "false") || take(scan, "null") || scan_number(scan);
}

static bool scan_text(Scan *scan) {
    size_t valid = text_valid_utf8_size(scan->rest);
    if (valid < scan->rest.size) {
        skip(scan, valid);
        return flaw(scan, "it is not valid UTF-8");
    }
    if (text_is_blank(scan->rest))
        return flaw(scan, "it is empty");
    TRY(scan_value(scan, 0));
    take_all_of(scan, " \t\r\n");
    return scan->rest.size == 0 || unexpected(scan, "more text follows the value");
}

bool json_check_syntax(Text text, Error *error) {
    Scan scan = {text};
    if (scan_text(&scan))
        return true;
    size_t line = 1, column = 1;
    for (const char *at = text.data; at < scan.rest.data; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + ((*at & 0xc0) != 0x80);
    }
    // A caller that passes one line of a file knows its number.
    if (text.size == 0 || !memchr(text.data, '\n', text.size))
        return BAD_INPUT(error, "not valid JSON at column %zu: %s", column, scan.cause);
    return BAD_INPUT(error, "not valid JSON at line %zu, column %zu: %s", line, column, scan.cause);
}
