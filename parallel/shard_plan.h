// Which rows of each matrix a rank computes: a pure function of the shape and the rank count.
#pragma once

#include "kernels/kernels.h"

// `total` items dealt out in order, in whole units of `unit` (the last may be short). A part may
// be empty. With `merge` above 1, each part shrinks by that factor, rounding up: KV heads go to the
// part that has their first query head.
typedef struct {
    int total, unit, parts, merge;
} Split;

static inline Split split_evenly(int total, int parts) {
    return (Split){total, 1, parts, 1};
}

Range split_range(Split split, int part);

// The number of items after merging.
int split_size(Split split);

typedef struct {
    int vocabulary, hidden, ffn, heads, kv_heads, head_size;
} ModelShape;

typedef struct {
    Split vocabulary, hidden, ffn, queries, keys;
    Heads heads;   // of this rank
    Range kv_rows; // of k_proj and v_proj; they overlap where ranks share a KV head
} ShardPlan;

ShardPlan shard_plan(ModelShape shape, int ranks, int rank);
