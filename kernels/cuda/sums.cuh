// The reference's order for sums that are not dot products. A whole warp calls these, and every
// lane gets the result.
#pragma once

#include "kernels/cuda/backend.cuh"

static_assert(SUM_LANES == WARP, "a lane of a sum is a lane of a warp");

__device__ __forceinline__ float fold_lanes(float lane_sum) {
#pragma unroll
    for (int half = WARP / 2; half > 0; half /= 2)
        lane_sum += __shfl_xor_sync(WHOLE_WARP, lane_sum, half);
    return lane_sum;
}

// The sum of SUM_BLOCK values; a shorter block is padded with zeros.
__device__ __forceinline__ float block_sum(const float *values) {
    float lane_sum = 0;
#pragma unroll
    for (int i = 0; i < SUM_BLOCK; i += WARP)
        lane_sum += values[i + threadIdx.x % WARP];
    return fold_lanes(lane_sum);
}
