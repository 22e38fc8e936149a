// Thread blocks that compute the chains of one tile side by side, and add them to it in order.
//
// A block's work is given by its ticket, not its index, and its predecessors have lower tickets.
// They have thus started, so every wait ends. All counters are back at zero when a kernel ends.
#pragma once

#include "kernels/cuda/tile.cuh"

// Every thread calls it, once.
__device__ __forceinline__ unsigned take_ticket(unsigned *next) {
    __shared__ unsigned ticket;
    if (threadIdx.x == 0)
        ticket = atomicInc(next, gridDim.x - 1);
    __syncthreads();
    return ticket;
}

struct Turn {
    volatile unsigned *counter;
    int index, count;

    __device__ void wait() const {
        if (threadIdx.x == 0 && index > 0) {
            while (*counter != static_cast<unsigned>(index))
                continue;
            __threadfence();
        }
        __syncthreads();
    }

    __device__ void pass() const {
        __syncthreads();
        if (threadIdx.x == 0) {
            __threadfence();
            *counter = index + 1 < count ? index + 1 : 0;
        }
    }
};

// In its turn, calls add(totals) on the tile's totals. Those of the first turn are +0 unless
// `resume` is set.
template <class Shape, class Add>
__device__ __forceinline__ void add_in_turn(const Tensor &tile, Turn turn, bool resume, Add add) {
    typename Shape::Sums totals = {};
    turn.wait();
    if (resume || turn.index > 0)
        load_sums<Shape>(totals, tile);
    add(totals);
    store_sums<Shape>(tile, totals);
    turn.pass();
}
