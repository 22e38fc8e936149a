// The operands that warpgroups multiply: bf16 in the sm90 arithmetic, and float8.
#include "kernels/cuda/group_tiles.cuh"

namespace {

using Narrow = GroupTiling<1, 32>;
using Square = GroupTiling<2, 128>;
using Wide = GroupTiling<2, 256>;

CUtensorMap map_bytes(const Kernels *k, Tensor tensor, unsigned box_rows) {
    return map_boxes(k, {tensor.data, 1, tensor_row_bytes(tensor), static_cast<size_t>(tensor.rows),
                         tensor.stride * format_size(tensor.format), STAGE_BYTES, box_rows});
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
        return describe_operand(lines + step * STEP_BYTES, sizeof(Piece), EIGHT_LINES, true);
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
        return describe_operand(lines + step * BF16_STEP * STAGE_BYTES, BOX_BYTES, EIGHT_LINES,
                                true);
    }
};

// A packed matrix. One piece of a panel's rows is the block that a warpgroup reads unswizzled.
struct PanelLines {
    static constexpr int BLOCK_BYTES = PANEL_ROWS * sizeof(Piece);
    static constexpr int WORD = 4; // a box has at most 256 columns
    CUtensorMap map;

    PanelLines(const Kernels *k, Matrix matrix, unsigned lines) {
        size_t bytes = static_cast<size_t>(pieces_in_row(FORMAT_BF16, matrix.cols)) * BLOCK_BYTES;
        size_t panels = CEIL_DIV(matrix.rows, PANEL_ROWS);
        map = map_boxes(k, {matrix.data, WORD, bytes / WORD, panels, bytes, EIGHT_LINES / WORD,
                            lines / PANEL_ROWS});
    }

    template <int LINES>
    __device__ void start_copy(unsigned to, int line, int stage, Barrier &arrived) const {
        start_box_copy(to, map, stage * (EIGHT_LINES / WORD), line / PANEL_ROWS, arrived);
    }

    static __device__ uint64_t describe(unsigned lines, int step) {
        return describe_operand(lines + step * 2 * BLOCK_BYTES, BLOCK_BYTES, EIGHT_LINES, false);
    }
};

template <Terms T, class Left, class Right> struct Bf16Operands {
    static constexpr Terms TERMS = T;
    static constexpr bool CHAINED = false, SCALED = false;
    Left left;
    Right right;
};

// The factors are those of float8_unscaled.
template <Terms T, bool IN_CHAINS> struct Float8Operands {
    static_assert(STAGE_BYTES == DOT_BLOCK);
    static constexpr Terms TERMS = T;
    static constexpr bool CHAINED = IN_CHAINS, SCALED = true;
    RowLines left, right;
    Float8Tensor x, weight;

    __device__ float row_factor(int row) const {
        return 1 / float8_row_scale(x, row);
    }

    __device__ float col_factor(int col) const {
        return 1 / float8_row_scale(weight, col);
    }
};

// Wide tiles read less shared memory for each product, but may fill their last wave badly.
bool takes_wide_tiles(const Kernels *k, Tensor out, int variant) {
    if (variant == TENSOR_SQUARE_GROUPS || variant == TENSOR_WIDE_GROUPS)
        return variant == TENSOR_WIDE_GROUPS;
    int multiprocessors = workspace_of(k).multiprocessors;
    return 2 * CEIL_DIV(count_tiles<Wide>(out), multiprocessors) <=
           CEIL_DIV(count_tiles<Square>(out), multiprocessors);
}

template <class Shape> void multiply_bf16(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    run_group_tiles<Shape>(k, {out, x.cols, false},
                           Bf16Operands<Terms::BF16, RowLines, PanelLines>{
                               {k, x, Shape::ROWS}, {k, weight, Shape::COLS}});
}

template <class Shape, bool CHAINED, Terms TERMS>
void multiply_float8(const Kernels *k, Tensor out, Float8Tensor x, Float8Tensor weight) {
    run_group_tiles<Shape>(
        k, {out, x.values.cols, false},
        Float8Operands<TERMS, CHAINED>{
            {k, x.values, Shape::ROWS}, {k, weight.values, Shape::COLS}, x, weight});
}

template <Terms TERMS>
void choose_float8(const Kernels *k, Tensor out, Float8Tensor x, Float8Tensor weight, int chain) {
    if (chain != SINGLE_CHAIN) // a wide tile's chains and totals would not fit in registers
        multiply_float8<Square, true, TERMS>(k, out, x, weight);
    else if (takes_wide_tiles(k, out, k->variant))
        multiply_float8<Wide, false, TERMS>(k, out, x, weight);
    else
        multiply_float8<Square, false, TERMS>(k, out, x, weight);
}

} // namespace

bool groups_can_read(Tensor tensor) {
    return tensor.rows > 0 && tensor.cols > 0 && rows_are_aligned(tensor) &&
           tensor.stride >= static_cast<size_t>(tensor.cols);
}

void group_matmul(const Kernels *k, Tensor out, Tensor x, Matrix weight, int variant) {
    if (variant == TENSOR_NARROW_GROUPS)
        multiply_bf16<Narrow>(k, out, x, weight);
    else if (takes_wide_tiles(k, out, variant))
        multiply_bf16<Wide>(k, out, x, weight);
    else
        multiply_bf16<Square>(k, out, x, weight);
}

void group_weight_gradient(const Kernels *k, Tensor out, Tensor gradient, Tensor x, bool resume) {
    Bf16Operands<Terms::BF16_COLUMNS, ColumnLines, ColumnLines> operands = {{k, gradient}, {k, x}};
    if (takes_wide_tiles(k, out, k->variant))
        run_group_tiles<Wide>(k, {out, x.rows, resume}, operands);
    else
        run_group_tiles<Square>(k, {out, x.rows, resume}, operands);
}

void group_matmul_float8(const Kernels *k, Tensor out, Float8Tensor x, Float8Tensor weight,
                         int chain) {
    if (x.values.format == FORMAT_E4M3)
        choose_float8<Terms::E4M3>(k, out, x, weight, chain);
    else
        choose_float8<Terms::E5M2>(k, out, x, weight, chain);
}
