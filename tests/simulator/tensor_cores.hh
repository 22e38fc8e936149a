// Products on tensor cores. Operands lie where the PTX manual says, and the arithmetic is the
// project's own model, which only a card can confirm.
#pragma once

#include "base/tensor.h"

#include <cstdint>

namespace simulator {

// A lane's registers for mma.m16n8k16.
struct WarpStep {
    float *sums;
    const unsigned *left;
    unsigned right[2];
};

void multiply_in_warp(WarpStep own);

// A thread's part of a wgmma.m64nCOLS.
struct GroupStep {
    float (*sums)[4];
    int cols;
    uint64_t left, right; // matrix descriptors
    Format left_format, right_format;
    bool transposed, continues;
    bool holds_left;     // and then `left` is unused
    unsigned held[4][4]; // by the lanes that share this one's rows

    // A whole warp calls it.
    void hold_left(const unsigned (&pairs)[4]);

    void operator()() const;
};

} // namespace simulator
