// Stores the chains of a thread block's warpgroups.
#pragma once

#include "kernels/cuda/warpgroup.cuh"

// A tile of outputs. If GATED, each is the SwiGLU of two chains that lie half a tile apart.
template <int TILE_ROWS, int CHAIN_COLS, bool GATED> struct OutputShape {
    static constexpr int ROWS = TILE_ROWS, COLS = GATED ? CHAIN_COLS / 2 : CHAIN_COLS;
};

template <int COLS, class Visit>
__device__ __forceinline__ void each_output(Chains<COLS> &sums, const Tensor &out, Visit visit) {
    sums.each([&](int j, int i, float &sum) {
        if (warp_row() + cell_row(i) < out.rows && j + cell_col(i) < out.cols)
            visit(sum, f32_at(out, warp_row() + cell_row(i), j + cell_col(i)));
    });
}

template <int COLS>
__device__ __forceinline__ void store_chains(const Tensor &out, Chains<COLS> &sums) {
    if (out.cols < COLS || !rows_are_aligned(out))
        return each_output(sums, out, [](float &sum, float &cell) { cell = sum; });
    sums.each([&](int j, int i, float &sum) {
        if (i % 2 && warp_row() + cell_row(i) < out.rows)
            reinterpret_cast<float2 &>(f32_at(out, warp_row() + cell_row(i), j + cell_col(0))) =
                make_float2(sums.at(j, i - 1), sum);
    });
}

// `out` is bf16, with aligned rows of whole pieces.
template <int COLS>
__device__ __forceinline__ void store_swiglu(const Tensor &out, Chains<COLS> &sums) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
        int row = warp_row() + cell_row(i);
        if (row >= out.rows)
            return;
        auto *pairs = static_cast<unsigned *>(out.data) + index_in(out, row, cell_col(0)) / 2;
#pragma unroll
        for (int j = 0; j < COLS / 2; j += STEP_COLS) {
            unsigned pair =
                operand_pair(swiglu_value(sums.at(j, i), sums.at(COLS / 2 + j, i)),
                             swiglu_value(sums.at(j, i + 1), sums.at(COLS / 2 + j, i + 1)));
            if (j < out.cols)
                pairs[j / 2] = pair;
        }
    }
}

template <bool GATED, int COLS>
__device__ __forceinline__ void store_outputs(const Tensor &out, Chains<COLS> &sums) {
    if constexpr (GATED)
        store_swiglu(out, sums);
    else
        store_chains(out, sums);
}
