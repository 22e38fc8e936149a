// What the CUDA kernels share: the workspace, launching, and each file's operations.
#pragma once

#include "kernels/cuda/ptx/start.cuh"

#include <cuda_runtime.h>

extern "C" {
#include "base/numbers.h"
#include "device/cuda.h"
#include "kernels/backends.h"
}

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffU;
constexpr int LARGEST_TENSOR_HEAD = 128;                    // in tiles of attention on tensor cores
constexpr int NARROW_TENSOR_HEAD = LARGEST_TENSOR_HEAD / 2; // has kernels of its own

struct Workspace {
    bool exact;    // matrices are in panels; otherwise they are row-major, for cuBLAS
    bool overlaps; // the kernels were compiled with await_inputs, and may start early
    int multiprocessors;
    float *partials; // of split attention
    size_t partial_capacity;
    unsigned *arrivals; // see Partials
    struct SampleRow *sample_rows;
    struct SampleChunk *sample_chunks;
    struct Cublas *cublas;
    unsigned *ticket, *tile_turns; // see turns.cuh
    struct BackwardWorkspace *backward;
};

inline const Workspace &workspace_of(const Kernels *k) {
    return *static_cast<const Workspace *>(k->workspace);
}

template <class T>
bool alloc_on_device(const Kernels *k, Arena *arena, T *&items, size_t count, Error *error) {
    items = static_cast<T *>(k->device->alloc(k->device, arena, count * sizeof(T), error));
    return items != nullptr;
}

struct Grid {
    dim3 blocks;
    int threads;
    size_t shared_bytes = 0;
    bool starts_early = true;
};

// Does nothing for an empty grid. A kernel always has the same shared_bytes, since its limit is one
// for all threads and graphs.
template <class... Parameters, class... Arguments>
void launch(const Kernels *k, void (*kernel)(Parameters...), Grid grid, Arguments... arguments) {
    constexpr size_t default_shared_limit = 48 << 10;
    if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0)
        return;
    if (grid.shared_bytes > default_shared_limit)
        cuda_issued(k->device,
                    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                         static_cast<int>(grid.shared_bytes)),
                    "reserving shared memory");
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {};
    config.gridDim = grid.blocks;
    config.blockDim = dim3(grid.threads);
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = static_cast<cudaStream_t>(k->device->stream);
    config.attrs = &early;
    config.numAttrs = grid.starts_early && workspace_of(k).overlaps;
    cuda_issued(k->device, cudaLaunchKernelEx(&config, kernel, arguments...), "starting a kernel");
}

__device__ __forceinline__ size_t index_in(const Tensor &tensor, int row, int col) {
    return static_cast<size_t>(row) * tensor.stride + col;
}

__device__ __forceinline__ float &f32_at(const Tensor &tensor, int row, int col) {
    return static_cast<float *>(tensor.data)[index_in(tensor, row, col)];
}

__device__ __forceinline__ void set_operand(const Tensor &tensor, int row, int col, float value) {
    store_operand(tensor.data, tensor.format, index_in(tensor, row, col), value);
}

__device__ __forceinline__ float element_at(const Tensor &tensor, int row, int col) {
    return load_element(tensor.data, tensor.format, index_in(tensor, row, col));
}

// Whether every row starts at a multiple of 16 bytes.
__host__ __device__ inline bool rows_are_aligned(const Tensor &tensor) {
    size_t row_step = tensor.stride * (tensor.format == FORMAT_F32 ? 4
                                       : is_float8(tensor.format)  ? 1
                                                                   : 2);
    return (reinterpret_cast<uintptr_t>(tensor.data) | row_step) % 16 == 0;
}

// The operations of kernels/kernels.h.
void cuda_pack(const Kernels *k, Matrix matrix, int first_row, Tensor source);
void cuda_fill_normal(const Kernels *k, Tensor out, NormalFill fill);
void cuda_embed(const Kernels *k, Tensor out, Matrix table, int first_token, const Row *rows);
void cuda_add_norm(const Kernels *k, Tensor normed, Tensor sum, Tensor residual, Tensor branch,
                   const float *weight, float epsilon);
void cublas_matmul(const Kernels *k, Tensor out, Tensor x, Matrix weight);
void cuda_norm_heads(const Kernels *k, Tensor qkv, Heads heads, const float *query_weight,
                     const float *key_weight, float epsilon);
void cuda_rope_store(const Kernels *k, Tensor queries, KvPages cache, Tensor qkv, Heads heads,
                     const Row *rows, const float *rotations);
void cuda_attention(const Kernels *k, Tensor out, Tensor queries, KvPages cache, Heads heads,
                    const Row *rows, int longest);
bool cuda_rope_attention(const Kernels *k, Tensor out, Tensor queries, KvPages cache, Tensor qkv,
                         Heads heads, const Row *rows, const float *rotations, int longest);
void cuda_swiglu(const Kernels *k, Tensor out, Tensor gate, Tensor up);
void cuda_select_rows(const Kernels *k, Tensor out, Tensor source, const int32_t *indices);
void cuda_sample(const Kernels *k, SampleResult *results, Tensor logits,
                 const SampleRequest *requests);
void cuda_attention_saving(const Kernels *k, Tensor out, Tensor log_sums, Tensor queries,
                           KvPages cache, Heads heads, const Row *rows, int longest);
void cuda_attention_backward(const Kernels *k, const AttentionBackward *work);
void cuda_weight_gradient(const Kernels *k, Tensor out, Tensor gradient, Tensor x, bool resume);
void cublas_weight_gradient(const Kernels *k, Tensor out, Tensor gradient, Tensor x, bool resume);

// Each fills its file's slots of the table.
void cuda_add_training_cells(Kernels *kernels);
void cuda_add_training_sums(Kernels *kernels);
void cuda_add_float8(Kernels *kernels);
void cuda_add_matmul(Kernels *kernels);
void cuda_add_tensor_products(Kernels *kernels);

// For Hopper only, and for operands that pass groups_can_read. A float8 weight is e4m3.
bool groups_can_read(Tensor tensor);
void group_matmul(const Kernels *k, Tensor out, Tensor x, Matrix weight, int variant);
void group_matmul_swiglu(const Kernels *k, Tensor out, Tensor x, Matrix weight, int variant);
void group_weight_gradient(const Kernels *k, Tensor out, Tensor gradient, Tensor x, bool resume);
void group_matmul_float8(const Kernels *k, Tensor out, Float8Tensor x, Float8Tensor weight,
                         int chain);

// A product reads its weights before await_inputs, so this keeps it from overtaking their packing.
void end_packing(const Kernels *k);

// The `ieee` product for few rows, and the multiplications that it gives the busiest
// multiprocessor.
void matmul_strips(const Kernels *k, Tensor out, Tensor x, Matrix weight);
bool strips_matmul_swiglu(const Kernels *k, Tensor out, Tensor x, Matrix weight);
double strips_work(const Kernels *k, Tensor out, int depth);

// Each fills its part of the workspace.
bool attention_prepare(Arena *arena, const Kernels *k, Workspace *workspace, Error *error);
bool sample_prepare(Arena *arena, const Kernels *k, Workspace *workspace, Error *error);
bool cublas_prepare(Arena *arena, const Kernels *k, Workspace *workspace, Error *error);
bool tiles_prepare(Arena *arena, const Kernels *k, Workspace *workspace, Error *error);
bool backward_prepare(Arena *arena, const Kernels *k, Workspace *workspace, Error *error);
