// Rounds two values at a time.
#pragma once

#include "kernels/cuda/backend.cuh"

// Each is rounded to the nearest even. `even` is the low half.
__device__ __forceinline__ unsigned nearest_pair(float even, float odd) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(odd), "f"(even));
    return pair;
}

// round_bf16_operand of each, but for the bits of a NaN.
__device__ __forceinline__ unsigned operand_pair(float even, float odd) {
#if __CUDA_ARCH__ >= 900
    constexpr unsigned least_operands = 0x26802680; // 2^-50
    unsigned pair = nearest_pair(even, odd), kept;
    asm("{\n.reg .b32 magnitudes;\nabs.bf16x2 magnitudes, %1;\n"
        "set.geu.u32.bf16x2 %0, magnitudes, %2;\n}"
        : "=r"(kept)
        : "r"(pair), "r"(least_operands));
    return pair & (kept | 0x80008000U);
#else
    return nearest_pair(round_bf16_operand(even), round_bf16_operand(odd));
#endif
}

// to_float8 of each, with `even` in the low byte.
template <Format F> __device__ __forceinline__ unsigned float8_pair(float even, float odd) {
#if __CUDA_ARCH__ >= 890
    uint16_t pair;
    if constexpr (F == FORMAT_E4M3)
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(odd), "f"(even));
    else
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(odd), "f"(even));
    return pair;
#else
    return to_float8(F, even) | to_float8(F, odd) << 8;
#endif
}
