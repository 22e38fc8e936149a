// Seeded inputs.
#pragma once

#include "base/tensor.h"

#include <stdint.h>

typedef struct {
    uint64_t state;
} Dice;

typedef enum {
    ORDINARY, // from -2 to 2
    WIDE,     // exponents from below the flush to 2^40, and zeros of both signs
    SPECIAL,  // ordinary, with an infinity, a NaN or another extreme in about every second row
    INTEGERS, // small, so that sums of products are exact in any order
} Values;

extern const char *const values_names[];

uint64_t roll(Dice *dice);
int roll_below(Dice *dice, int limit);

void fill_values(Dice *dice, Tensor tensor, Values values);
