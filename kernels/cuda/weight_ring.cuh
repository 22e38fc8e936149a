// What the products of few rows on one warpgroup share. Their time goes on reading the weights, so
// a ring takes most of the shared memory, and fills while the small kernels before it still run.
#pragma once

#include "kernels/cuda/group_lines.cuh"
#include "kernels/cuda/group_outputs.cuh"
#include "kernels/cuda/product.cuh"
#include "kernels/cuda/ring.cuh"

// A place holds BLOCKS blocks of terms: first `input_bytes` of x, and then the weights.
template <int COLS, bool GATED> struct WeightRing {
    static constexpr int THREADS = GROUP_THREADS + WARP; // the last warp copies
    static constexpr int BLOCKS = COLS <= 32 ? 2 : 1, MOST_PLACES = 24;
    static constexpr int SPACE_BYTES = 208 << 10; // a small kernel still fits beside it
    static constexpr int BLOCK_BYTES = 2 * DOT_BLOCK, WEIGHT_BYTES = BLOCKS * COLS * BLOCK_BYTES;
    using Outputs = OutputShape<GROUP_ROWS, COLS, GATED>;
    using Tile = ProductTile<Outputs>;

    struct Shared {
        Ring<MOST_PLACES> ring;
        char space[EIGHT_LINES]; // and all that follows
    };

    PanelLines<BLOCK_BYTES, GATED, true> weights;
    Tensor out;
    int input_bytes, stage_count, places;

    // The places leave `spare_bytes` after them.
    WeightRing(const Kernels *k, Tensor output, Matrix weight, int input_bytes_of_place,
               int spare_bytes)
        : weights(k, weight, COLS), out(output), input_bytes(input_bytes_of_place),
          stage_count(CEIL_DIV(weight.cols, BLOCKS * DOT_BLOCK)),
          places(MIN((SPACE_BYTES - spare_bytes) / place_bytes(), MOST_PLACES)) {}

    __host__ __device__ int place_bytes() const {
        return input_bytes + WEIGHT_BYTES;
    }

    __host__ __device__ int tile_count() const {
        return count_tiles<Outputs>(out);
    }

    static __device__ Ring<MOST_PLACES> &ring() {
        return dynamic_shared<Shared>().ring;
    }

    __device__ unsigned address(Place place) const {
        return ROUND_UP(shared_address(dynamic_shared<Shared>().space), EIGHT_LINES) +
               place.index * place_bytes();
    }

    __device__ void request_weights(Place place, int col, int stage) const {
        Barrier &filled = ring().start_filling(place, place_bytes());
#pragma unroll
        for (int block = 0; block < BLOCKS; block++)
            weights.template start_copy<COLS>(address(place) + input_bytes +
                                                  block * COLS * BLOCK_BYTES,
                                              col, stage * BLOCKS + block, filled);
    }

    // describe_x(place, stage, step) says where x has a step of a stage.
    template <class Describe>
    __device__ void start_stage(Chains<COLS> &sums, Place place, int stage,
                                Describe describe_x) const {
        constexpr int block_steps = DOT_BLOCK / BF16_STEP;
        unsigned lines = address(place) + input_bytes;
        ring().await(place);
        begin_step_batch();
#pragma unroll
        for (int step = 0; step < BLOCKS * block_steps; step++)
            start_group_step<Terms::BF16>(sums, describe_x(place, stage, step),
                                          moved(weights.describe(lines, step % block_steps),
                                                step / block_steps * COLS * BLOCK_BYTES),
                                          true);
        end_step_batch();
    }

    template <class Describe> __device__ void multiply_tiles(Describe describe_x) const {
        Place place;
        for (int index = blockIdx.x; index < tile_count(); index += gridDim.x) {
            Chains<COLS> sums = {};
            int stage = 0;
            continue_chains(sums, ring(), place, places, stage_count,
                            [&] { start_stage(sums, place, stage++, describe_x); });
            store_outputs<GATED>(Tile(out, index).out, sums);
        }
    }
};

// `Work` is a WeightRing with multiply() for the warpgroup and copy() for one thread.
template <class Work>
__global__ void __launch_bounds__(Work::THREADS, 1)
    multiply_in_ring(const __grid_constant__ Work work) {
    Work::ring().init(GROUP_WARPS);
    if (group_index() == 0)
        work.multiply();
    else if (threadIdx.x % WARP == 0)
        work.copy();
    else
        await_inputs();
}

// The depth is not 0.
template <class Work> void run_in_ring(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    Work work(k, out, x, weight);
    // Equal shares, since a last wave of few thread blocks could not keep the memory busy.
    int tiles = work.tile_count();
    int waves = CEIL_DIV(tiles, workspace_of(k).multiprocessors);
    if (k->device->failure.status == STATUS_OK) // or a map may be unwritten
        launch(k, multiply_in_ring<Work>,
               {dim3(CEIL_DIV(tiles, waves)), Work::THREADS,
                sizeof(typename Work::Shared) + Work::SPACE_BYTES},
               work);
}
