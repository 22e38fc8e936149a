// The operands that warpgroups multiply: bf16 in the sm90 arithmetic, and float8.
#include "kernels/cuda/group_row.cuh"
#include "kernels/cuda/group_strips.cuh"
#include "kernels/cuda/group_tiles.cuh"

namespace {

using Broad = GroupTiling<1, 128>;
using Square = GroupTiling<2, 128>;
using Wide = GroupTiling<2, 256>;

template <Terms T, class Left, class Right, bool IS_GATED = false> struct Bf16Operands {
    static constexpr Terms TERMS = T;
    static constexpr bool CHAINED = false, SCALED = false, GATED = IS_GATED;
    Left left;
    Right right;
};

// The factors are those of float8_unscaled.
template <Terms T, bool IN_CHAINS> struct Float8Operands {
    static_assert(STAGE_BYTES == DOT_BLOCK);
    static constexpr Terms TERMS = T;
    static constexpr bool CHAINED = IN_CHAINS, SCALED = true, GATED = false;
    RowLines left, right;
    Float8Tensor x, weight;

    __device__ float row_factor(int row) const {
        return 1 / float8_row_scale(x, row);
    }

    __device__ float col_factor(int col) const {
        return 1 / float8_row_scale(weight, col);
    }
};

// The cycles that a step of all tiles takes. The tensor cores bound it, or what a multiprocessor
// can read from the L2 cache.
double step_cycles(const Kernels *k, int rows, int cols, int tile_rows, int tile_cols) {
    constexpr double products_per_cycle = 128, cycles_per_line = 0.66;
    int waves = CEIL_DIV(CEIL_DIV(rows, tile_rows) * CEIL_DIV(cols, tile_cols),
                         workspace_of(k).multiprocessors);
    return waves * MAX(tile_rows * tile_cols / products_per_cycle,
                       (MIN(rows, tile_rows) + tile_cols) * cycles_per_line);
}

struct Form {
    int variant; // that asks for it, if any does
    int rows, cols;
};

// Among equals, the first.
template <class Choice, size_t COUNT>
const Choice &choose(const Kernels *k, const Choice (&choices)[COUNT], int variant, int rows,
                     int cols) {
    const Choice *best = choices;
    auto cycles = [&](Form form) { return step_cycles(k, rows, cols, form.rows, form.cols); };
    for (const Choice &choice : choices) {
        if (variant != TENSOR_USUAL && choice.form.variant == variant)
            return choice;
        if (cycles(choice.form) < cycles(best->form))
            best = &choice;
    }
    return *best;
}

template <class Shape, bool GATED>
void multiply_bf16(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    run_group_tiles<Shape>(
        k, {out, x.cols, false},
        Bf16Operands<Terms::BF16, RowLines, PanelLines<STAGE_BYTES, GATED>, GATED>{
            {k, x, Shape::ROWS}, {k, weight, Shape::COLS}});
}

// The memory takes a cycle or more for a step of each line, and a chain 20 for any width.
template <bool GATED> void choose_for_row(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    auto cycles = [&](int cols) {
        return CEIL_DIV(CEIL_DIV(weight.rows, cols), workspace_of(k).multiprocessors) *
               MAX(cols, 20);
    };
    if (cycles(32) <= MIN(cycles(16), cycles(48)))
        run_in_ring<GroupRow<32, GATED>>(k, out, x, weight);
    else if (cycles(48) <= cycles(16))
        run_in_ring<GroupRow<48, GATED>>(k, out, x, weight);
    else
        run_in_ring<GroupRow<16, GATED>>(k, out, x, weight);
}

template <bool GATED>
void choose_bf16(const Kernels *k, Tensor out, Tensor x, Matrix weight, int variant) {
    if (x.rows == 1 && x.cols <= DEEPEST_HELD_ROW && variant == TENSOR_USUAL)
        return choose_for_row<GATED>(k, out, x, weight);
    static const struct {
        Form form;
        void (*run)(const Kernels *, Tensor, Tensor, Matrix);
    } choices[] = {{{TENSOR_WIDE_GROUPS, 128, 256}, multiply_bf16<Wide, GATED>},
                   {{TENSOR_SQUARE_GROUPS, 128, 128}, multiply_bf16<Square, GATED>},
                   {{TENSOR_BROAD_GROUPS, 64, 128}, run_in_ring<GroupStrips<128, GATED>>},
                   {{TENSOR_USUAL, 64, 64}, run_in_ring<GroupStrips<64, GATED>>},
                   {{TENSOR_USUAL, 64, 48}, run_in_ring<GroupStrips<48, GATED>>},
                   {{TENSOR_NARROW_GROUPS, 64, 32}, run_in_ring<GroupStrips<32, GATED>>},
                   {{TENSOR_USUAL, 64, 16}, run_in_ring<GroupStrips<16, GATED>>}};
    choose(k, choices, variant, x.rows, weight.rows).run(k, out, x, weight);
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
    static const struct {
        Form form;
        void (*run)(const Kernels *, Tensor, Float8Tensor, Float8Tensor);
    } choices[] = {{{TENSOR_WIDE_GROUPS, 128, 256}, multiply_float8<Wide, false, TERMS>},
                   {{TENSOR_SQUARE_GROUPS, 128, 128}, multiply_float8<Square, false, TERMS>}};
    if (chain != SINGLE_CHAIN) // a wide tile's chains and totals would not fit in registers
        multiply_float8<Square, true, TERMS>(k, out, x, weight);
    else
        choose(k, choices, k->variant, out.rows, out.cols).run(k, out, x, weight);
}

} // namespace

bool groups_can_read(Tensor tensor) {
    return tensor.rows > 0 && tensor.cols > 0 && rows_are_aligned(tensor) &&
           tensor.stride >= static_cast<size_t>(tensor.cols);
}

void group_matmul(const Kernels *k, Tensor out, Tensor x, Matrix weight, int variant) {
    choose_bf16<false>(k, out, x, weight, variant);
}

void group_matmul_swiglu(const Kernels *k, Tensor out, Tensor x, Matrix weight, int variant) {
    choose_bf16<true>(k, out, x, weight, variant);
}

void group_weight_gradient(const Kernels *k, Tensor out, Tensor gradient, Tensor x, bool resume) {
    using Operands = Bf16Operands<Terms::BF16_COLUMNS, ColumnLines, ColumnLines>;
    static const struct {
        Form form;
        void (*run)(const Kernels *, Product, const Operands &);
    } choices[] = {{{TENSOR_WIDE_GROUPS, 128, 256}, run_group_tiles<Wide>},
                   {{TENSOR_SQUARE_GROUPS, 128, 128}, run_group_tiles<Square>},
                   {{TENSOR_BROAD_GROUPS, 64, 128}, run_group_tiles<Broad>}};
    choose(k, choices, k->variant, out.rows, out.cols)
        .run(k, {out, x.rows, resume}, {{k, gradient}, {k, x}});
}

void group_matmul_float8(const Kernels *k, Tensor out, Float8Tensor x, Float8Tensor weight,
                         int chain) {
    if (x.values.format == FORMAT_E4M3)
        choose_float8<Terms::E4M3>(k, out, x, weight, chain);
    else
        choose_float8<Terms::E5M2>(k, out, x, weight, chain);
}
