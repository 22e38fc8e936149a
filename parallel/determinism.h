// The one place that sets the seed and the kernel mode. Neither implies the other.
#pragma once

#include "base/options.h"
#include "kernels/tensor_core.h"
#include "parallel/world.h"

typedef enum { ARITHMETIC_UNSET = -1, ARITHMETIC_IEEE, ARITHMETIC_SM90 } Arithmetic;

// In the order of Arithmetic, then NULL.
extern const char *const arithmetic_names[];

// What the user asked for.
typedef struct {
    OptionalSeed seed;
    bool deterministic;
    int arithmetic; // an Arithmetic
} DeterminismFlags;

// Passed down to whatever draws numbers or chooses kernels.
typedef struct {
    uint64_t seed;
    bool seed_was_drawn;
    bool exact; // the same bits on any layout
    Arithmetic arithmetic;
} Determinism;

static inline DotRule arithmetic_rule(Arithmetic arithmetic) {
    return arithmetic == ARITHMETIC_SM90 ? sm90_rule() : (DotRule){0};
}

// Collective. Checks that the ranks asked for the same; without a seed, rank 0 draws one for all.
bool set_determinism(World *world, DeterminismFlags flags, Determinism *determinism, Error *error);
