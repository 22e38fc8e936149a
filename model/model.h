// One rank's shard of a model, on its device.
#pragma once

#include "device/slab.h"
#include "model/linear.h"
#include "parallel/group.h"

typedef struct {
    float *attention_norm, *mlp_norm;
    Linear qkv; // this rank's query, key and value rows, in that order
    Linear output;
    Linear gate_up; // the same for gate and up
    Linear down;
    float *query_norm, *key_norm; // NULL if the family has none
} LayerWeights;

typedef struct {
    Group *group; // the ranks that share the model
    Isa isa;
    Format format;
    DotRule dot;
    bool exact_kernels, autotune;
    Notices notices;
    // The fast plan: o_proj and down_proj are split by input and their partial sums all-reduced.
    // Otherwise every matrix is split by output, and no rank adds another's partial sums.
    bool split_inputs;
    bool training;
    Float8Plan float8;    // in training only
    bool streams_layers;  // all layers' matrices share one place, which is filled before each use
    int rows, logit_rows; // the most in one pass, and in one call of forward_logits
    int context;          // the most positions that a sequence will have
} ModelSetup;

typedef struct {
    ModelConfig config;
    ModelSetup setup;
    ShardPlan plan;
    Kernels kernels;
    size_t weight_bytes;

    Matrix embedding; // split by token, like the head
    Linear head;
    LayerWeights *layers;
    float *final_norm;
    float *rotations;
} Model;

// Plans the shard and opens the kernels, so that weight_bytes is known before it is allocated.
bool model_plan(Arena *arena, const ModelConfig *config, ModelSetup setup, Model *model,
                Error *error);

// Allocates the weights, as zeros, and what the forward pass needs beside them.
bool model_allocate(Arena *arena, Model *model, Error *error);

// The part of a weight that this rank holds, and where it goes.
typedef struct {
    Range rows, cols;
    float *vector; // for a vector; otherwise:
    Matrix matrix;
    int first_row;
    bool converted; // products use `cast`, and only a tied embedding still needs `matrix`
    Float8Tensor cast;
} WeightSlot;

WeightSlot model_slot(const Model *model, const WeightSpec *spec);

static inline Tensor slot_vector(WeightSlot slot) {
    return tensor_dense(slot.vector, FORMAT_F32, range_size(slot.rows), range_size(slot.cols));
}

// Deals out `memory` to the weights, and returns the bytes. With NULL it only counts.
size_t model_lay_out_weights(Model *model, void *memory);

Matrix model_take_matrix(const Model *model, Slab *slab, int rows, int cols);

// With `autotune`, tunes the kernels for matrices beyond the forward pass's, as model_plan does.
bool model_tune(Arena *arena, Model *model, const Matrix *shapes, int count, Error *error);

// This rank's part of a split.
Range model_part(const Model *model, Split split);
Tensor model_own_columns(const Model *model, Tensor whole, Split split);

// This rank's heads, with a layer's window.
Heads model_heads(const Model *model, int layer);

// The most columns that any tensor between two operations has, logits aside.
int model_widest(const Model *model);

// The same among the inputs and outputs of float8 layers.
int model_widest_cast(const Model *model);

// Room for the whole output of any operation, logits included.
size_t model_largest_output_bytes(const Model *model);
