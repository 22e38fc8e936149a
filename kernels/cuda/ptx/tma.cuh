// Hopper's copy engine (TMA), which brings a box of a matrix into shared memory, and the barriers
// that say when it has arrived.
#pragma once

#include "kernels/cuda/ptx/copies.cuh"

#include <cuda.h>

// Passes when it has had its arrivals and all expected bytes, and then starts its next phase.
struct Barrier {
    uint64_t state;

    // The thread block must then synchronize.
    __device__ void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;\n"
                     "fence.mbarrier_init.release.cluster;\n"
                     "fence.proxy.async.shared::cta;" ::"r"(shared_address(this)),
                     "r"(arrivals)
                     : "memory");
    }

    __device__ void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this))
                     : "memory");
    }

    __device__ void arrive_expecting(int bytes) {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
            "r"(bytes)
            : "memory");
    }

    // `phase` is the current one or the one before it. Phase -1 has always passed.
    __device__ void await(int phase) {
        for (unsigned passed = 0; !passed;)
            asm volatile("{\n.reg .pred p;\n"
                         "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
                         "selp.u32 %0, 1, 0, p;\n}"
                         : "=r"(passed)
                         : "r"(shared_address(this)), "r"(phase & 1)
                         : "memory");
    }
};

// What lies outside the matrix arrives as zeros, and counts among the barrier's bytes. The map must
// be part of a __grid_constant__ parameter.
__device__ __forceinline__ void start_box_copy(unsigned to, const CUtensorMap &map, int col,
                                               int row, Barrier &arrived) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3}], [%4];" ::"r"(to),
                 "l"(&map), "r"(col), "r"(row), "r"(shared_address(&arrived))
                 : "memory");
}

// The same for a packed matrix, so it may come before await_inputs.
__device__ __forceinline__ void start_weight_box_copy(unsigned to, const CUtensorMap &map, int col,
                                                      int row, Barrier &arrived) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
                 "l"(&map), "r"(col), "r"(row), "r"(shared_address(&arrived)), "l"(read_once())
                 : "memory");
}

__device__ __forceinline__ void prefetch_map(const CUtensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Both addresses and the size are multiples of 16.
__device__ __forceinline__ void start_span_copy(void *to, const void *from, int bytes,
                                                Barrier &arrived) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(&arrived))
                 : "memory");
}

// Between a thread's ordinary stores and the barrier after which TMA or wgmma uses their place.
__device__ __forceinline__ void publish_shared() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
