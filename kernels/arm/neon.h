// NEON on arm64, as kernels/cpu/vector.h wants it.
#pragma once

#include <arm_neon.h>

#define ISA_NAME "neon"
#define ISA_OPEN neon_open

enum { LANES = 4, TILE_ROWS = 12 };

typedef float32x4_t Vector;

// A broadcast that feeds vector_fma costs nothing: the instruction takes one lane of a register.
#define vector_broadcast vdupq_n_f32
#define vector_fma(a, b, sum) vfmaq_f32(sum, a, b)
#define vector_multiply_halves(a, b)                                                               \
    vmull_u32(vmovn_u64((uint64x2_t)(a)), vmovn_u64((uint64x2_t)(b)))
