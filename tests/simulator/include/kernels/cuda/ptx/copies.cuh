// A copy's target is poison until its thread waits for it.
#pragma once

#include "kernels/cuda/layout.cuh"

inline unsigned shared_address(const void *pointer) {
    return static_cast<const char *>(pointer) - &dynamic_shared<char>() +
           simulator::FIRST_SHARED_ADDRESS;
}

inline void start_piece_copy(Piece *to, const Piece *from, int bytes) {
    simulator::require(reinterpret_cast<uintptr_t>(from) % sizeof(Piece) == 0 && bytes >= 0 &&
                           bytes <= static_cast<int>(sizeof(Piece)),
                       "cp.async copies up to 16 aligned bytes");
    Piece piece = {};
    memcpy(&piece, from, bytes);
    memset(to, simulator::POISON, sizeof *to);
    simulator::this_thread().copies.add([=] { *to = piece; });
}

inline unsigned weight_target(Piece *to) {
    __syncwarp();
    return shared_address(to);
}

inline void start_weight_copy(unsigned to, const Piece *from) {
    start_piece_copy(reinterpret_cast<Piece *>(simulator::shared_at(to)), from, sizeof(Piece));
}

inline void start_input_copy(Piece *to, const Piece *from, int bytes) {
    simulator::require(simulator::this_thread().awaited_inputs,
                       "inputs must not be read before await_inputs");
    start_piece_copy(to, from, bytes);
}

inline void start_streamed_copy(Piece *to, const Piece *from, int bytes) {
    start_piece_copy(to, from, bytes);
}

inline void end_copy_group() {
    simulator::this_thread().copies.end_batch();
}

template <int NEWEST> void await_copy_groups_but() {
    simulator::this_thread().copies.finish_all_but(NEWEST);
}
