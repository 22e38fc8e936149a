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

using simulator::start_box_copy;
