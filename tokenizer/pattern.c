#include "tokenizer/pattern.h"

#include "base/numbers.h"
#include "tokenizer/utf8.h"

#include <ctype.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

struct Pattern {
    pcre2_code *code;
};

struct Matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
};

// PCRE2's own \s also takes U+180E, which Unicode no longer counts as white space.
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

// Each function below translates the start of `rest` and returns how many bytes that took, or 0
// if the syntax there is not supported.
typedef struct {
    Text rest;
    Buffer *out;
    bool in_class;
    int depth, caseless_depth; // of groups; the second is 0 outside (?i:...)
} Translation;

static size_t copy(Translation *translation, size_t size) {
    buffer_append(translation->out, translation->rest.data, size);
    return size;
}

// The size of the first of `choices` that `text` starts with, or 0.
static size_t starts_with_any(Text text, const char *const *choices) {
    for (; *choices; choices++)
        if (text_starts_with(text, *choices))
            return strlen(*choices);
    return 0;
}

static size_t size_through_brace(Text text) {
    const char *brace = memchr(text.data, '}', text.size);
    return brace ? (size_t)(brace - text.data) + 1 : 0;
}

// General categories have at most two letters. Any other name must be a script, which without
// "sc=" PCRE2 would widen to its extensions.
static size_t translate_property(Translation *translation) {
    Text rest = translation->rest;
    size_t size = size_through_brace(rest);
    if (size < 5 || rest.data[2] != '{' || !isalpha((uint8_t)rest.data[3]))
        return 0;
    if (size <= 6)
        return copy(translation, size);
    buffer_printf(translation->out, "\\%c{sc=%.*s", rest.data[1], (int)size - 3, rest.data + 3);
    return size;
}

static size_t translate_escape(Translation *translation) {
    Text rest = translation->rest;
    uint8_t letter = rest.size > 1 ? (uint8_t)rest.data[1] : 0;
    if (letter == 0 || letter >= 0x80)
        return 0;
    if (!isalnum(letter) || strchr("dDfnrt", letter))
        return copy(translation, 2);
    if (letter == 's' || (letter == 'S' && !translation->in_class)) {
        const char *space = translation->in_class ? WHITE_SPACE : "[" WHITE_SPACE "]";
        buffer_printf(translation->out, "%s", letter == 's' ? space : "[^" WHITE_SPACE "]");
        return 2;
    }
    if (translation->caseless_depth)
        return 0;
    if (text_starts_with(rest, "\\x{"))
        return copy(translation, size_through_brace(rest));
    return letter == 'p' || letter == 'P' ? translate_property(translation) : 0;
}

