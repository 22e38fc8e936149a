// Float8's casts for aligned tensors. A thread takes a patch of 16 rows x 4 columns, which is whole
// words of the result whether or not that is transposed.
#pragma once

#include "kernels/cuda/runs.cuh"

struct Patch {
    static constexpr int ROWS = sizeof(Piece), COLS = LONG_RUN, LANES_ACROSS = 8, THREADS = 256;
    static constexpr int TILE_ROWS = WARP / LANES_ACROSS * ROWS;
    static constexpr int TILE_COLS = THREADS / WARP * LANES_ACROSS * COLS;
    static_assert(TILE_ROWS <= THREADS && TILE_COLS <= THREADS, "a thread for each scale");

    int tile_row, tile_col, row, col; // the last two are within the tile
    bool inside;

    static Grid grid(const Tensor &source) {
        return {dim3(CEIL_DIV(source.rows, TILE_ROWS) * CEIL_DIV(source.cols, TILE_COLS)), THREADS};
    }

    __device__ explicit Patch(const Tensor &source) {
        unsigned across = CEIL_DIV(source.cols, TILE_COLS);
        tile_row = blockIdx.x / across * TILE_ROWS, tile_col = blockIdx.x % across * TILE_COLS;
        row = threadIdx.x % WARP / LANES_ACROSS * ROWS;
        col = (threadIdx.x / WARP * LANES_ACROSS + threadIdx.x % LANES_ACROSS) * COLS;
        inside = tile_row + row < source.rows && tile_col + col < source.cols;
    }

    template <Format F> __device__ Run<COLS> load(Tensor source, int i) const {
        source.format = F;
        return load_run<COLS>(source, tile_row + row + i, tile_col + col);
    }
};

inline bool has_patches(const Tensor &source) {
    return have_long_runs(source) && source.rows % Patch::ROWS == 0;
}

// Magnitudes are in the order of their bits, so only the largest need be rounded.
template <Format F>
__global__ void __launch_bounds__(Patch::THREADS)
    raise_patches(float *largest, Tensor source, ScaleSpan span) {
    __shared__ unsigned found[Patch::THREADS];
    Patch patch(source);
    found[threadIdx.x] = 0;
    __syncthreads();
    await_inputs();
    unsigned of_rows[Patch::ROWS] = {}, of_cols[Patch::COLS] = {};
    if (patch.inside) {
#pragma unroll
        for (int i = 0; i < Patch::ROWS; i++) {
            Run<Patch::COLS> run = patch.load<F>(source, i);
#pragma unroll
            for (int j = 0; j < Patch::COLS; j++) {
                of_rows[i] = max(of_rows[i], bits_of(run.at[j]) & 0x7fffffffU);
                of_cols[j] = max(of_cols[j], bits_of(run.at[j]) & 0x7fffffffU);
            }
        }
    }
    if (span == SPAN_ROW)
#pragma unroll
        for (int i = 0; i < Patch::ROWS; i++)
            atomicMax(&found[patch.row + i], of_rows[i]);
    else if (span == SPAN_COLUMN)
#pragma unroll
        for (int j = 0; j < Patch::COLS; j++)
            atomicMax(&found[patch.col + j], of_cols[j]);
    else
        atomicMax(found, max(max(of_cols[0], of_cols[1]), max(of_cols[2], of_cols[3])));
    __syncthreads();
    if (unsigned rank = magnitude_rank(float_of(found[threadIdx.x]))) {
        int index = span_index(span, patch.tile_row + threadIdx.x, patch.tile_col + threadIdx.x);
        auto *so_far = reinterpret_cast<unsigned *>(largest + index);
        if (rank > __ldcg(so_far))
            atomicMax(so_far, rank);
    }
}

// Byte `index` of four words.
__device__ __forceinline__ unsigned column_of(const unsigned *words, int index) {
    unsigned pick = (index + 4) << 4 | index;
    return __byte_perm(__byte_perm(words[0], words[1], pick), __byte_perm(words[2], words[3], pick),
                       0x5410);
}

// A float8 source is only moved.
template <Format FROM, Format TO>
__global__ void __launch_bounds__(Patch::THREADS)
    cast_patches(Float8Tensor out, Tensor source, bool transposed) {
    __shared__ float scales[Patch::THREADS];
    Patch patch(source);
    int row = patch.tile_row + patch.row, col = patch.tile_col + patch.col;
    await_inputs();
    if constexpr (FROM != TO) {
        int line = (transposed ? patch.tile_col : patch.tile_row) + threadIdx.x;
        scales[threadIdx.x] = float8_row_scale(out, min(line, out.values.rows - 1));
        __syncthreads();
    }
    if (!patch.inside)
        return;
    unsigned words[Patch::ROWS];
#pragma unroll
    for (int i = 0; i < Patch::ROWS; i++)
        if constexpr (FROM == TO) {
            words[i] = *reinterpret_cast<const unsigned *>(float8_at(source, row + i, col));
        } else {
            Run<Patch::COLS> run = patch.load<FROM>(source, i);
            auto scale = [&](int j) { return scales[transposed ? patch.col + j : patch.row + i]; };
            auto cast = [&](int j) {
                unsigned pair = operand_pair(run.at[j], run.at[j + 1]);
                return float8_pair<TO>(float_of(pair << 16) * scale(j),
                                       float_of(pair & 0xffff0000U) * scale(j + 1));
            };
            words[i] = cast(0) | cast(2) << 16;
        }
    if (transposed)
#pragma unroll
        for (int j = 0; j < Patch::COLS; j++)
            *reinterpret_cast<Piece *>(float8_at(out.values, col + j, row)) = {
                column_of(words, j), column_of(words + 4, j), column_of(words + 8, j),
                column_of(words + 12, j)};
    else
#pragma unroll
        for (int i = 0; i < Patch::ROWS; i++)
            *reinterpret_cast<unsigned *>(float8_at(out.values, row + i, col)) = words[i];
}
