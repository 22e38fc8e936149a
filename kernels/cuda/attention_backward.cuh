// What the backward passes of attention share, in either arithmetic.
#pragma once

#include "kernels/cuda/layout.cuh"

struct BackwardWorkspace {
    char *slabs; // on tensor cores; see attention_slabs.cuh

    // Otherwise these, each as [head][row][...].
    Piece *queries, *output_gradient; // copies, with every head aligned
    float *deltas;
    unsigned *turns; // [gradient][slice of the head], used at the first row of each block
};

__host__ __device__ inline int head_pieces(Format format, int head_size) {
    return CEIL_DIV(head_size, piece_length(format));
}

size_t slab_bytes(KernelLimits limits);
void tensor_attention_backward(const Kernels *k, const AttentionBackward &work);
