// The matrix product for many rows, and the choice between it and the strips.
#include "kernels/cuda/product.cuh"

namespace {

template <Format F> struct RowsAndWeights {
    Tensor x;
    Matrix weight;

    template <class Shape> __device__ auto left(Portion rows) const {
        size_t pieces = x.stride / PIECE<F>;
        return PieceLoader<F, Shape::ROWS, Shape::THREADS>(
            {static_cast<const Piece *>(x.data) + rows.first * pieces + rows.first_term / PIECE<F>,
             rows.count, rows.depth, pieces, PANEL_ROWS * pieces, 1});
    }

    template <class Shape> __device__ auto right(Portion cols) const {
        size_t pieces = pieces_in_row(F, weight.cols);
        return PieceLoader<F, Shape::COLS, Shape::THREADS>(
            {static_cast<const Piece *>(weight.data) + cols.first * pieces +
                 cols.first_term / PIECE<F> * PANEL_ROWS,
             cols.count, cols.depth, 1, PANEL_ROWS * pieces, PANEL_ROWS});
    }
};

// Tiles multiply faster, but there may be too few of them to fill the chip.
bool tiles_are_quicker(const Kernels *k, Tensor out, int depth) {
    constexpr double speed_over_strips = 1.5;
    ProductCosts costs(k, out);
    return out.rows > SplitShape::ROWS / 2 &&
           MIN(costs.whole, costs.split) * depth < speed_over_strips * strips_work(k, out, depth);
}

enum { USUAL, STRIPS, TILES, VARIANT_COUNT };

const Variant variants[VARIANT_COUNT] = {
    {"usual", {0, INT_MAX}}, {"strips", {SplitShape::ROWS / 2, 1024}}, {"tiles", {8, INT_MAX}}};

void matmul(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    int variant = kernels_variant(k, x.rows, weight);
    if (variant == USUAL ? !tiles_are_quicker(k, out, x.cols) : variant == STRIPS)
        matmul_strips(k, out, x, weight);
    else if (weight.format == FORMAT_F32)
        multiply_in_tiles(k, {out, x.cols, false}, RowsAndWeights<FORMAT_F32>{x, weight});
    else
        multiply_in_tiles(k, {out, x.cols, false}, RowsAndWeights<FORMAT_BF16>{x, weight});
}

} // namespace

bool tiles_prepare(Arena *arena, const Kernels *k, Workspace *workspace, Error *error) {
    return alloc_on_device(k, arena, workspace->ticket, 1, error) &&
           alloc_on_device(k, arena, workspace->tile_turns, MOST_SPLIT_TILES, error);
}

void cuda_add_matmul(Kernels *kernels) {
    kernels->matmul = matmul;
    kernels->matmul_swiglu = strips_matmul_swiglu;
    kernels->variants = variants;
    kernels->variant_count = VARIANT_COUNT;
}
