// NEON on arm64, as kernels/cpu/vector.h wants it.
#pragma once

#include <arm_neon.h>

#define ISA_NAME "neon"
#define ISA_OPEN neon_open

enum { LANES = 4, TILE_ROWS = 12 };

typedef float32x4_t Vector;

#define vector_broadcast vdupq_n_f32
#define vector_truncate vcvtq_s32_f32
#define vector_max_shorts(a, b) vmaxq_s16((int16x8_t)(a), (int16x8_t)(b))
#define vector_multiply_halves(a, b)                                                               \
    vmull_u32(vmovn_u64((uint64x2_t)(a)), vmovn_u64((uint64x2_t)(b)))

// Given the intrinsic, gcc moves a tile's sums between registers and spills some.
static inline __attribute__((always_inline)) Vector vector_fma(Vector a, float b, Vector sum) {
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}
