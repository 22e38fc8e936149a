// A matrix product on warpgroups. One thread copies stages into a ring, and each group multiplies
// GROUP_ROWS rows of the tile. A thread block goes on from tile to tile, so the next one's stages
// arrive while this one is stored.
#pragma once

#include "kernels/cuda/boxes.cuh"
#include "kernels/cuda/product.cuh"
#include "kernels/cuda/ptx/tma.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"

constexpr int STAGE_BYTES = SWIZZLE_BYTES; // of a line
constexpr int RING_BYTES = 192 << 10;
constexpr int EIGHT_LINES = 8 * STAGE_BYTES; // the period of the swizzle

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
template <class Shape, class Operands> struct GroupMultiplier {
    struct Shared {
        Barrier filled[Shape::PLACES], emptied[Shape::PLACES];
        float factors[Shape::GROUPS][GROUP_ROWS + Shape::COLS];
        char ring[RING_BYTES + EIGHT_LINES];
    };
    using Sums = Chains<Shape::COLS>;

    const Operands &operands;
    Shared &shared;
    int stage_count;
    int place = 0, lap = 0; // in the ring

    static __device__ int group() {
        // The shuffle tells the compiler that a warp's lanes agree.
        return __shfl_sync(WHOLE_WARP, threadIdx.x / GROUP_THREADS, 0);
    }

    __device__ unsigned left_lines() const {
        return ROUND_UP(shared_address(shared.ring), EIGHT_LINES) + place * Shape::PLACE_BYTES;
    }

    __device__ unsigned right_lines() const {
        return left_lines() + Shape::ROWS * STAGE_BYTES;
    }

    __device__ void advance() {
        if (++place == Shape::PLACES)
            place = 0, lap++;
    }

    __device__ void init_barriers() const {
        if (threadIdx.x < Shape::PLACES) {
            shared.filled[threadIdx.x].init(1);
            shared.emptied[threadIdx.x].init(Shape::GROUPS * GROUP_WARPS);
        }
        __syncthreads();
    }

    __device__ void copy(const ProductTile<Shape> &tile) {
        for (int stage = 0; stage < stage_count; stage++, advance()) {
            Barrier &filled = shared.filled[place];
            shared.emptied[place].await(lap - 1);
            filled.arrive_expecting(Shape::PLACE_BYTES);
            operands.left.template start_copy<Shape::ROWS>(left_lines(), tile.row, stage, filled);
            operands.right.template start_copy<Shape::COLS>(right_lines(), tile.col, stage, filled);
        }
    }

    __device__ void release(int used) const {
        if (threadIdx.x % WARP == 0)
            shared.emptied[used].arrive();
    }

    __device__ void start_stage(Sums &chains, unsigned own_offset) const {
        shared.filled[place].await(lap);
        begin_step_batch();
#pragma unroll
        for (int step = 0; step < STAGE_BYTES / STEP_BYTES; step++)
            start_group_step<Operands::TERMS>(
                chains, operands.left.describe(left_lines() + own_offset, step),
                operands.right.describe(right_lines(), step), step > 0 || !Operands::CHAINED);
        end_step_batch();
    }

    // One stage is always under way, so a place is released a stage late.
    __device__ void continue_chains(Sums &sums, unsigned own_offset) {
        pin(sums);
        start_stage(sums, own_offset);
#pragma unroll 1
        for (int stage = 1; stage < stage_count; stage++) {
            int previous = place;
            advance();
            start_stage(sums, own_offset);
            await_step_batches_but<1>();
            release(previous);
        }
        await_step_batches_but<0>();
        pin(sums);
        release(place);
        advance();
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
            release(place);
            totals.each([&](int j, int i, float &total) { total += chains.at(j, i); });
        }
    }

    // Those of the group's rows, and then those of the columns.
    __device__ void find_factors(float *factors, const ProductTile<Shape> &tile, int top) const {
        synchronize_group();
        for (int i = threadIdx.x % GROUP_THREADS; i < GROUP_ROWS + Shape::COLS; i += GROUP_THREADS)
            factors[i] =
                i < GROUP_ROWS
                    ? operands.row_factor(tile.row + min(top + i, tile.out.rows - 1))
                    : operands.col_factor(tile.col + min(i - GROUP_ROWS, tile.out.cols - 1));
        synchronize_group();
    }

    static __device__ int warp_row() {
        return threadIdx.x / WARP * STEP_ROWS;
    }

    template <class Visit>
    static __device__ void each_output(Sums &sums, const Tensor &out, Visit visit) {
        sums.each([&](int j, int i, float &sum) {
            if (warp_row() + cell_row(i) < out.rows && j + cell_col(i) < out.cols)
                visit(sum, f32_at(out, warp_row() + cell_row(i), j + cell_col(i)));
        });
    }

    static __device__ void store(const Tensor &out, Sums &sums) {
        if (out.rows < Shape::ROWS || out.cols < Shape::COLS || !rows_are_aligned(out))
            return each_output(sums, out, [](float &sum, float &cell) { cell = sum; });
        sums.each([&](int j, int i, float &sum) {
            if (i % 2)
                reinterpret_cast<float2 &>(f32_at(out, warp_row() + cell_row(i), j + cell_col(0))) =
                    make_float2(sums.at(j, i - 1), sum);
        });
    }

    __device__ void multiply(const ProductTile<Shape> &tile, bool resume) {
        int top = group() * GROUP_ROWS;
        float *factors = shared.factors[group()];
        if constexpr (Operands::SCALED)
            find_factors(factors, tile, top);
        Sums sums = {};
        if (Operands::TERMS == Terms::BF16_COLUMNS && resume)
            each_output(sums, tile.out, [](float &sum, float &cell) { sum = cell; });
        if constexpr (Operands::CHAINED)
            add_chains(sums, top * STAGE_BYTES);
        else
            continue_chains(sums, top * STAGE_BYTES);
        if constexpr (Operands::SCALED)
            sums.each([&](int j, int i, float &sum) {
                sum *=
                    factors[warp_row() - top + cell_row(i)] * factors[GROUP_ROWS + j + cell_col(i)];
            });
        store(tile.out, sums);
    }

    __device__ void run(const Product &product) {
        int tiles = count_tiles<Shape>(product.out);
        init_barriers();
        await_inputs();
        if (group() < Shape::GROUPS)
            for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x)
                multiply(ProductTile<Shape>(product.out, tile), product.resume);
        else if (threadIdx.x % WARP == 0)
            for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x)
                copy(ProductTile<Shape>(product.out, tile));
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
    int blocks = MIN(count_tiles<Shape>(product.out), workspace_of(k).multiprocessors);
    if (k->device->failure.status == STATUS_OK) // or a map may be unwritten
        launch(k, multiply_on_groups<Shape, Operands>,
               {dim3(blocks), Shape::THREADS,
                sizeof(typename GroupMultiplier<Shape, Operands>::Shared)},
               operands, product);
}
