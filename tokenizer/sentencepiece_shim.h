// libsentencepiece, which has only a C++ interface.
#pragma once

#include "base/text.h"

#include <stdint.h>

typedef struct PieceModel PieceModel;

typedef enum { PIECE_TEXT, PIECE_BYTE, PIECE_CONTROL, PIECE_UNKNOWN } PieceKind;

typedef struct {
    Text text;
    PieceKind kind;
} Piece;

typedef struct {
    int32_t size, bos, eos;
} PieceModelFacts;

bool piece_model_load(Arena *arena, Text contents, const PieceModel **model, PieceModelFacts *facts,
                      Error *error);

// The id must be below the model's size.
Piece piece_model_piece(const PieceModel *model, int32_t id);

// The id of a piece, or -1.
int32_t piece_model_find(const PieceModel *model, Text piece);

// Appends int32_t ids.
bool piece_model_encode(const PieceModel *model, Text text, Buffer *ids, Error *error);
