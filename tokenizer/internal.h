// What each file format fills in, and the rest of this folder uses.
#pragma once

#include "base/value.h"
#include "tokenizer/added_tokens.h"
#include "tokenizer/config.h"
#include "tokenizer/pattern.h"
#include "tokenizer/tokenizer.h"

#define SPACE_MARK "\xe2\x96\x81"

// What one id decodes to, as spans of Spellings.bytes. All zero for an id that gives no text.
typedef struct {
    Span text;
    Span opening; // used instead until text has begun
    bool begins;  // text has begun after this token
} Spelling;

typedef struct {
    Spelling *by_id;
    Buffer *bytes;
    bool replace_each_byte;  // a broken character gives a U+FFFD for each byte, not just one
    bool specials_interrupt; // a special token breaks a character whose bytes surround it
} Spellings;

struct Tokenizer {
    int32_t size, bos, eos;
    TokenIds before, after; // what `add_special` puts around the text's ids
    TokenIds end_tokens;    // where there are more than `eos`
    AddedTokens added;      // those that match the text as it is given
    bool adds_spaces;       // before each stretch of text, even one that starts with a space
    Spellings spellings;

    // The sink that encodes the text between added tokens.
    bool (*model_sink)(Arena *arena, const void *model, Output output, Sink *sink, Error *error);
    // The id of a token as the file writes it, or -1.
    int32_t (*find)(const void *model, Text token);
    const void *model;
};

// A token that a chat format has written.
typedef struct {
    Span span;
    int32_t id;
} Marker;

typedef struct {
    const Marker *items; // in the text's order
    size_t count;
} Markers;

// Encodes valid UTF-8 in which the markers are the only special tokens, and adds nothing around it.
bool tokenizer_encode_marked(Arena *arena, const Tokenizer *tokenizer, Text text, Markers markers,
                             TokenIds *ids, Error *error);

bool sentencepiece_read(Arena *arena, Text contents, const TokenizerConfig *config,
                        Tokenizer *tokenizer, Error *error);
bool json_tokenizer_read(Arena *arena, Text contents, const TokenizerConfig *config,
                         Tokenizer *tokenizer, Error *error);
bool tiktoken_read(Arena *arena, Text contents, Tokenizer *tokenizer, Error *error);

// Spells `tokens` as a tokenizer.json's decoder does, leaving out those whose data is NULL.
bool decoder_read(Arena *arena, const Value *root, const Text *tokens, int32_t count,
                  Spellings *spellings, Error *error);

bool spellings_create(Arena *arena, int32_t count, Spellings *spellings, Error *error);