static size_t translate_group(Translation *translation) {
    static const char *const shared[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>", NULL};
    Text rest = translation->rest;
    translation->depth++;
    if (text_starts_with(rest, "(?i:") && !translation->caseless_depth)
        translation->caseless_depth = translation->depth;
    if (text_starts_with(rest, "(?") || text_starts_with(rest, "(*"))
        return copy(translation, starts_with_any(rest, shared));
    return copy(translation, 1);
}

// The engines disagree about {,n}, {n,m}+ and {n}?.
static size_t translate_count(Translation *translation) {
    Text rest = translation->rest;
    size_t size = size_through_brace(rest);
    if (size < 3 || !isdigit((uint8_t)rest.data[1]) ||
        (size < rest.size && (rest.data[size] == '+' || rest.data[size] == '?')))
        return 0;
    return copy(translation, size);
}

// Only Oniguruma lets "ss" match U+00DF, and so on for the ligatures.
static bool folds_differently(const Translation *translation) {
    static const char *const ligatures[] = {"ss", "st", "ff", "fi", "fl", "[^", NULL};
    Text rest = translation->rest;
    char pair[2] = {(char)tolower((uint8_t)rest.data[0]),
                    (char)(rest.size > 1 ? tolower((uint8_t)rest.data[1]) : 0)};
    return (uint8_t)rest.data[0] >= 0x80 || starts_with_any((Text){pair, 2}, ligatures);
}

static size_t translate_next(Translation *translation) {
    static const char *const class_openings[] = {"[^]", "[]", "[^", "[", NULL};
    Text rest = translation->rest;
    if (translation->caseless_depth && folds_differently(translation))
        return 0;
    if (rest.data[0] == '\\')
        return translate_escape(translation);
    if (translation->in_class) {
        translation->in_class = rest.data[0] != ']';
        return rest.data[0] == '[' || text_starts_with(rest, "&&") ? 0 : copy(translation, 1);
    }
    switch (rest.data[0]) {
    case '^':
    case '$':
        return 0;
    case '[':
        translation->in_class = true;
        return copy(translation, starts_with_any(rest, class_openings));
    case '{':
        return translate_count(translation);
    case '(':
        return translate_group(translation);
    case ')':
        if (translation->depth-- == translation->caseless_depth)
            translation->caseless_depth = 0;
        return copy(translation, 1);
    default:
        return copy(translation, 1);
    }
}

static void release_pattern(void *pattern) {
    pcre2_code_free(((Pattern *)pattern)->code);
}

static bool compile(Arena *arena, Text source, uint32_t options, const Pattern **compiled,
                    Error *error) {
    Pattern *pattern;
    TRY(ALLOC(arena, pattern, 1, error) && arena_own(arena, release_pattern, pattern, error));
    int problem;
    size_t offset;
    pattern->code = pcre2_compile((PCRE2_SPTR)source.data, source.size, PCRE2_UTF | options,
                                  &problem, &offset, NULL);
    if (!pattern->code) {
        PCRE2_UCHAR message[256];
        pcre2_get_error_message(problem, message, sizeof message);
        return BAD_INPUT(error, "the pattern is not valid: %s", (const char *)message);
    }
    uint32_t matches_empty = 1;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (matches_empty)
        return BAD_INPUT(error, "a pattern that can match empty text is not supported");
    // Where this fails, the interpreter finds the same matches.
    pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE);
    *compiled = pattern;
    return true;
}

bool pattern_compile(Arena *arena, Text source, const Pattern **pattern, Error *error) {
    Translation translation = {source, buffer_new(arena, error)};
    TRY(translation.out);
    while (translation.rest.size > 0) {
        size_t size = translate_next(&translation);
        if (size == 0)
            return BAD_INPUT(error, "the pattern's syntax is not supported at \"%.*s\"",
                             SHOWN(translation.rest));
        translation.rest = text_slice(translation.rest, size, translation.rest.size);
    }
    return buffer_check(translation.out, error) &&
           compile(arena, buffer_text(translation.out), PCRE2_UCP, pattern, error);
}

bool pattern_literal(Arena *arena, Text text, const Pattern **pattern, Error *error) {
    return compile(arena, text, PCRE2_LITERAL, pattern, error);
}

static void release_matcher(void *resource) {
    Matcher *matcher = resource;
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
}

Matcher *matcher_new(Arena *arena, Error *error) {
    Matcher *matcher;
    if (!ALLOC(arena, matcher, 1, error) || !arena_own(arena, release_matcher, matcher, error))
        return NULL;
    matcher->data = pcre2_match_data_create(1, NULL);
    matcher->context = pcre2_match_context_create(NULL);
    if (matcher->data && matcher->context)
        return matcher;
    error_set(error, STATUS_BROKEN, "out of memory while preparing a search");
    return NULL;
}

bool pattern_find(const Pattern *pattern, Matcher *matcher, Text text, size_t from, Span *match,
                  Error *error) {
    // Enough work to back out of a run as long as the text, but not for a runaway pattern.
    pcre2_set_match_limit(matcher->context, (uint32_t)MIN(10000000 + 16 * text.size, UINT32_MAX));
    int result = pcre2_match(pattern->code, (PCRE2_SPTR)text.data, text.size, from,
                             PCRE2_NO_UTF_CHECK, matcher->data, matcher->context);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
        PCRE2_UCHAR message[256];
        pcre2_get_error_message(result, message, sizeof message);
        return BAD_INPUT(error, "the tokenizer's pattern gave up: %s", (const char *)message);
    }
    const size_t *offsets = pcre2_get_ovector_pointer(matcher->data);
    *match = result < 0 ? (Span){text.size, text.size} : (Span){offsets[0], offsets[1]};
    return true;
}
