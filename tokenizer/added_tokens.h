// Tokens that are cut out of the text whole before the model sees the rest.
#pragma once

#include "tokenizer/pattern.h"
#include "tokenizer/sink.h"
#include "tokenizer/text_map.h"

typedef struct {
    Text text;
    int32_t id;
    bool special;
    bool strip_left, strip_right; // it swallows the white space on that side
    bool single_word;             // it does not match next to a letter or digit
} AddedToken;

typedef struct {
    AddedToken *tokens;
    size_t count;
    TextMap indices;
    size_t *sizes; // the distinct sizes of the texts, largest first
    size_t size_count;
    bool first_bytes[256];
    const Pattern *word_character;
} AddedTokens;

// Makes room for `capacity` tokens.
bool added_tokens_create(Arena *arena, size_t capacity, AddedTokens *added, Error *error);

// The token's text must be valid UTF-8 that outlives the set. An empty one never matches.
void added_tokens_add(AddedTokens *added, AddedToken token);

// Widens a token's span over any white space that it swallows, but not into the text already
// `done`.
Span added_tokens_widen(const AddedTokens *added, Text text, Span span, size_t done);

// A sink that appends the ids of leftmost-longest matches and gives the gaps to `next`.
bool added_tokens_sink(Arena *arena, const AddedTokens *added, Output output, Sink next, Sink *sink,
                       Error *error);
