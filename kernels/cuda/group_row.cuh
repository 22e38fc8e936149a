// A product of one row, which the warpgroup loads whole and keeps after the ring. Through TMA it
// would wait behind the weights that are already asked for.
#pragma once

#include "kernels/cuda/weight_ring.cuh"

constexpr int DEEPEST_HELD_ROW = 32 << 10; // leaves the ring two thirds of its space

template <int COLS, bool GATED> struct GroupRow : WeightRing<COLS, GATED> {
    using Base = WeightRing<COLS, GATED>;
    using Base::places, Base::stage_count;
    static constexpr int STAGE_TERMS = Base::BLOCKS * DOT_BLOCK;
    // More would only lengthen the memory's queues, in which the small kernels wait too.
    static constexpr int MOST_STAGES_UNDER_WAY = (64 << 10) / Base::WEIGHT_BYTES;
    static_assert(MOST_STAGES_UNDER_WAY * Base::WEIGHT_BYTES <
                  Base::SPACE_BYTES - 2 * DEEPEST_HELD_ROW);

    const Piece *x;
    int depth;

    // The group reads 8 rows, over and over. The unused 7 are the row itself, each a piece later.
    static __host__ __device__ int held_pieces(int terms) {
        return ROUND_UP(terms, STAGE_TERMS) / OPERANDS + 7;
    }

    GroupRow(const Kernels *k, Tensor output, Tensor input, Matrix weight)
        : Base(k, output, weight, 0, held_pieces(input.cols) * sizeof(Piece)),
          x(static_cast<const Piece *>(input.data)), depth(input.cols) {}

    __device__ void copy() const {
        let_next_kernel_start();
        Place place, oldest;
        int under_way = 0;
        for (int index = blockIdx.x; index < this->tile_count(); index += gridDim.x)
            for (int stage = 0; stage < stage_count; stage++, place.advance(places)) {
                if (under_way < MOST_STAGES_UNDER_WAY) {
                    under_way++;
                } else {
                    Base::ring().await(oldest);
                    oldest.advance(places);
                }
                this->request_weights(place, index * Base::Outputs::COLS, stage);
            }
        await_inputs();
    }

    __device__ void hold_row(unsigned address) const {
        Piece *first = &dynamic_shared<Piece>();
        Piece *row = first + (address - shared_address(first)) / sizeof(Piece);
        for (int piece = threadIdx.x; piece < held_pieces(depth); piece += GROUP_THREADS) {
            int count = min(max(depth - piece * OPERANDS, 0), OPERANDS);
            start_streamed_copy(row + piece, x + (count > 0 ? piece : 0), 2 * count);
        }
        end_copy_group();
        await_copy_groups_but<0>();
        publish_shared();
        synchronize_group();
    }

    __device__ void multiply() const {
        unsigned row = this->address({places});
        await_inputs();
        hold_row(row);
        this->multiply_tiles([&](Place, int stage, int step) {
            return moved(describe_operand(row + stage * 2 * STAGE_TERMS, sizeof(Piece), 0, false),
                         step * STEP_BYTES);
        });
    }
};
