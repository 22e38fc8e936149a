// The matrix product for many rows, and the choice between it and the strips.
#include "kernels/cuda/tile.cuh"

namespace {

using Shape = TileShape<64, 64, 8, 8>;

template <Format F>
__global__ void __launch_bounds__(Shape::THREADS, 4)
    multiply_tiles(Tensor out, Tensor x, Matrix weight) {
    __shared__ Shape::Shared shared;
    unsigned tiles_down = CEIL_DIV(out.rows, Shape::ROWS);
    int first_row = blockIdx.x % tiles_down * Shape::ROWS;
    int first_col = blockIdx.x / tiles_down * Shape::COLS;
    size_t x_pieces = x.stride / PIECE<F>, weight_pieces = pieces_in_row(F, weight.cols);
    PieceLoader<F, Shape::ROWS, Shape::THREADS> inputs(
        {static_cast<const Piece *>(x.data) + first_row * x_pieces, out.rows - first_row, x.cols,
         x_pieces, PANEL_ROWS * x_pieces, 1});
    PieceLoader<F, Shape::COLS, Shape::THREADS> weights(
        {static_cast<const Piece *>(weight.data) + first_col * weight_pieces, out.cols - first_col,
         x.cols, 1, PANEL_ROWS * weight_pieces, PANEL_ROWS});
    await_inputs();
    Shape::Sums totals = {};
    multiply_tile<Shape>(totals, shared, inputs, weights, x.cols);
    each_sum<Shape>([&](int i, int j) {
        int row = first_row + Shape::row(i), col = first_col + Shape::col(j);
        if (row < out.rows && col < out.cols)
            f32_at(out, row, col) = totals[i][j];
    });
}

int count_tiles(Tensor out) {
    return CEIL_DIV(out.rows, Shape::ROWS) * CEIL_DIV(out.cols, Shape::COLS);
}

// Tiles multiply faster, but there may be too few of them to fill the chip.
bool tiles_are_quicker(const Kernels *k, Tensor out, int depth) {
    constexpr double speed_over_strips = 1.35;
    constexpr int least_turns = 3; // fewer tiles leave a multiprocessor partly idle
    double turns = MAX(CEIL_DIV(count_tiles(out), workspace_of(k).multiprocessors), least_turns);
    double work = turns * Shape::ROWS * Shape::COLS * depth;
    return out.rows > Shape::ROWS / 2 && work < speed_over_strips * strips_work(k, out, depth);
}

} // namespace

void cuda_matmul(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    if (!tiles_are_quicker(k, out, x.cols))
        return matmul_strips(k, out, x, weight);
    launch(k,
           weight.format == FORMAT_F32 ? multiply_tiles<FORMAT_F32> : multiply_tiles<FORMAT_BF16>,
           {dim3(count_tiles(out)), Shape::THREADS}, out, x, weight);
}
