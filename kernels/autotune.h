// Chooses among a table's variants of matmul by timing them.
#pragma once

#include "kernels/kernels.h"

typedef struct {
    size_t weight_bytes; // that a pass reads, which says whether weights are found in a cache
    bool exact;          // only variants that give the first one's bits compete
    Notices notices;
} TuneSettings;

// Times the variants on each of these shapes that is new to `k`, for each class of row counts, and
// has `k` use the fastest from now on. The matrices' data is not read.
bool kernels_tune(Arena *arena, Kernels *k, const Matrix *shapes, int count, TuneSettings settings,
                  Error *error);
