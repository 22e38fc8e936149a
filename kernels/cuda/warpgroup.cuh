// Products by four warps together (wgmma), which read from shared memory and run while the threads
// go on.
#pragma once

#include "kernels/cuda/tensor_core.cuh"

constexpr int GROUP_WARPS = 4, GROUP_THREADS = GROUP_WARPS * WARP;
constexpr int GROUP_ROWS = GROUP_WARPS * STEP_ROWS;
constexpr int STEP_BYTES = 2 * sizeof(Piece); // of a line: 16 terms in bf16, and 32 in float8

__device__ __forceinline__ int group_index() {
    // The shuffle tells the compiler that a warp's lanes agree.
    return __shfl_sync(WHOLE_WARP, threadIdx.x / GROUP_THREADS, 0);
}

// A warp's first row among those of all groups.
__device__ __forceinline__ int warp_row() {
    return threadIdx.x / WARP * STEP_ROWS;
}

// Where a step's operand lies. PTX's "matrix descriptor" says what the two offsets span.
__device__ __forceinline__ uint64_t describe_operand(unsigned address, uint64_t leading_bytes,
                                                     uint64_t stride_bytes, bool swizzled) {
    return (address & 0x3ffffU) >> 4 | leading_bytes >> 4 << 16 | stride_bytes >> 4 << 32 |
           static_cast<uint64_t>(swizzled) << 62;
}

// The operand `bytes` further on. Only the low word changes, which saves instructions.
__device__ __forceinline__ uint64_t moved(uint64_t descriptor, unsigned bytes) {
    return (descriptor & ~0xffffffffULL) | (static_cast<unsigned>(descriptor) + (bytes >> 4));
}

// A step of [piece of terms][line].
__device__ __forceinline__ uint64_t describe_pieces(const Piece *first, int lines, int step) {
    unsigned piece_bytes = lines * sizeof(Piece);
    return moved(describe_operand(shared_address(first), piece_bytes, 8 * sizeof(Piece), false),
                 2 * step * piece_bytes);
}

// The same memory with lines and terms exchanged, for BF16_COLUMNS.
__device__ __forceinline__ uint64_t describe_columns(const Piece *first, int terms, int step) {
    return moved(
        describe_operand(shared_address(first), 8 * sizeof(Piece), terms * sizeof(Piece), false),
        step * BF16_STEP * sizeof(Piece));
}

// The right operand is always bf16 or e4m3. In BF16_COLUMNS, lines are adjacent and terms are not.
enum class Terms { BF16, BF16_COLUMNS, E4M3, E5M2 };
