// The reference's order for sums that are not dot products. A whole warp calls these, and every
// lane gets the result.
#pragma once

#include "kernels/cuda/backend.cuh"

static_assert(SUM_LANES == WARP, "a lane of a sum is a lane of a warp");

// With fewer LANES, these two work on each such group of neighbours.
template <int LANES = WARP> __device__ __forceinline__ float fold_lanes(float lane_sum) {
#pragma unroll
    for (int half = LANES / 2; half > 0; half /= 2)
        lane_sum += __shfl_xor_sync(WHOLE_WARP, lane_sum, half);
    return lane_sum;
}

template <int LANES = WARP> __device__ __forceinline__ float largest_of_lanes(float top) {
#pragma unroll
    for (int half = LANES / 2; half > 0; half /= 2)
        top = larger(top, __shfl_xor_sync(WHOLE_WARP, top, half));
    return top;
}

// The sum of the block of term(i) that begins at `start`, for i below `count`.
template <class Term> __device__ __forceinline__ float sum_from(int start, int count, Term term) {
    float lane_sum = 0;
#pragma unroll 8
    for (int i = start + threadIdx.x % WARP; i < min(start + SUM_BLOCK, count); i += WARP)
        lane_sum += term(i);
    return fold_lanes(lane_sum);
}

template <class Term> __device__ __forceinline__ float ordered_sum(int count, Term term) {
    float total = 0;
    for (int start = 0; start < count; start += SUM_BLOCK)
        total += sum_from(start, count, term);
    return total;
}

__device__ __forceinline__ float sum_of_squares(const float *values, int count) {
    return ordered_sum(count, [=](int i) { return values[i] * values[i]; });
}

// The sum of SUM_BLOCK values; a shorter block is padded with zeros.
__device__ __forceinline__ float block_sum(const float *values) {
    float lane_sum = 0;
#pragma unroll
    for (int i = 0; i < SUM_BLOCK; i += WARP)
        lane_sum += values[i + threadIdx.x % WARP];
    return fold_lanes(lane_sum);
}
