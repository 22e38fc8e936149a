#pragma once

#include "kernels/cuda/ptx/copies.cuh"
#include "tests/simulator/tma.hh"

struct alignas(8) Barrier : simulator::Mbarrier {
    void init(int arrivals) {
        expected = pending = arrivals;
        bytes = parity = 0;
    }

    void arrive() {
        count(1, 0);
    }

    void arrive_expecting(int more_bytes) {
        count(1, more_bytes);
    }
};

inline void start_weight_box_copy(unsigned to, const CUtensorMap &map, int col, int row,
                                  Barrier &arrived) {
    simulator::start_box_copy(to, map, col, row, arrived);
}

inline void start_box_copy(unsigned to, const CUtensorMap &map, int col, int row,
                           Barrier &arrived) {
    simulator::require(simulator::this_thread().awaited_inputs,
                       "a box must not be copied before await_inputs");
    simulator::start_box_copy(to, map, col, row, arrived);
}

inline void start_span_copy(void *to, const void *from, int bytes, Barrier &arrived) {
    simulator::require(simulator::this_thread().awaited_inputs,
                       "a span must not be copied before await_inputs");
    simulator::start_span_copy(shared_address(to), from, bytes, arrived);
}

inline void prefetch_map(const CUtensorMap &) {}

inline void publish_shared() {}
