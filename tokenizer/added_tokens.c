#include "tokenizer/added_tokens.h"

#include "tokenizer/utf8.h"

bool added_tokens_create(Arena *arena, size_t capacity, AddedTokens *added, Error *error) {
    // Unicode's word characters. The ranges are the symbols that count as alphabetic.
    static const char word_character[] =
        "[\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{200c}\\x{200d}\\x{24b6}-\\x{24e9}"
        "\\x{1f130}-\\x{1f149}\\x{1f150}-\\x{1f169}\\x{1f170}-\\x{1f189}]";
    *added = (AddedTokens){0};
    return ALLOC(arena, added->tokens, capacity, error) &&
           ALLOC(arena, added->sizes, capacity, error) &&
           text_map_create(arena, capacity, &added->indices, error) &&
           pattern_compile(arena, text_of(word_character), &added->word_character, error);
}

void added_tokens_add(AddedTokens *added, AddedToken token) {
    if (token.text.size == 0)
        return;
    text_map_put(&added->indices, token.text, (int32_t)added->count);
    added->tokens[added->count++] = token;
    added->first_bytes[(uint8_t)token.text.data[0]] = true;
    size_t place = 0, *sizes = added->sizes;
    while (place < added->size_count && sizes[place] > token.text.size)
        place++;
    if (place < added->size_count && sizes[place] == token.text.size)
        return;
    memmove(sizes + place + 1, sizes + place, (added->size_count++ - place) * sizeof *sizes);
    sizes[place] = token.text.size;
}

static const AddedToken *longest_at(const AddedTokens *added, Text text, size_t offset) {
    if (!added->first_bytes[(uint8_t)text.data[offset]])
        return NULL;
    for (size_t i = 0; i < added->size_count; i++) {
        if (added->sizes[i] > text.size - offset)
            continue;
        int32_t index = text_map_get(&added->indices, (Text){text.data + offset, added->sizes[i]});
        if (index >= 0)
            return &added->tokens[index];
    }
    return NULL;
}

typedef struct {
    const AddedTokens *added;
    Matcher *matcher;
    Output output;
    Sink next;
} Cutter;

static bool touches_word(const Cutter *cutter, Text text, Span span, bool *touches, Error *error) {
    Text neighbours[2] = {span.begin > 0 ? utf8_before(text, span.begin) : text_of(""),
                          span.end < text.size ? utf8_at(text, span.end) : text_of("")};
    for (int side = 0; side < 2; side++) {
        Span match;
        TRY(pattern_find(cutter->added->word_character, cutter->matcher, neighbours[side], 0,
                         &match, error));
        *touches |= match.end > match.begin;
    }
    return true;
}

// Widens a match over the white space that its token swallows, but not into text already `done`.
static Span with_white_space(const AddedToken *token, Text text, Span span, size_t done) {
    while (token->strip_left && span.begin > done &&
           utf8_is_white_space(utf8_before(text, span.begin)))
        span.begin -= utf8_before(text, span.begin).size;
    // A match can lie inside white space that the last one swallowed: do not scan that again.
    if (token->strip_right && span.end < done)
        span.end = done;
    while (token->strip_right && span.end < text.size &&
           utf8_is_white_space(utf8_at(text, span.end)))
        span.end += utf8_at(text, span.end).size;
    return span;
}

Span added_tokens_widen(const AddedTokens *added, Text text, Span span, size_t done) {
    int32_t index = text_map_get(&added->indices, text_slice(text, span.begin, span.end));
    return index < 0 ? span : with_white_space(&added->tokens[index], text, span, done);
}

static bool cut_tokens(void *context, Text text, bool opening, Error *error) {
    const Cutter *cutter = context;
    size_t done = 0;
    for (size_t offset = 0; offset < text.size;) {
        const AddedToken *token = longest_at(cutter->added, text, offset);
        if (!token) {
            offset++;
            continue;
        }
        Span span = {offset, offset + token->text.size};
        offset = span.end;
        if (token->special && cutter->output.keeps_specials_as_text)
            continue;
        bool inside_word = false;
        TRY(!token->single_word || touches_word(cutter, text, span, &inside_word, error));
        if (inside_word)
            continue;
        span = with_white_space(token, text, span, done);
        if (span.begin > done)
            TRY(sink_take(cutter->next, text_slice(text, done, span.begin), opening && done == 0,
                          error));
        ids_append(cutter->output.ids, token->id);
        done = span.end;
    }
    return sink_take(cutter->next, text_slice(text, done, text.size), opening && done == 0, error);
}

bool added_tokens_sink(Arena *arena, const AddedTokens *added, Output output, Sink next, Sink *sink,
                       Error *error) {
    Cutter *cutter;
    TRY(ALLOC(arena, cutter, 1, error));
    *cutter = (Cutter){added, matcher_new(arena, error), output, next};
    *sink = (Sink){cut_tokens, cutter};
    return cutter->matcher != NULL;
}
