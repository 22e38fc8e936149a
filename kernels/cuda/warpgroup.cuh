// Products by four warps together (wgmma), which read both operands from shared memory and run
// while the threads go on.
#pragma once

#include "kernels/cuda/tensor_core.cuh"

constexpr int GROUP_WARPS = 4, GROUP_THREADS = GROUP_WARPS * WARP;
constexpr int GROUP_ROWS = GROUP_WARPS * STEP_ROWS;
constexpr int STEP_BYTES = 2 * sizeof(Piece); // of a line: 16 terms in bf16, and 32 in float8

// Where a step's operand lies. PTX's "matrix descriptor" says what the two offsets span.
__device__ __forceinline__ uint64_t describe_operand(unsigned address, uint64_t leading_bytes,
                                                     uint64_t stride_bytes, bool swizzled) {
    return (address & 0x3ffffU) >> 4 | leading_bytes >> 4 << 16 | stride_bytes >> 4 << 32 |
           static_cast<uint64_t>(swizzled) << 62;
}

// The right operand is always bf16 or e4m3. In BF16_COLUMNS, lines are adjacent and terms are not.
enum class Terms { BF16, BF16_COLUMNS, E4M3, E5M2 };
