// Copies from device memory to shared memory that run while the thread goes on.
#pragma once

#include "kernels/cuda/layout.cuh"

__device__ __forceinline__ unsigned shared_address(const void *pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Weights are read once, so they are the first to leave the cache.
__device__ __forceinline__ uint64_t read_once() {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

// A whole warp calls it. ptxas 13.0 writes an illegal instruction for a copy with a cache hint
// whose target has a part that it knows to be the same in all lanes, so a shuffle hides that.
__device__ __forceinline__ unsigned weight_target(Piece *to) {
    return __shfl_sync(WHOLE_WARP, shared_address(to), threadIdx.x % WARP);
}

// `to` is a weight_target plus a constant.
__device__ __forceinline__ void start_weight_copy(unsigned to, const Piece *from) {
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(to),
                 "l"(from), "l"(read_once())
                 : "memory");
}

// Zeros follow the first `bytes`.
__device__ __forceinline__ void start_input_copy(Piece *to, const Piece *from, int bytes) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes)
                 : "memory");
}

// The same for what no other thread of the multiprocessor will read.
__device__ __forceinline__ void start_streamed_copy(Piece *to, const Piece *from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes)
                 : "memory");
}

__device__ __forceinline__ void end_copy_group() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int NEWEST> __device__ __forceinline__ void await_copy_groups_but() {
    asm volatile("cp.async.wait_group %0;" ::"n"(NEWEST) : "memory");
}
