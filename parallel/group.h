// Collectives on a device's tensors. Interleaving and staging through the host are done here,
// once, above the transports. Every function but group_finish is collective.
#pragma once

#include "parallel/shard_plan.h"
#include "parallel/world.h"

typedef enum { TRANSPORT_AUTO, TRANSPORT_SHM, TRANSPORT_MPI, TRANSPORT_NCCL } TransportChoice;

// In the order of TransportChoice, then NULL.
extern const char *const transport_names[];

typedef struct {
    World *world;
    Device *device;
    int rank, size;
    const char *transport_name; // "none" for one rank

    struct Transport *host; // moves host memory
    struct Transport *data; // moves tensors: `host` again, or NCCL
    void *staging;          // in the memory that `data` moves
    size_t *offsets;
    uint64_t *words;
} Group;

// A group of all the ranks.
bool group_open(Arena *arena, World *world, Device *device, TransportChoice choice, Notices notices,
                Group **group, Error *error);

// Makes room to gather or reduce tensors of up to `bytes`. Not collective.
bool group_reserve(Arena *arena, Group *group, size_t bytes, Error *error);

// Each rank has filled its own columns of `tensor`; afterwards it has them all.
bool group_gather_columns(Group *group, Tensor tensor, Split columns, Error *error);

// Adds the ranks' f32 tensors, in an order that depends on the layout.
bool group_all_reduce(Group *group, Tensor tensor, Error *error);

// One word of host memory from each rank. *words is valid until the next call.
bool group_gather_words(Group *group, uint64_t mine, const uint64_t **words, Error *error);

// Waits for the device's work, collectives included.
bool group_finish(Group *group, Error *error);
