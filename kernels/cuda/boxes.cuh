// The maps that tell Hopper's copy engine (TMA) how a matrix is cut into boxes.
#pragma once

#include "kernels/cuda/backend.cuh"

#include <cuda.h>

constexpr int SWIZZLE_BYTES = 128;

// A matrix of bytes or 64-bit words, whose rows are aligned to 16 bytes. Boxes that are
// SWIZZLE_BYTES wide are swizzled: the pieces of row r trade places by an exclusive or with r
// mod 8.
struct Boxes {
    const void *data;
    size_t element_bytes, cols, rows, row_bytes;
    unsigned box_cols, box_rows;
    bool streams; // from device memory, which a wider fetch into the cache only slows
};

// A failure is left for the device's next poll.
CUtensorMap map_boxes(const Kernels *k, Boxes boxes);
