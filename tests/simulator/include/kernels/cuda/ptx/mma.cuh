#pragma once

#include "kernels/cuda/ptx/copies.cuh"
#include "tests/simulator/tensor_cores.hh"

inline void multiply_step(float (&chains)[4], const Fragment &left, unsigned early, unsigned late) {
    simulator::multiply_in_warp({chains, left.pairs, {early, late}});
}

template <bool TRANSPOSED> Fragment load_blocks(const Piece *row) {
    struct Load {
        uint16_t row[8];
        Fragment fragment;
    } own = {};
    Piece piece = *row;
    memcpy(own.row, &piece, sizeof piece);
    simulator::meet(simulator::Team::WARP, own, [](Load *const *lanes) {
        for (int lane = 0; lane < WARP; lane++)
            for (int block = 0; block < 4; block++)
                for (int odd = 0; odd < 2; odd++) {
                    int line = lane / 4, term = lane % 4 * 2 + odd;
                    unsigned operand = TRANSPOSED ? lanes[8 * block + term]->row[line]
                                                  : lanes[8 * block + line]->row[term];
                    lanes[lane]->fragment.pairs[block] |= operand << 16 * odd;
                }
    });
    return own.fragment;
}
