// Launches an operation on every cell of a grid.
#pragma once

#include "kernels/cuda/runs.cuh"

constexpr int CELL_THREADS = 256;

// Calls operation(row, col) for every cell. A warp takes WARP cells of a row at a time.
template <class Operation> __global__ void each_cell(int rows, int cols, Operation operation) {
    constexpr unsigned warps = CELL_THREADS / WARP;
    unsigned spans_in_row = CEIL_DIV(cols, WARP);
    await_inputs();
    for (unsigned span = blockIdx.x * warps + threadIdx.x / WARP; span < rows * spans_in_row;
         span += gridDim.x * warps) {
        int col = span % spans_in_row * WARP + threadIdx.x % WARP;
        if (col < cols)
            operation(span / spans_in_row, col);
    }
}

template <class Operation>
void for_cells(const Kernels *k, int rows, int cols, Operation operation) {
    // Starting a thread block takes longer than its cells do, so each goes on to further ones.
    size_t most_blocks = 32 * static_cast<size_t>(workspace_of(k).multiprocessors);
    size_t blocks = CEIL_DIV(static_cast<size_t>(rows) * ROUND_UP(cols, WARP), CELL_THREADS);
    launch(k, each_cell<Operation>, {dim3(MIN(blocks, most_blocks)), CELL_THREADS}, rows, cols,
           operation);
}

template <int N, class Operation> struct InRuns {
    Operation operation;

    __device__ void operator()(int row, int run) const {
        operation.template apply<N>(row, run * N);
    }
};

// for_cells with operation.apply<N>(row, col), which takes N cells.
template <class Operation>
void for_runs(const Kernels *k, int rows, int cols, bool long_runs, Operation operation) {
    if (long_runs)
        for_cells(k, rows, cols / LONG_RUN, InRuns<LONG_RUN, Operation>{operation});
    else
        for_cells(k, rows, cols, InRuns<1, Operation>{operation});
}
