// The vector header of avx512bf16, with its one new instruction done as Intel's manual defines it.
#pragma once

#include <stdbool.h>

#define vector_dot_pairs emulated_dot_pairs

#include "kernels/x86/avx512bf16.h"

// Plays a processor that adds a pair in the other order.
extern bool emulate_wrong_order;

static inline Vector flush_subnormals(Vector x) {
    enum { SUBNORMAL = 0x20 };
    return _mm512_mask_and_ps(x, _mm512_fpclass_ps_mask(x, SUBNORMAL), x, _mm512_set1_ps(-0.0f));
}

static inline Vector add_half(Vector a, Vector b, Vector sum, bool odd) {
    a = flush_subnormals((Vector)(((__v16su)a >> (odd ? 16 : 0)) << 16));
    b = flush_subnormals((Vector)(((__v16su)b >> (odd ? 16 : 0)) << 16));
    return flush_subnormals(_mm512_fmadd_ps(a, b, flush_subnormals(sum)));
}

static __attribute__((noinline, unused)) Vector emulated_dot_pairs(Vector a, Vector b, Vector sum) {
    return add_half(a, b, add_half(a, b, sum, !emulate_wrong_order), emulate_wrong_order);
}
