// The copy engine, and the barriers that count its bytes. A box is poison from the start of its
// copy until a thread waits for it.
#pragma once

#include <cstdint>
#include <cuda.h>

namespace simulator {

struct Mbarrier {
    uint16_t expected, pending;
    int32_t bytes : 31;
    uint32_t parity : 1;

    void count(int arrivals, int more_bytes);
    void await(int phase);
};

void start_box_copy(unsigned to, const CUtensorMap &map, int col, int row, Mbarrier &arrived);
void start_span_copy(unsigned to, const void *from, unsigned bytes, Mbarrier &arrived);

// The 128-byte swizzle, which follows from the address alone.
inline unsigned swizzled(unsigned address) {
    return address ^ (address >> 7 & 7) << 4;
}

} // namespace simulator
