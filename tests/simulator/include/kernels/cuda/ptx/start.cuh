#pragma once

inline void let_next_kernel_start() {}

inline void await_inputs() {
    simulator::this_thread().awaited_inputs = true;
}

template <class T> T &dynamic_shared() {
    return *reinterpret_cast<T *>(simulator::shared_at(simulator::FIRST_SHARED_ADDRESS));
}

inline void prefetch_to_l2(const void *) {}
