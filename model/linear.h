// A matrix with its bias. It may stack several weights that read the same input.
#pragma once

#include "model/float8.h"

enum { MOST_STACKED = 3 };

typedef struct {
    WeightKind kind;
    int first_row;
    bool converted;
    Float8Tensor cast; // if so
} StackedWeight;

typedef struct {
    Matrix matrix; // unused, and maybe without memory, if every weight is converted
    float *bias;   // NULL if the family has none
    int count;
    StackedWeight weights[MOST_STACKED];
} Linear;

bool linear_uses_matrix(const Linear *linear);

// The product alone. `space` is for the cast of `inputs`.
void linear_multiply(const Kernels *k, Float8Plan plan, Tensor out, Tensor inputs,
                     const Linear *linear, Float8Space space);

void linear_add_bias(const Kernels *k, Tensor out, const Linear *linear);
