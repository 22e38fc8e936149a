// The one forward pass, on ragged rows and on activations that the caller owns.
#pragma once

#include "model/model.h"
#include "model/observer.h"

// Each tensor has a row for every row of a pass. Layers may share them, and `input` may be
// `middle`; only the cache must be a layer's own.
typedef struct {
    Tensor input;                 // f32: the residual stream as the layer finds it
    Tensor attention_normed;      // operand
    Tensor raw_queries, raw_keys; // f32, dense: before the heads' norms, for the backward pass
    Tensor queries;               // operand: this rank's, rotated
    KvPages cache;
    Tensor log_sums;   // f32: for the backward pass; without data when there is none
    Tensor attended;   // operand: all heads; this rank's under the fast plan
    Tensor middle;     // f32: the residual stream after attention
    Tensor mlp_normed; // operand
    Tensor gate_up;    // f32: this rank's part
    Tensor activated;  // operand: whole; this rank's part under the fast plan
} LayerActivations;

typedef struct {
    LayerActivations *layers;
    Tensor qkv;             // f32: this rank's heads
    Tensor branch;          // f32: what attention or the MLP adds to the residual stream
    Tensor kept_attended;   // operand: the last layer's, for the output rows alone
    Tensor residual;        // f32: the final residual of each output row
    Tensor normed;          // operand: the same after the final norm
    Tensor logits;          // f32: setup.logit_rows rows
    Float8Space cast_input; // if the model has float8 layers
} Activations;

typedef struct {
    const Row *rows; // in the device's memory
    const RowLabel *labels;
    int count;
    int longest;  // above every row's position
    bool decodes; // each row is the only one of its sequence

    // The rows that need logits, in order. The others stop after the last layer's attention.
    const int32_t *outputs; // in the device's memory; unused if all rows do
    const RowLabel *output_labels;
    int output_count;

    Observer *observer; // may be NULL
} Pass;

// A tensor with a row for every row of a pass.
bool activation_create(Arena *arena, const Model *model, Format format, int cols, Tensor *tensor,
                       Error *error);

// One layer's tensors, all but the cache and those for the backward pass.
bool layer_activations_create(Arena *arena, const Model *model, LayerActivations *layer,
                              Error *error);

// Activations whose layers all share one set of tensors. The caller sets each layer's cache.
bool activations_create(Arena *arena, const Model *model, Activations *activations, Error *error);

// Collective. Runs everything up to `residual` and `normed`.
bool forward(const Model *model, const Pass *pass, const Activations *activations, Error *error);

// The stages of `forward`, for a caller that acts between them.
bool forward_embed(const Model *model, const Pass *pass, const Activations *activations,
                   Error *error);
bool forward_layer(const Model *model, const Pass *pass, const Activations *activations, int layer,
                   Error *error);
bool forward_output(const Model *model, const Pass *pass, const Activations *activations,
                    Error *error);

// Collective. Makes a layer's activations again from its `input`, unobserved.
bool forward_recompute(const Model *model, const Pass *pass, const Activations *activations,
                       int layer, Error *error);

// Collective. The logits of some output rows, whole on every rank, at the top of `logits`.
bool forward_logits(const Model *model, const Pass *pass, const Activations *activations,
                    Range outputs, Error *error);
