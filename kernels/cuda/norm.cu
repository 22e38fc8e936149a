// The residual sum and RMSNorm, with a thread block for each row, and the RMSNorm of heads.
#include "kernels/cuda/sums.cuh"

namespace {

constexpr int THREADS = 512;
constexpr int HELD = 8;              // columns in a thread's registers
constexpr int SPAN = THREADS * HELD; // columns in one turn of the block

struct Span {
    float values[HELD], weights[HELD];
};

__device__ int column(int start, int i) {
    return start + i * THREADS + threadIdx.x;
}

// Zeros stand beyond the last column.
__device__ Span load_span(const float *values, const float *weights, int start, int cols) {
    Span span;
#pragma unroll
    for (int i = 0; i < HELD; i++) {
        int col = column(start, i);
        span.values[i] = col < cols ? values[col] : 0;
        span.weights[i] = col < cols ? weights[col] : 0;
    }
    return span;
}

__device__ void add_branch(Span &span, float *sum, const float *branch, int start, int cols) {
#pragma unroll
    for (int i = 0; i < HELD; i++)
        span.values[i] += column(start, i) < cols ? branch[column(start, i)] : 0;
#pragma unroll
    for (int i = 0; i < HELD; i++)
        if (column(start, i) < cols)
            sum[column(start, i)] = span.values[i];
}

__device__ float add_squares(float total, const Span &span) {
    __shared__ float squares[SPAN], block_sums[SPAN / SUM_BLOCK];
#pragma unroll
    for (int i = 0; i < HELD; i++)
        squares[column(0, i)] = span.values[i] * span.values[i];
    __syncthreads();
    int warp = threadIdx.x / WARP;
    if (warp < SPAN / SUM_BLOCK) {
        float sum = block_sum(squares + warp * SUM_BLOCK);
        if (threadIdx.x % WARP == 0)
            block_sums[warp] = sum;
    }
    __syncthreads();
    for (float sum : block_sums)
        total += sum;
    return total;
}

template <Format F>
__global__ void __launch_bounds__(THREADS)
    add_norm(Tensor normed, Tensor sum, Tensor residual, Tensor branch, const float *weight,
             float epsilon) {
    int row = blockIdx.x, cols = normed.cols;
    // The matrices have pushed the weights out of the cache. A prefetch reads no stale value.
    for (int col = threadIdx.x * 8; col < cols; col += THREADS * 8)
        prefetch_to_l2(weight + col);
    await_inputs();
    Span span;
    float total = 0;
    int start = 0;
    for (;; start += SPAN) {
        span = load_span(&f32_at(residual, row, 0), weight, start, cols);
        if (branch.data)
            add_branch(span, &f32_at(sum, row, 0), &f32_at(branch, row, 0), start, cols);
        total = add_squares(total, span);
        if (start + SPAN >= cols)
            break;
    }
    float scale = norm_scale(total, cols, epsilon);
    const float *input = branch.data ? &f32_at(sum, row, 0) : &f32_at(residual, row, 0);
    for (;; start -= SPAN) { // backwards, since the last span is still in registers
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (column(start, i) < cols)
                store_operand(normed.data, F, index_in(normed, row, column(start, i)),
                              span.values[i] * scale * span.weights[i]);
        if (start == 0)
            break;
        span = load_span(input, weight, start - SPAN, cols);
    }
}

constexpr int HEAD_WARPS = 4;

// A warp takes one head of a row.
__global__ void norm_heads(Tensor qkv, Heads heads, const float *query_weight,
                           const float *key_weight, float epsilon) {
    int head = blockIdx.y * HEAD_WARPS + threadIdx.x / WARP, size = heads.size;
    await_inputs();
    if (head >= heads.query_count + heads.kv_count)
        return;
    const float *weight = head < heads.query_count ? query_weight : key_weight;
    float *values = &f32_at(qkv, blockIdx.x, head * size);
    float scale = norm_scale(sum_of_squares(values, size), size, epsilon);
    for (int i = threadIdx.x % WARP; i < size; i += WARP)
        values[i] = values[i] * scale * weight[i];
}

} // namespace

void cuda_norm_heads(const Kernels *k, Tensor qkv, Heads heads, const float *query_weight,
                     const float *key_weight, float epsilon) {
    dim3 blocks(qkv.rows, CEIL_DIV(heads.query_count + heads.kv_count, HEAD_WARPS));
    launch(k, norm_heads, {blocks, HEAD_WARPS * WARP}, qkv, heads, query_weight, key_weight,
           epsilon);
}

void cuda_add_norm(const Kernels *k, Tensor normed, Tensor sum, Tensor residual, Tensor branch,
                   const float *weight, float epsilon) {
    launch(k, normed.format == FORMAT_F32 ? add_norm<FORMAT_F32> : add_norm<FORMAT_BF16>,
           {dim3(normed.rows), THREADS}, normed, sum, residual, branch, weight, epsilon);
}
