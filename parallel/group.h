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
    TransportChoice choice;

    struct Transport *host; // moves host memory
    struct Transport *data; // moves tensors: `host` again, or NCCL
    void *staging;          // in the memory that `data` moves
    size_t staging_bytes;
    void *inbox; // in the device's memory
    size_t *offsets;
    uint64_t *words;
    unsigned collectives; // issued to NCCL
} Group;

// A group of all the ranks.
bool group_open(Arena *arena, World *world, Device *device, TransportChoice choice, Notices notices,
                Group **group, Error *error);

// Divides all the ranks into groups of `size` whose members are `stride` apart.
bool group_split(Arena *arena, Group *everyone, int stride, int size, Group **group, Error *error);

// "none" for one rank. Not collective.
const char *group_transport_name(const Group *group);

// Makes room to gather or reduce tensors of up to `bytes`. Not collective.
bool group_reserve(Arena *arena, Group *group, size_t bytes, Error *error);

// Each rank has filled its own columns of `tensor`; afterwards it has them all.
bool group_gather_columns(Group *group, Tensor tensor, Split columns, Error *error);

// The same for the rows of a dense tensor of any size, once ROW_GATHER_BYTES are reserved.
#define ROW_GATHER_BYTES ((size_t)8 << 20)
bool group_gather_rows(Group *group, Tensor tensor, Split rows, Error *error);

// Makes room to exchange parts of up to `block_bytes`. Not collective.
bool group_reserve_exchange(Arena *arena, Group *group, size_t block_bytes, Error *error);

// Sends sent[r] to rank r. Given the shape of what comes from rank r, received[r] becomes a view of
// it that lasts until the next exchange. Every rank passes the same `block_bytes`, a multiple of 16
// that no part exceeds.
bool group_exchange(Group *group, const Tensor *sent, Tensor *received, size_t block_bytes,
                    Error *error);

// Adds the ranks' f32 tensors, in an order that depends on the layout.
bool group_all_reduce(Group *group, Tensor tensor, Error *error);

// One word of host memory from each rank. *words is valid until the next call.
bool group_gather_words(Group *group, uint64_t mine, const uint64_t **words, Error *error);

// Waits for the device's work, collectives included.
bool group_finish(Group *group, Error *error);
