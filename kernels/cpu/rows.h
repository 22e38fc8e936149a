// Loops over a row of numbers that several operations share.
#pragma once

#include "base/numbers.h"
#include "kernels/arithmetic.h"
#include "kernels/cpu/vector.h"

#include <stdbool.h>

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

static inline void round_row(void *restrict to, Format format, const float *restrict from,
                             int count) {
    STORE_OPERANDS(to, format, i, count, from[i]);
}

static inline void add_rows(float *sum, const float *residual, const float *branch, int count) {
    if (sum == residual) // the overlap test of the other loop would send this to scalar code
        for (int i = 0; i < count; i++)
            sum[i] += branch[i];
    else
        for (int i = 0; i < count; i++)
            sum[i] = residual[i] + branch[i];
}

// An integer in the order of the floats, with -0 below +0. Compilers vectorize integer maxima.
TEMPLATE int32_t rank_of(float x) {
    int32_t bits = (int32_t)bits_of(x);
    return bits ^ (bits >> 31 & INT32_MAX);
}

TEMPLATE float value_of_rank(int32_t rank) {
    return float_of((uint32_t)rank_of(float_of((uint32_t)rank)));
}

typedef struct {
    int32_t lowest, highest; // ranks
} Extremes;

TEMPLATE int32_t logit_rank(float logit) {
    return rank_of(logit + 0.0f);
}

static inline Extremes find_extremes(const float *logits, int count) {
    int32_t lowest = INT32_MAX, highest = INT32_MIN;
    for (int id = 0; id < count; id++) {
        int32_t rank = logit_rank(logits[id]);
        lowest = MIN(lowest, rank);
        highest = MAX(highest, rank);
    }
    return (Extremes){lowest, highest};
}

static inline bool all_finite(Extremes extremes) {
    return extremes.lowest > rank_of(-INFINITY) && extremes.highest < rank_of(INFINITY);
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

// Sets `total` to the reference's sum of `term`, an expression of `i`, for each i below `count`.
#define ORDERED_SUM(total, i, count, term)                                                         \
    do {                                                                                           \
        (total) = 0;                                                                               \
        for (int first_ = 0; first_ < (count); first_ += SUM_BLOCK) {                              \
            _Alignas(Vector) float terms_[SUM_BLOCK];                                              \
            int end_ = MIN(first_ + SUM_BLOCK, count);                                             \
            for (int(i) = first_; (i) < end_; (i)++)                                               \
                terms_[(i)-first_] = (term);                                                       \
            (total) += sum_block(terms_, end_ - first_);                                           \
        }                                                                                          \
    } while (0)

static inline float sum_of_squares(const float *values, int count) {
    float total;
    ORDERED_SUM(total, i, count, values[i] * values[i]);
    return total;
}
