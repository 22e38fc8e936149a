// Text to token ids and back.
#pragma once

#include "base/text.h"

#include <stdint.h>

typedef struct Tokenizer Tokenizer;

typedef struct {
    int32_t *ids;
    size_t count;
} TokenIds;

// A tokenizer's files in a Hugging Face folder. The JSON file defines it, or else the model; the
// config and the files after it accompany either.
enum { TOKENIZER_JSON, TOKENIZER_MODEL, TOKENIZER_CONFIG, TOKENIZER_FILE_COUNT = 5 };
extern const char *const tokenizer_file_names[TOKENIZER_FILE_COUNT];

// Opens a tokenizer.json, a SentencePiece model or a tiktoken file, told apart by content, or a
// folder that holds one. A part that this build cannot reproduce exactly is refused by name.
bool tokenizer_open(Arena *arena, const char *path, Tokenizer **tokenizer, Error *error);

// The same from a file's contents, which need not outlive the call.
bool tokenizer_open_bytes(Arena *arena, Text contents, Tokenizer **tokenizer, Error *error);

// The built-in model's tokenizer, for tokenizer_open_bytes.
Text tokenizer_builtin_model(void);

// Whether a file's contents are those of that kind.
bool tokenizer_is_json(Text contents);
bool tokenizer_is_tiktoken(Text contents);

// Whether tokenizer_open would find a tokenizer's file in this folder.
bool tokenizer_in_folder(const char *folder);

// One more than the largest id.
int tokenizer_size(const Tokenizer *tokenizer);

// -1 where the tokenizer names none.
int32_t tokenizer_bos(const Tokenizer *tokenizer);
int32_t tokenizer_eos(const Tokenizer *tokenizer);

// The tokens that end generation: EOS, and for a tiktoken file the ends of a turn and a message.
TokenIds tokenizer_end_tokens(const Tokenizer *tokenizer);

// The id of the special token that is written so, or -1.
int32_t tokenizer_special_id(const Tokenizer *tokenizer, Text token);

// Encodes UTF-8 text; other bytes are an error that gives their offset. Special tokens written in
// the text become their ids. With `add_special`, the ids start with BOS if the tokenizer adds one:
// text that itself starts with BOS gets no second one.
bool tokenizer_encode(Arena *arena, const Tokenizer *tokenizer, Text text, bool add_special,
                      TokenIds *ids, Error *error);

// Special tokens, and ids that the tokenizer lacks, give no text.
bool tokenizer_decode(Arena *arena, const Tokenizer *tokenizer, TokenIds ids, Text *text,
                      Error *error);

// Decodes one id at a time. What it appends is always valid UTF-8 and adds up to the same.
typedef struct {
    const Tokenizer *tokenizer;
    bool started; // text has begun, so a leading space is no longer dropped
    char held[4]; // the start of an incomplete character
    int held_size;
} Detokenizer;

Detokenizer detokenizer_start(const Tokenizer *tokenizer);
void detokenizer_push(Detokenizer *detokenizer, int32_t id, Buffer *out);

// Ends the text: held bytes become U+FFFD.
void detokenizer_finish(Detokenizer *detokenizer, Buffer *out);
