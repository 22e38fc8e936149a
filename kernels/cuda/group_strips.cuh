// A product of few rows on one warpgroup, whose time goes on reading the weights. Its ring takes
// most of the shared memory, and fills with weights while the small kernels before it still run.
#pragma once

#include "kernels/cuda/group_lines.cuh"
#include "kernels/cuda/group_outputs.cuh"
#include "kernels/cuda/product.cuh"
#include "kernels/cuda/ring.cuh"

// A place holds BLOCKS blocks of terms: first the rows of x, and then the weights. The group reads
// GROUP_ROWS rows however few there are, and what it makes of the others goes unused.
template <int COLS, bool GATED> struct GroupStrips {
    static constexpr int THREADS = GROUP_THREADS + WARP; // the last warp copies
    static constexpr int BLOCKS = COLS <= 32 ? 2 : 1, MOST_PLACES = 24;
    static constexpr int ALL_PLACE_BYTES = 208 << 10; // a small kernel still fits beside it
    static constexpr int BLOCK_BYTES = 2 * DOT_BLOCK, BOXES = BLOCKS * BLOCK_BYTES / STAGE_BYTES;
    static constexpr int WEIGHT_BYTES = BLOCKS * COLS * BLOCK_BYTES;
    static_assert(WEIGHT_BYTES >= GROUP_ROWS * STAGE_BYTES, "the unused rows lie in the place");
    using Outputs = OutputShape<GROUP_ROWS, COLS, GATED>;
    using Tile = ProductTile<Outputs>;

    struct Shared {
        Ring<MOST_PLACES> ring;
        char places[EIGHT_LINES]; // and all that follows
    };

    RowLines x;
    PanelLines<BLOCK_BYTES, GATED, true> weights;
    Tensor out;
    int box_bytes, stage_count, places;

    static int box_rows(Tensor out) {
        return MIN(ROUND_UP(out.rows, 8), GROUP_ROWS);
    }

    GroupStrips(const Kernels *k, Tensor output, Tensor input, Matrix weight)
        : x(k, input, box_rows(output)), weights(k, weight, COLS), out(output),
          box_bytes(box_rows(output) * STAGE_BYTES),
          stage_count(CEIL_DIV(input.cols, BLOCKS * DOT_BLOCK)),
          places(MIN(ALL_PLACE_BYTES / place_bytes(), MOST_PLACES)) {}

    __host__ __device__ int place_bytes() const {
        return BOXES * box_bytes + WEIGHT_BYTES;
    }

    static __device__ Ring<MOST_PLACES> &ring() {
        return dynamic_shared<Shared>().ring;
    }

    __device__ unsigned address(Place place) const {
        return ROUND_UP(shared_address(dynamic_shared<Shared>().places), EIGHT_LINES) +
               place.index * place_bytes();
    }

    __device__ void request_weights(Place place, const Tile &tile, int stage) const {
        Barrier &filled = ring().start_filling(place, place_bytes());
#pragma unroll
        for (int block = 0; block < BLOCKS; block++)
            weights.template start_copy<COLS>(address(place) + BOXES * box_bytes +
                                                  block * COLS * BLOCK_BYTES,
                                              tile.col, stage * BLOCKS + block, filled);
    }

    __device__ void request_rows(Place place, const Tile &tile, int stage) const {
#pragma unroll
        for (int box = 0; box < BOXES; box++)
            x.start_copy<GROUP_ROWS>(address(place) + box * box_bytes, tile.row,
                                     stage * BOXES + box, ring().filled[place.index]);
    }

    __device__ void copy() const {
        int early = min(places, stage_count);
        Tile first(out, blockIdx.x);
        prefetch_map(x.map);
        for (int stage = 0; stage < early; stage++)
            request_weights({stage}, first, stage);
        await_inputs();
        Place place;
        for (int index = blockIdx.x; index < count_tiles<Outputs>(out); index += gridDim.x) {
            Tile tile(out, index);
            for (int stage = 0; stage < stage_count; stage++, place.advance(places)) {
                if (early-- <= 0)
                    request_weights(place, tile, stage);
                request_rows(place, tile, stage);
            }
        }
    }

    __device__ void start_stage(Chains<COLS> &sums, Place place) const {
        constexpr int box_steps = STAGE_BYTES / STEP_BYTES, block_steps = DOT_BLOCK / BF16_STEP;
        unsigned rows = address(place), lines = rows + BOXES * box_bytes;
        ring().await(place);
        begin_step_batch();
#pragma unroll
        for (int step = 0; step < BLOCKS * block_steps; step++)
            start_group_step<Terms::BF16>(
                sums, moved(x.describe(rows, step % box_steps), step / box_steps * box_bytes),
                moved(weights.describe(lines, step % block_steps),
                      step / block_steps * COLS * BLOCK_BYTES),
                true);
        end_step_batch();
    }

    __device__ void multiply() const {
        Place place;
        await_inputs();
        for (int index = blockIdx.x; index < count_tiles<Outputs>(out); index += gridDim.x) {
            Chains<COLS> sums = {};
            continue_chains(sums, ring(), place, places, stage_count,
                            [&] { start_stage(sums, place); });
            store_outputs<GATED>(Tile(out, index).out, sums);
        }
    }
};

template <class Strips>
__global__ void __launch_bounds__(Strips::THREADS, 1)
    multiply_group_strips(const __grid_constant__ Strips strips) {
    Strips::ring().init(GROUP_WARPS);
    if (group_index() == 0)
        strips.multiply();
    else if (threadIdx.x % WARP == 0)
        strips.copy();
    else
        await_inputs();
}

// The depth is not 0.
template <int COLS, bool GATED>
void run_group_strips(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    using Strips = GroupStrips<COLS, GATED>;
    Strips strips(k, out, x, weight);
    // Equal shares, since a last wave of few thread blocks could not keep the memory busy.
    int tiles = count_tiles<typename Strips::Outputs>(out);
    int waves = CEIL_DIV(tiles, workspace_of(k).multiprocessors);
    if (k->device->failure.status == STATUS_OK) // or a map may be unwritten
        launch(k, multiply_group_strips<Strips>,
               {dim3(CEIL_DIV(tiles, waves)), Strips::THREADS,
                sizeof(typename Strips::Shared) + Strips::ALL_PLACE_BYTES},
               strips);
}
