#include <cuda_runtime.h>

extern "C" {
#include "bench/bandwidth.h"
#include "device/cuda.h"
}

constexpr size_t THREADS = 256, LOADS = 8;

static __global__ void read_words(uint4 *memory) {
    const uint4 *first = memory + blockIdx.x * THREADS * LOADS + threadIdx.x;
    unsigned folded = 0;
#pragma unroll
    for (size_t i = 0; i < LOADS; i++) {
        uint4 words = __ldcs(first + i * THREADS);
        folded ^= words.x ^ words.y ^ words.z ^ words.w;
    }
    if (folded != 0) // never, but the compiler must keep the loads
        memory->x = folded;
}

void read_on_gpu(Device *device, void *memory, size_t bytes) {
    read_words<<<bytes / (sizeof(uint4) * THREADS * LOADS), THREADS, 0,
                 static_cast<cudaStream_t>(device->stream)>>>(static_cast<uint4 *>(memory));
    cuda_issued(device, cudaGetLastError(), "reading memory");
}
