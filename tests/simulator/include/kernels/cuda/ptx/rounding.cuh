#pragma once

#include "kernels/cuda/backend.cuh"

inline unsigned nearest_pair(float even, float odd) {
    auto nearest = [](float x) {
        return x == x ? (bits_of(x) + 0x7fffU + (bits_of(x) >> 16 & 1U)) >> 16 : 0x7fffU;
    };
    return nearest(even) | nearest(odd) << 16;
}

inline unsigned operand_pair(float even, float odd) {
    return nearest_pair(round_bf16_operand(even), round_bf16_operand(odd));
}

template <Format F> unsigned float8_pair(float even, float odd) {
    return to_float8(F, even) | to_float8(F, odd) << 8;
}
