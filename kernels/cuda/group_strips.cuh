// A product of few rows, which pass through the ring with the weights. The group reads GROUP_ROWS
// rows however few there are, and what it makes of the others goes unused.
#pragma once

#include "kernels/cuda/weight_ring.cuh"

template <int COLS, bool GATED> struct GroupStrips : WeightRing<COLS, GATED> {
    using Base = WeightRing<COLS, GATED>;
    using Base::out, Base::places, Base::stage_count;
    using typename Base::Tile;
    static constexpr int BOXES = Base::BLOCKS * Base::BLOCK_BYTES / STAGE_BYTES;
    static_assert(Base::WEIGHT_BYTES >= GROUP_ROWS * STAGE_BYTES,
                  "the unused rows lie in the place");

    RowLines x;
    int box_bytes;

    static int box_rows(Tensor output) {
        return MIN(ROUND_UP(output.rows, 8), GROUP_ROWS);
    }

    GroupStrips(const Kernels *k, Tensor output, Tensor input, Matrix weight)
        : Base(k, output, weight, BOXES * box_rows(output) * STAGE_BYTES, 0),
          x(k, input, box_rows(output)), box_bytes(box_rows(output) * STAGE_BYTES) {}

    __device__ void request_rows(Place place, int row, int stage) const {
#pragma unroll
        for (int box = 0; box < BOXES; box++)
            x.start_copy<GROUP_ROWS>(this->address(place) + box * box_bytes, row,
                                     stage * BOXES + box, Base::ring().filled[place.index]);
    }

    __device__ void copy() const {
        int early = min(places, stage_count);
        Tile first(out, blockIdx.x);
        prefetch_map(x.map);
        for (int stage = 0; stage < early; stage++)
            this->request_weights({stage}, first.col, stage);
        await_inputs();
        Place place;
        for (int index = blockIdx.x; index < this->tile_count(); index += gridDim.x) {
            Tile tile(out, index);
            for (int stage = 0; stage < stage_count; stage++, place.advance(places)) {
                if (early-- <= 0)
                    this->request_weights(place, tile.col, stage);
                request_rows(place, tile.row, stage);
            }
        }
    }

    __device__ void multiply() const {
        constexpr int box_steps = STAGE_BYTES / STEP_BYTES;
        await_inputs();
        this->multiply_tiles([&](Place place, int, int step) {
            return moved(x.describe(this->address(place), step % box_steps),
                         step / box_steps * box_bytes);
        });
    }
};
