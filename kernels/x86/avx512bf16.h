// AVX-512 with vdpbf16ps, as kernels/cpu/vector.h wants it.
#pragma once

#define ISA_NAME "avx512bf16"
#define ISA_OPEN avx512bf16_open

#include "kernels/x86/avx512.h"

#ifndef vector_dot_pairs // a test brings its own
#define vector_dot_pairs dot_pairs

static inline __attribute__((always_inline)) Vector dot_pairs(Vector a, Vector b, Vector sum) {
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#endif
