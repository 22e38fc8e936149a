// A warp's instructions for tensor cores. tensor_core.cuh says which lane holds what.
#pragma once

#include "kernels/cuda/ptx/copies.cuh"

// The right operand is line cell_row(0), at the terms from cell_col(0) and from 8 later.
__device__ __forceinline__ void multiply_step(float (&chains)[4], const Fragment &left,
                                              unsigned early, unsigned late) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(chains[0]), "+f"(chains[1]), "+f"(chains[2]), "+f"(chains[3])
                 : "r"(left.pairs[0]), "r"(left.pairs[1]), "r"(left.pairs[2]), "r"(left.pairs[3]),
                   "r"(early), "r"(late));
}

// Four blocks of 8 x 8 operands. Each lane names one row of one block.
template <bool TRANSPOSED> __device__ __forceinline__ Fragment load_blocks(const Piece *row) {
    Fragment f;
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.pairs[0]), "=r"(f.pairs[1]), "=r"(f.pairs[2]), "=r"(f.pairs[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.pairs[0]), "=r"(f.pairs[1]), "=r"(f.pairs[2]), "=r"(f.pairs[3])
                     : "r"(shared_address(row))
                     : "memory");
    return f;
}
