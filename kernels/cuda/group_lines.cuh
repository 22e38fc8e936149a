// How the lines of a product's operands reach shared memory, and where a warpgroup finds a step.
#pragma once

#include "kernels/cuda/boxes.cuh"
#include "kernels/cuda/ptx/tma.cuh"
#include "kernels/cuda/warpgroup.cuh"

constexpr int STAGE_BYTES = SWIZZLE_BYTES;   // of a line
constexpr int EIGHT_LINES = 8 * STAGE_BYTES; // the period of the swizzle

inline CUtensorMap map_bytes(const Kernels *k, Tensor tensor, unsigned box_rows) {
    return map_boxes(k, {tensor.data, 1, tensor_row_bytes(tensor), static_cast<size_t>(tensor.rows),
                         tensor.stride * format_size(tensor.format), STAGE_BYTES, box_rows, false});
}

// Each row of a tensor is a line.
struct RowLines {
    CUtensorMap map;

    RowLines(const Kernels *k, Tensor tensor, int lines) : map(map_bytes(k, tensor, lines)) {}

    template <int LINES>
    __device__ void start_copy(unsigned to, int line, int stage, Barrier &arrived) const {
        start_box_copy(to, map, stage * STAGE_BYTES, line, arrived);
    }

    static __device__ uint64_t describe(unsigned lines, int step) {
        return moved(describe_operand(lines, sizeof(Piece), EIGHT_LINES, true), step * STEP_BYTES);
    }
};

// Each column of a bf16 tensor is a line. A box is a square of them.
struct ColumnLines {
    static constexpr int SIDE = STAGE_BYTES / 2, BOX_BYTES = SIDE * STAGE_BYTES;
    static_assert(SIDE == GROUP_ROWS);
    CUtensorMap map;

    ColumnLines(const Kernels *k, Tensor tensor) : map(map_bytes(k, tensor, SIDE)) {}

    template <int LINES>
    __device__ void start_copy(unsigned to, int line, int stage, Barrier &arrived) const {
#pragma unroll
        for (int box = 0; box < LINES / SIDE; box++)
            start_box_copy(to + box * BOX_BYTES, map, 2 * (line + box * SIDE), stage * SIDE,
                           arrived);
    }

    static __device__ uint64_t describe(unsigned lines, int step) {
        return moved(describe_operand(lines, BOX_BYTES, EIGHT_LINES, true),
                     step * BF16_STEP * STAGE_BYTES);
    }
};

// A packed matrix, in stages of LINE_BYTES. One piece of a panel's rows is the block that a
// warpgroup reads unswizzled. If GATED, half of the lines come from each half of the matrix. One
// that STREAMS is read once, and may be copied before await_inputs.
template <int LINE_BYTES, bool GATED, bool STREAMS = false> struct PanelLines {
    static constexpr int BLOCK_BYTES = PANEL_ROWS * sizeof(Piece);
    static constexpr int PANEL_BYTES = PANEL_ROWS * LINE_BYTES, PARTS = GATED ? 2 : 1;
    static constexpr int WORD = 8; // a box has at most 256 columns
    CUtensorMap map;
    int part_panels;

    PanelLines(const Kernels *k, Matrix matrix, unsigned lines)
        : part_panels(matrix.rows / PARTS / PANEL_ROWS) {
        size_t bytes = static_cast<size_t>(pieces_in_row(FORMAT_BF16, matrix.cols)) * BLOCK_BYTES;
        size_t panels = CEIL_DIV(matrix.rows, PANEL_ROWS);
        map = map_boxes(k, {matrix.data, WORD, bytes / WORD, panels, bytes, PANEL_BYTES / WORD,
                            lines / PARTS / PANEL_ROWS, STREAMS});
    }

    template <int LINES>
    __device__ void start_copy(unsigned to, int line, int stage, Barrier &arrived) const {
#pragma unroll
        for (int part = 0; part < PARTS; part++)
            (STREAMS ? start_weight_box_copy : start_box_copy)(
                to + part * (LINES / PARTS) * LINE_BYTES, map, stage * (PANEL_BYTES / WORD),
                line / PANEL_ROWS + part * part_panels, arrived);
    }

    static __device__ uint64_t describe(unsigned lines, int step) {
        return moved(describe_operand(lines, BLOCK_BYTES, PANEL_BYTES, false),
                     step * 2 * BLOCK_BYTES);
    }
};
