#pragma once

namespace cub {

enum BlockScanAlgorithm { BLOCK_SCAN_WARP_SCANS };

template <class T, int THREADS, BlockScanAlgorithm> struct BlockScan {
    struct TempStorage {};

    explicit BlockScan(TempStorage &) {}

    template <int OWN> void ExclusiveSum(T (&values)[OWN], T (&before)[OWN], T &total) {
        struct Share {
            T *values, *before, *total;
        } own = {values, before, &total};
        simulator::meet(simulator::Team::BLOCK, own, [](Share *const *all) {
            T sum = 0;
            for (int i = 0; i < THREADS * OWN; i++)
                all[i / OWN]->before[i % OWN] =
                    std::exchange(sum, sum + all[i / OWN]->values[i % OWN]);
            for (int i = 0; i < THREADS; i++)
                *all[i]->total = sum;
        });
    }
};

} // namespace cub
