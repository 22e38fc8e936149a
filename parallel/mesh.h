// The trainer's ranks as replicas x shards x tensor-parallel ranks, the last the closest together.
#pragma once

#include "parallel/group.h"

typedef struct {
    int replicas, shards, tensor; // `shards` of -1 takes the ranks that are left
} Degrees;

typedef struct {
    Group *everyone;
    Group *tensor;   // the ranks that share a microbatch
    Group *data;     // those that hold the same rows of each weight: replicas x shards
    Group *shards;   // within `data`, one replica
    Group *replicas; // within `data`, one shard
} Mesh;

// Fills in a degree of -1, and checks the product against the rank count.
bool degrees_resolve(Degrees *degrees, int ranks, Error *error);

// Collective.
bool mesh_open(Arena *arena, Group *everyone, Degrees degrees, Mesh *mesh, Error *error);

// Which of `rows` rows a shard keeps a copy of, and which a data-parallel rank updates. The
// replicas of a shard divide its rows.
Range mesh_shard_rows(const Mesh *mesh, int rows, int data_rank);
Range mesh_updated_rows(const Mesh *mesh, int rows, int data_rank);
