// Encodes with a SentencePiece model of the kind that Llama 2 and Mistral have: BPE without
// normalization rules. The library would merge the whole text in one heap, several times slower.
#pragma once

#include "tokenizer/sentencepiece_shim.h"
#include "tokenizer/sink.h"

typedef struct PieceBpe PieceBpe;

typedef struct {
    bool dummy_prefix, collapses;
} SpaceRules;

// For a BPE model that the library has loaded from `contents`. Leaves *result NULL if some piece
// needs the library.
bool piece_bpe_read(Arena *arena, Text contents, const PieceModel *model, int32_t size,
                    SpaceRules rules, const PieceBpe **result, Error *error);

bool piece_bpe_sink(Arena *arena, const PieceBpe *model, Output output, Sink *sink, Error *error);
