// A matrix product on warpgroups. One thread copies stages into a ring, and each group multiplies
// GROUP_ROWS rows of the tile. A thread block goes on from tile to tile, so the next one's stages
// arrive while this one is stored.
#pragma once

#include "kernels/cuda/group_lines.cuh"
#include "kernels/cuda/group_outputs.cuh"
#include "kernels/cuda/product.cuh"
#include "kernels/cuda/ring.cuh"

constexpr int RING_BYTES = 192 << 10;

template <int GROUP_COUNT, int TILE_COLS> struct GroupTiling {
    static constexpr int GROUPS = GROUP_COUNT, ROWS = GROUPS * GROUP_ROWS, COLS = TILE_COLS;
    static constexpr int THREADS = GROUPS * GROUP_THREADS + WARP; // the last warp copies
    static constexpr int PLACE_BYTES = (ROWS + COLS) * STAGE_BYTES;
    static constexpr int PLACES = RING_BYTES / PLACE_BYTES;
};

// `Operands` has:
//   TERMS
//   CHAINED      each stage is a chain of its own
//   left, right  with start_copy<LINES>(to, first line, stage, barrier) and describe(lines, step)
//   SCALED       each dot is multiplied by row_factor(row) * col_factor(col)
//   GATED        see OutputShape
template <class Shape, class Operands> struct GroupMultiplier {
    struct Shared {
        Ring<Shape::PLACES> ring;
        float factors[Shape::GROUPS][GROUP_ROWS + Shape::COLS];
        char places[RING_BYTES + EIGHT_LINES];
    };
    using Sums = Chains<Shape::COLS>;
    using Outputs = OutputShape<Shape::ROWS, Shape::COLS, Operands::GATED>;

    const Operands &operands;
    Shared &shared;
    int stage_count;
    Place place = {};

    __device__ unsigned left_lines() const {
        return ROUND_UP(shared_address(shared.places), EIGHT_LINES) +
               place.index * Shape::PLACE_BYTES;
    }

    __device__ unsigned right_lines() const {
        return left_lines() + Shape::ROWS * STAGE_BYTES;
    }

    __device__ void advance() {
        place.advance(Shape::PLACES);
    }

    __device__ void copy(const ProductTile<Outputs> &tile) {
        for (int stage = 0; stage < stage_count; stage++, advance()) {
            Barrier &filled = shared.ring.start_filling(place, Shape::PLACE_BYTES);
            operands.left.template start_copy<Shape::ROWS>(left_lines(), tile.row, stage, filled);
            operands.right.template start_copy<Shape::COLS>(right_lines(), tile.col, stage, filled);
        }
    }

    __device__ void start_stage(Sums &chains, unsigned own_offset) const {
        shared.ring.await(place);
        begin_step_batch();
#pragma unroll
        for (int step = 0; step < STAGE_BYTES / STEP_BYTES; step++)
            start_group_step<Operands::TERMS>(
                chains, operands.left.describe(left_lines() + own_offset, step),
                operands.right.describe(right_lines(), step), step > 0 || !Operands::CHAINED);
        end_step_batch();
    }

    // While one group adds, the other has the tensor cores.
    __device__ void add_chains(Sums &totals, unsigned own_offset) {
        Sums chains = {};
#pragma unroll 1
        for (int stage = 0; stage < stage_count; stage++, advance()) {
            pin(chains);
            start_stage(chains, own_offset);
            await_step_batches_but<0>();
            pin(chains);
            shared.ring.release(place);
            totals.each([&](int j, int i, float &total) { total += chains.at(j, i); });
        }
    }

    // Those of the group's rows, and then those of the columns.
    __device__ void find_factors(float *factors, const ProductTile<Outputs> &tile, int top) const {
        synchronize_group();
        for (int i = threadIdx.x % GROUP_THREADS; i < GROUP_ROWS + Shape::COLS; i += GROUP_THREADS)
            factors[i] =
                i < GROUP_ROWS
                    ? operands.row_factor(tile.row + min(top + i, tile.out.rows - 1))
                    : operands.col_factor(tile.col + min(i - GROUP_ROWS, tile.out.cols - 1));
        synchronize_group();
    }

    __device__ void multiply(const ProductTile<Outputs> &tile, bool resume) {
        int top = group_index() * GROUP_ROWS;
        float *factors = shared.factors[group_index()];
        if constexpr (Operands::SCALED)
            find_factors(factors, tile, top);
        Sums sums = {};
        if (Operands::TERMS == Terms::BF16_COLUMNS && resume)
            each_output(sums, tile.out, [](float &sum, float &cell) { sum = cell; });
        if constexpr (Operands::CHAINED)
            add_chains(sums, top * STAGE_BYTES);
        else
            continue_chains(sums, shared.ring, place, Shape::PLACES, stage_count,
                            [&] { start_stage(sums, top * STAGE_BYTES); });
        if constexpr (Operands::SCALED)
            sums.each([&](int j, int i, float &sum) {
                sum *=
                    factors[warp_row() - top + cell_row(i)] * factors[GROUP_ROWS + j + cell_col(i)];
            });
        store_outputs<Operands::GATED>(tile.out, sums);
    }

    __device__ void run(const Product &product) {
        int tiles = count_tiles<Outputs>(product.out);
        shared.ring.init(Shape::GROUPS * GROUP_WARPS);
        await_inputs();
        if (group_index() < Shape::GROUPS)
            for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x)
                multiply(ProductTile<Outputs>(product.out, tile), product.resume);
        else if (threadIdx.x % WARP == 0)
            for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x)
                copy(ProductTile<Outputs>(product.out, tile));
    }
};

template <class Shape, class Operands>
__global__ void __launch_bounds__(Shape::THREADS, 1)
    multiply_on_groups(const __grid_constant__ Operands operands, Product product) {
    using Work = GroupMultiplier<Shape, Operands>;
    constexpr bool bf16 = Operands::TERMS == Terms::BF16 || Operands::TERMS == Terms::BF16_COLUMNS;
    Work{operands, dynamic_shared<typename Work::Shared>(),
         CEIL_DIV(product.depth, STAGE_BYTES / (bf16 ? 2 : 1))}
        .run(product);
}

// The depth is not 0.
template <class Shape, class Operands>
void run_group_tiles(const Kernels *k, Product product, const Operands &operands) {
    using Work = GroupMultiplier<Shape, Operands>;
    int blocks =
        MIN(count_tiles<typename Work::Outputs>(product.out), workspace_of(k).multiprocessors);
    if (k->device->failure.status == STATUS_OK) // or a map may be unwritten
        launch(k, multiply_on_groups<Shape, Operands>,
               {dim3(blocks), Shape::THREADS, sizeof(typename Work::Shared)}, operands, product);
}
