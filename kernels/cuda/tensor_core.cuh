// A warp's products on tensor cores, which are the sm90 arithmetic. One instruction is one step of
// 16 x 8 dot products, and a chain stays in its registers from step to step.
#pragma once

#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/tile.cuh"

constexpr int STEP_ROWS = 16, STEP_COLS = 8, OPERANDS = PIECE<FORMAT_BF16>;

// Where a lane's chains[i] lies among the 16 x 8.
__device__ __forceinline__ int cell_row(int i) {
    return threadIdx.x % WARP / 4 + i / 2 * 8;
}

__device__ __forceinline__ int cell_col(int i) {
    return threadIdx.x % 4 * 2 + i % 2;
}

// For values that are bf16 ones already.
__device__ __forceinline__ unsigned pair_of(float even, float odd) {
    return __byte_perm(bits_of(even), bits_of(odd), 0x7632);
}

// Operands in shared memory. A product's lines are its rows, or if TRANSPOSED its columns.
template <int ROWS, int COLS> struct SharedMatrix {
    static constexpr int ACROSS = COLS / OPERANDS;

    Piece pieces[ACROSS][ROWS + 1]; // padded, so that neither direction meets a bank twice

    // Begins to copy, with zeros beyond the source's edges. Neighbouring threads take what is
    // adjacent there: the pieces of a row, or with IN_PANELS one piece of PANEL_ROWS rows.
    template <int THREADS, bool IN_PANELS> __device__ void start_copy(const PieceLines &from) {
        static_assert(ROWS * ACROSS % THREADS == 0);
#pragma unroll
        for (unsigned first = 0; first < ROWS * ACROSS; first += THREADS) {
            unsigned i = first + threadIdx.x % THREADS;
            unsigned piece = (IN_PANELS ? i / PANEL_ROWS : i) % ACROSS;
            unsigned row =
                IN_PANELS ? i / (PANEL_ROWS * ACROSS) * PANEL_ROWS + i % PANEL_ROWS : i / ACROSS;
            int count = min(from.depth - static_cast<int>(piece) * OPERANDS, OPERANDS);
            bool inside = static_cast<int>(row) < from.count && count > 0;
            size_t offset = row / PANEL_ROWS * from.panel_stride +
                            row % PANEL_ROWS * from.line_stride + piece * from.piece_stride;
            start_streamed_copy(&pieces[piece][row], from.first + (inside ? offset : 0),
                                inside ? 2 * count : 0);
        }
    }

    __device__ void set(int row, int col, float operand) {
        reinterpret_cast<uint16_t *>(&pieces[col / OPERANDS][row])[col % OPERANDS] =
            bf16_bits(operand);
    }

    template <bool TRANSPOSED> __device__ Fragment blocks_at(int line, int term) const {
        int row = threadIdx.x % 8;
        return load_blocks<TRANSPOSED>(TRANSPOSED ? &pieces[line / OPERANDS][term + row]
                                                  : &pieces[term / OPERANDS][line + row]);
    }

    template <bool TRANSPOSED = false> __device__ Fragment left(int line, int term) const {
        return blocks_at<TRANSPOSED>(line + (threadIdx.x & 8), term + (threadIdx.x & 16) / 2);
    }

    // Two right operands of 8 lines.
    template <bool TRANSPOSED = false> __device__ Fragment right(int line, int term) const {
        return blocks_at<TRANSPOSED>(line + (threadIdx.x & 16) / 2, term + (threadIdx.x & 8));
    }
};

// Rows of aligned pieces, from a cell on.
__device__ __forceinline__ PieceLines rows_from(const Piece *first, size_t row_pieces, int rows,
                                                int cols) {
    return {first, rows, cols, row_pieces, PANEL_ROWS * row_pieces, 1};
}

// A warp's chains for STEP_ROWS x COLS dot products.
template <int COLS> struct Chains {
    float sums[COLS / STEP_COLS][4];

    // One step of the 16 columns from `col` on.
    __device__ __forceinline__ void add(int col, const Fragment &left, const Fragment &right) {
        multiply_step(sums[col / STEP_COLS], left, right.pairs[0], right.pairs[1]);
        multiply_step(sums[col / STEP_COLS + 1], left, right.pairs[2], right.pairs[3]);
    }

    // Calls visit(j, i, sum) for this lane's sums, which lie at cell_row(i) and j + cell_col(i).
    template <class Visit> __device__ __forceinline__ void each(Visit visit) {
#pragma unroll
        for (int j = 0; j < COLS; j += STEP_COLS)
#pragma unroll
            for (int i = 0; i < 4; i++)
                visit(j, i, sums[j / STEP_COLS][i]);
    }

    __device__ __forceinline__ float &at(int j, int i) {
        return sums[j / STEP_COLS][i];
    }
};
