// Neighbouring elements of a row that a thread moves with one instruction.
#pragma once

#include "kernels/cuda/layout.cuh"

constexpr int LONG_RUN = 4; // the only other length is 1

template <int N> struct alignas(4 * N) Run { float at[N]; };

template <int N> struct alignas(2 * N) HalfRun { uint16_t at[N]; };

__host__ __device__ inline Tensor flat(const float *values, int count) {
    return {const_cast<float *>(values), FORMAT_F32, 1, count, 0};
}

// Whether each is absent, or can be moved in long runs from any multiple of their length.
template <class... Tensors> __host__ __device__ bool have_long_runs(const Tensors &...tensors) {
    auto fits = [](const Tensor &tensor) {
        size_t bytes = LONG_RUN * (tensor.format == FORMAT_F32 ? 4 : 2);
        return reinterpret_cast<uintptr_t>(tensor.data) % bytes == 0 &&
               (tensor.stride | tensor.cols) % LONG_RUN == 0;
    };
    return (fits(tensors) && ...);
}

template <int N> __device__ __forceinline__ Run<N> run_at(const float *first) {
    return *reinterpret_cast<const Run<N> *>(first);
}

template <int N>
__device__ __forceinline__ Run<N> &f32_run(const Tensor &tensor, int row, int col) {
    return reinterpret_cast<Run<N> &>(f32_at(tensor, row, col));
}

// In any format but float8.
template <int N>
__device__ __forceinline__ Run<N> load_run(const Tensor &tensor, int row, int col) {
    if (tensor.format == FORMAT_F32)
        return f32_run<N>(tensor, row, col);
    auto halves = static_cast<const HalfRun<N> *>(tensor.data)[index_in(tensor, row, col) / N];
    Run<N> run;
#pragma unroll
    for (int i = 0; i < N; i++)
        run.at[i] = tensor.format == FORMAT_BF16 ? from_bf16(halves.at[i]) : from_f16(halves.at[i]);
    return run;
}

template <int N, class Value> __device__ __forceinline__ Run<N> run_of(Value value) {
    Run<N> run;
#pragma unroll
    for (int i = 0; i < N; i++)
        run.at[i] = value(i);
    return run;
}

template <int N> __device__ __forceinline__ Run<N> operator+(Run<N> a, Run<N> b) {
    return run_of<N>([&](int i) { return a.at[i] + b.at[i]; });
}

// As store_operand.
template <int N>
__device__ __forceinline__ void store_run(void *data, Format format, size_t index, Run<N> run) {
    if constexpr (N == 1)
        store_operand(data, format, index, run.at[0]);
    else if (format == FORMAT_F32)
        static_cast<Run<N> *>(data)[index / N] =
            run_of<N>([&](int i) { return round_f32_operand(run.at[i]); });
    else
        static_cast<uint2 *>(data)[index / N] = {operand_pair(run.at[0], run.at[1]),
                                                 operand_pair(run.at[2], run.at[3])};
}

template <int N>
__device__ __forceinline__ void set_operands(const Tensor &tensor, int row, int col, Run<N> run) {
    store_run(tensor.data, tensor.format, index_in(tensor, row, col), run);
}
