// Loops over a row of numbers that several operations share.
#pragma once

#include "base/numbers.h"
#include "kernels/arithmetic.h"
#include "kernels/cpu/vector.h"

static inline void load_row(float *restrict to, const void *restrict from, Format format,
                            int count) {
    if (format == FORMAT_BF16)
        for (int i = 0; i < count; i++)
            to[i] = load_element(from, FORMAT_BF16, i);
    else if (format == FORMAT_F16)
        for (int i = 0; i < count; i++)
            to[i] = load_element(from, FORMAT_F16, i);
    else
        for (int i = 0; i < count; i++)
            to[i] = load_element(from, FORMAT_F32, i);
}

// Stores `value`, an expression of `i`, as operand i of `to` for each i below `count`.
#define STORE_OPERANDS(to, format, i, count, value)                                                \
    do {                                                                                           \
        if ((format) == FORMAT_BF16)                                                               \
            for (int(i) = 0; (i) < (count); (i)++)                                                 \
                store_operand(to, FORMAT_BF16, i, value);                                          \
        else                                                                                       \
            for (int(i) = 0; (i) < (count); (i)++)                                                 \
                store_operand(to, FORMAT_F32, i, value);                                           \
    } while (0)

// An integer in the order of the floats, with -0 below +0. Compilers vectorize integer maxima.
TEMPLATE int32_t rank_of(float x) {
    int32_t bits = (int32_t)bits_of(x);
    return bits ^ (bits >> 31 & INT32_MAX);
}

TEMPLATE float value_of_rank(int32_t rank) {
    return float_of((uint32_t)rank_of(float_of((uint32_t)rank)));
}

// The reference's sum of at most SUM_BLOCK values.
static inline float sum_block(const float *values, int count) {
    enum { VECTORS = SUM_LANES / LANES };
    Vector sums[VECTORS] = {0};
    int whole = count / SUM_LANES * SUM_LANES;
    for (const float *next = values; next < values + whole; next += SUM_LANES)
        UNROLLED for (size_t v = 0; v < VECTORS; v++) sums[v] += vector_load(next + v * LANES);
    float lanes[SUM_LANES];
    UNROLLED for (size_t v = 0; v < VECTORS; v++) vector_store(lanes + v * LANES, sums[v]);
    for (int i = whole; i < count; i++)
        lanes[i - whole] += values[i];
    UNROLLED for (int halving = 1; halving <= __builtin_ctz(SUM_LANES); halving++) {
        int half = SUM_LANES >> halving;
        for (int lane = 0; lane < half; lane++)
            lanes[lane] += lanes[lane + half];
    }
    return lanes[0];
}
