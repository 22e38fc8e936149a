// Training data: documents between BOS and EOS, joined and cut into sequences, in the file's order.
// Every rank reads the same stream, so the order cannot depend on the layout.
#pragma once

#include "base/files.h"
#include "model/config.h"
#include "model/manifest.h"
#include "tokenizer/tokenizer.h"

typedef struct {
    const char *path; // a text or JSON Lines file, or a folder with one; NULL for the stories
    bool held_out;    // other stories than those for training, and few
    const Tokenizer *tokenizer;
    uint64_t tokenizer_digest;
    const ModelConfig *config;
} DataSource;

typedef struct Data Data;

bool data_open(Arena *arena, DataSource source, Data **data, Error *error);

// Reads the next `count` tokens as one sequence. A tail too short for that is joined to the next
// epoch's start if `loops`, as in torchtitan; otherwise it is dropped and *got is false.
bool data_read(Data *data, int32_t *tokens, int count, bool loops, bool *got, Error *error);

// Without its digest.
DataPosition data_position(const Data *data);

// Covers the tokenizer and what has been read at that position, so that the rest may be mended.
bool data_digest(Data *data, DataPosition position, uint64_t *digest, Error *error);

// Goes to a position that data_position gave, or with {0} to the start.
void data_seek(Data *data, DataPosition position);
