// Walks over the rows of a weight's state that this rank owns, in host memory, a piece at a time.
#pragma once

#include "train/parameters.h"

typedef struct {
    Group *everyone;
    float *memory;
    size_t capacity;
} RowReader;

// `first_row` is the piece's place in the whole weight. The visitor may change the piece.
typedef bool (*RowVisitor)(void *context, Tensor piece, int first_row, Error *error);

bool row_reader_create(Arena *arena, const Model *model, Group *everyone, RowReader *reader,
                       Error *error);

// `updated` is one of the parameter's tensors of updated rows.
bool row_reader_visit(const RowReader *reader, const Parameter *parameter, Tensor updated,
                      RowVisitor visit, void *context, Error *error);
