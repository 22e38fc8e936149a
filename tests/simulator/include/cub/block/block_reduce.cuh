#pragma once

namespace cub {

template <class T, int THREADS> struct BlockReduce {
    struct TempStorage {};

    explicit BlockReduce(TempStorage &) {}

    // Only the first thread gets the result.
    template <class Operation> T Reduce(T value, Operation operation) {
        simulator::meet(simulator::Team::BLOCK, value, [&](T *const *all) {
            for (int i = 1; i < THREADS; i++)
                *all[0] = operation(*all[0], *all[i]);
        });
        return value;
    }
};

} // namespace cub
