// Matrix products and weight gradients in the sm90 arithmetic on single warps, for operands that
// warpgroups cannot read, and the choice between the two. A dot product is one chain, so only the
// outputs are divided.
#include "kernels/cuda/product.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace {

template <int TILE_ROWS, int TILE_COLS, int WARPS_DOWN, int WARPS_ACROSS, int STAGE_DEPTH,
          int STAGE_COUNT>
struct Tiling {
    static constexpr int ROWS = TILE_ROWS, COLS = TILE_COLS, DEPTH = STAGE_DEPTH,
                         STAGES = STAGE_COUNT;
    static constexpr int THREADS = WARPS_DOWN * WARPS_ACROSS * WARP;
    static constexpr int WARP_ROWS = ROWS / WARPS_DOWN, WARP_COLS = COLS / WARPS_ACROSS;

    static __device__ int warp_row() {
        return threadIdx.x / WARP / WARPS_ACROSS * WARP_ROWS;
    }

    static __device__ int warp_col() {
        return threadIdx.x / WARP % WARPS_ACROSS * WARP_COLS;
    }
};

__device__ PieceLines corner_of(const Tensor &tensor, int row, int col) {
    return rows_from(static_cast<const Piece *>(tensor.data) +
                         index_in(tensor, row, col) / OPERANDS,
                     tensor.stride / OPERANDS, tensor.rows - row, tensor.cols - col);
}

struct RowsAndWeights {
    static constexpr bool TRANSPOSED = false;
    Tensor x;
    Matrix weight;

    template <int THREADS, class To> __device__ void start_left(To &to, int row, int term) const {
        to.template start_copy<THREADS, false>(corner_of(x, row, term));
    }

    template <int THREADS, class To> __device__ void start_right(To &to, int col, int term) const {
        size_t pieces = pieces_in_row(FORMAT_BF16, weight.cols);
        to.template start_copy<THREADS, true>(
            {static_cast<const Piece *>(weight.data) + col * pieces + term / OPERANDS * PANEL_ROWS,
             weight.rows - col, weight.cols - term, 1, PANEL_ROWS * pieces, PANEL_ROWS});
    }
};

struct Columns {
    static constexpr bool TRANSPOSED = true;
    Tensor gradient, x;

    template <int THREADS, int ROWS, int COLS>
    __device__ void start_left(SharedMatrix<ROWS, COLS> &to, int col, int token) const {
        if (rows_are_aligned(gradient))
            return to.template start_copy<THREADS, false>(corner_of(gradient, token, col));
#pragma unroll 1
        for (int i = threadIdx.x; i < ROWS * COLS; i += THREADS) {
            int r = i / COLS, c = i % COLS;
            bool inside = token + r < gradient.rows && col + c < gradient.cols;
            to.set(r, c, inside ? element_at(gradient, token + r, col + c) : 0);
        }
    }

    template <int THREADS, class To> __device__ void start_right(To &to, int col, int token) const {
        to.template start_copy<THREADS, false>(corner_of(x, token, col));
    }
};

template <class Shape, class Operands> struct Multiplier {
    static constexpr bool TRANSPOSED = Operands::TRANSPOSED;
    static constexpr int DEPTH = Shape::DEPTH, STAGES = Shape::STAGES;

    template <int LINES>
    using Side =
        std::conditional_t<TRANSPOSED, SharedMatrix<DEPTH, LINES>, SharedMatrix<LINES, DEPTH>>;
    using Sums = Chains<Shape::WARP_COLS>[Shape::WARP_ROWS / STEP_ROWS];

    struct Shared {
        Side<Shape::ROWS> left[STAGES];
        Side<Shape::COLS> right[STAGES];
    };

    const Operands &operands;
    Shared &shared;
    ProductTile<Shape> tile;
    int stage_count;

    __device__ void request_right(int stage) const {
        if (stage < stage_count)
            operands.template start_right<Shape::THREADS>(shared.right[stage % STAGES], tile.col,
                                                          stage * DEPTH);
    }

    // This ends the stage's group.
    __device__ void request_left(int stage) const {
        if (stage < stage_count)
            operands.template start_left<Shape::THREADS>(shared.left[stage % STAGES], tile.row,
                                                         stage * DEPTH);
        end_copy_group();
    }

    __device__ void multiply(Sums &sums, int place) const {
#pragma unroll
        for (int term = 0; term < DEPTH; term += BF16_STEP) {
            Fragment lefts[Shape::WARP_ROWS / STEP_ROWS];
#pragma unroll
            for (int i = 0; i < Shape::WARP_ROWS / STEP_ROWS; i++)
                lefts[i] = shared.left[place].template left<TRANSPOSED>(
                    Shape::warp_row() + i * STEP_ROWS, term);
#pragma unroll
            for (int col = 0; col < Shape::WARP_COLS; col += 2 * STEP_COLS) {
                Fragment right =
                    shared.right[place].template right<TRANSPOSED>(Shape::warp_col() + col, term);
#pragma unroll
                for (int i = 0; i < Shape::WARP_ROWS / STEP_ROWS; i++)
                    sums[i].add(col, lefts[i], right);
            }
        }
    }

    template <class Visit> __device__ void each_output(Sums &sums, Visit visit) const {
#pragma unroll
        for (int part = 0; part < Shape::WARP_ROWS / STEP_ROWS; part++)
            sums[part].each([&](int j, int i, float &sum) {
                int row = Shape::warp_row() + part * STEP_ROWS + cell_row(i);
                int col = Shape::warp_col() + j + cell_col(i);
                if (row < tile.out.rows && col < tile.out.cols)
                    visit(sum, f32_at(tile.out, row, col));
            });
    }

    __device__ void run(bool resume) const {
        if (TRANSPOSED) // otherwise the right side is a packed matrix
            await_inputs();
        for (int stage = 0; stage < STAGES - 1; stage++)
            request_right(stage);
        if (!TRANSPOSED)
            await_inputs();
        for (int stage = 0; stage < STAGES - 1; stage++)
            request_left(stage);
        Sums sums = {};
        if (TRANSPOSED && resume)
            each_output(sums, [](float &sum, float &out) { sum = out; });
#pragma unroll 1
        for (int stage = 0; stage < stage_count; stage++) {
            await_copy_groups_but<STAGES - 2>();
            __syncthreads();
            request_right(stage + STAGES - 1);
            request_left(stage + STAGES - 1);
            multiply(sums, stage % STAGES);
        }
        each_output(sums, [](float &sum, float &out) { out = sum; });
    }
};

