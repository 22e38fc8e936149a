// A transport moves bytes within a group of ranks. Private to parallel/.
#pragma once

#include "parallel/network.h"

typedef struct Transport Transport;

// The operations are collective. Buffers are in host memory, or for NCCL in the GPU's.
struct Transport {
    const char *name;
    World *world;
    MPI_Comm comm;
    int rank, size; // within the group

    // Rank r owns bytes offsets[r] to offsets[r + 1] of `buffer`; every rank gets them all.
    bool (*all_gather)(Transport *transport, void *buffer, const size_t *offsets, Error *error);
    // Block r of `outbox` goes to rank r, and block r of `inbox` comes from it.
    bool (*exchange)(Transport *transport, void *inbox, const void *outbox, size_t block_bytes,
                     Error *error);
    // Adds in any order, but gives every rank the same sums.
    bool (*all_reduce)(Transport *transport, float *values, size_t count, Error *error);
    // For a transport that works after its calls return: whether that work is still sound.
    bool (*check)(Transport *transport, Error *error);
};

// Each is collective. `base` gives the world and the group.
bool transport_open_mpi(Arena *arena, Transport base, Transport **transport, Error *error);
bool transport_open_shm(Arena *arena, Transport base, Transport **transport, Error *error);
bool transport_open_nccl(Arena *arena, Transport base, Device *device, Transport **transport,
                         Error *error);

// Loads the NCCL library. `gpu_is_shared` makes it accept several ranks on one GPU.
bool nccl_load(const World *world, bool gpu_is_shared, Error *error);
