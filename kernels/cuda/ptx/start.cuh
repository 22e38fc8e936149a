// What a kernel does before its work.
#pragma once

// await_inputs does this too.
__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A kernel may start while earlier ones still run. Each of its threads calls this before it
// writes anything, returns, or reads anything but a packed matrix or what no kernel writes.
__device__ __forceinline__ void await_inputs() {
    let_next_kernel_start();
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The shared memory that the launch reserved.
template <class T> __device__ __forceinline__ T &dynamic_shared() {
    extern __shared__ uint4 reserved[];
    return *reinterpret_cast<T *>(reserved);
}

__device__ __forceinline__ void prefetch_to_l2(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}
