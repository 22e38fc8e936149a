// A step reads shared memory, and changes its chains, only when the group waits for it.
#pragma once

#include "kernels/cuda/warpgroup.cuh"

template <Terms TERMS, int COLS, class Left>
void start_group_step(Chains<COLS> &chains, Left left, uint64_t right, int continues) {
    simulator::require(simulator::this_thread().fenced_products, "wgmma.fence must begin a batch");
    Format left_format = TERMS == Terms::E4M3   ? FORMAT_E4M3
                         : TERMS == Terms::E5M2 ? FORMAT_E5M2
                                                : FORMAT_BF16;
    simulator::GroupStep step = {chains.sums,
                                 COLS,
                                 0,
                                 right,
                                 left_format,
                                 is_float8(left_format) ? FORMAT_E4M3 : FORMAT_BF16,
                                 TERMS == Terms::BF16_COLUMNS,
                                 continues != 0,
                                 false,
                                 {}};
    if constexpr (std::is_same_v<Left, Fragment>)
        step.hold_left(left.pairs);
    else
        step.left = left;
    simulator::this_thread().products.add(step);
}

template <int COLS> void pin(Chains<COLS> &) {}

inline void begin_step_batch() {
    simulator::this_thread().fenced_products = true;
}

inline void end_step_batch() {
    simulator::this_thread().products.end_batch();
    simulator::this_thread().fenced_products = false;
}

template <int NEWEST> void await_step_batches_but() {
    simulator::yield(); // a stage that was released too early is now refilled
    simulator::this_thread().products.finish_all_but(NEWEST);
    __syncwarp();
}

inline void synchronize_group() {
    simulator::arrive(simulator::Team::WARPGROUP, nullptr);
}