template <class Shape, class Operands>
__global__ void __launch_bounds__(Shape::THREADS)
    multiply_tiles(Product product, Operands operands) {
    using Work = Multiplier<Shape, Operands>;
    Work{operands,
         dynamic_shared<typename Work::Shared>(),
         {product.out, blockIdx.x},
         CEIL_DIV(product.depth, Shape::DEPTH)}
        .run(product.resume);
}

template <class Shape, class Operands>
void run_tiles(const Kernels *k, Product product, Operands operands) {
    launch(k, multiply_tiles<Shape, Operands>,
           {dim3(count_tiles<Shape>(product.out)), Shape::THREADS,
            sizeof(typename Multiplier<Shape, Operands>::Shared)},
           product, operands);
}

using Small = Tiling<64, 32, 2, 2, 128, 4>;
using Large = Tiling<128, 128, 2, 2, 64, 3>;

const Variant variants[TENSOR_VARIANT_COUNT] = {
    {"usual", {0, INT_MAX}},          {"mma 64 x 32", {1, INT_MAX}},
    {"mma 128 x 128", {32, INT_MAX}}, {"wgmma 64 x 32", {1, INT_MAX}},
    {"wgmma 64 x 128", {1, INT_MAX}}, {"wgmma 128 x 128", {1, INT_MAX}},
    {"wgmma 128 x 256", {1, INT_MAX}}};

// Whether large tiles give at least half of the multiprocessors one.
bool is_large(const Kernels *k, Tensor out) {
    return out.rows > Large::ROWS / 2 &&
           2 * count_tiles<Large>(out) >= workspace_of(k).multiprocessors;
}

bool takes_groups(Tensor out, int variant) {
    return out.cols > 0 && (variant == TENSOR_USUAL || variant >= TENSOR_NARROW_GROUPS);
}

template <class Operands>
void multiply_on_warps(const Kernels *k, Product product, Operands operands, int variant) {
    if (variant == TENSOR_USUAL ? is_large(k, product.out) : variant == TENSOR_LARGE_WARPS)
        run_tiles<Large>(k, product, operands);
    else
        run_tiles<Small>(k, product, operands);
}

void matmul(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    int variant = kernels_variant(k, x.rows, weight);
    if (takes_groups(out, variant) && groups_can_read(x))
        group_matmul(k, out, x, weight, variant);
    else
        multiply_on_warps(k, {out, x.cols, false}, RowsAndWeights{x, weight}, variant);
}

bool matmul_swiglu(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    int variant = kernels_variant(k, x.rows, weight);
    if (!takes_groups(out, variant) || !groups_can_read(x) || out.cols % PANEL_ROWS != 0 ||
        !rows_are_aligned(out))
        return false;
    group_matmul_swiglu(k, out, x, weight, variant);
    return true;
}

void weight_gradient(const Kernels *k, Tensor out, Tensor gradient, Tensor x, bool resume) {
    if (takes_groups(out, k->variant) && groups_can_read(gradient) && groups_can_read(x))
        group_weight_gradient(k, out, gradient, x, resume);
    else
        multiply_on_warps(k, {out, x.rows, resume}, Columns{gradient, x}, k->variant);
}

} // namespace

void cuda_add_tensor_products(Kernels *kernels) {
    kernels->matmul = matmul;
    kernels->matmul_swiglu = matmul_swiglu;
    kernels->weight_gradient = weight_gradient;
    kernels->variants = variants;
    kernels->variant_count = TENSOR_VARIANT_COUNT;
}
