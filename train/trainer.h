// Runs microbatches through the model's own forward pass and back.
#pragma once

#include "model/forward.h"
#include "model/probe.h"
#include "train/parameters.h"

typedef struct {
    int sequences, length;
} BatchShape;

typedef struct {
    Degrees degrees;
    ParameterSetup parameters;
    Float8Plan float8;
    bool streams_layers;
    int recompute_every;             // every Nth layer keeps only its input; 0 for none
    BatchShape training, validation; // the largest microbatch of each
    RowSink records;                 // for an op-level trace
} TrainerSetup;

// The gradients of activations, which all layers share. "Mine" is this rank's columns.
typedef struct {
    Tensor logits;                     // operand: logit_rows rows
    Tensor residual, rounded;          // f32, and the same as an operand
    Tensor normed, normed_term;        // f32: whole, and mine
    Tensor activated;                  // f32: mine
    Tensor gate, up;                   // operands: whole
    Tensor attended, attended_rounded; // mine: f32 (later the rotated queries'), and operand
    Tensor key_pieces, value_pieces;   // f32: a head for every query head
    Tensor queries, keys, values;      // operands: whole
    Tensor heads;                      // f32, dense: my query or key heads, after their norm
    Tensor norm_pieces; // f32, one row: each head's part of that norm's weights' gradient
    Tensor ones;        // operand, one column: the input that a bias multiplies
    Float8Space cast_gradient;
} Gradients;

typedef struct {
    Runtime *runtime;
    TrainerSetup setup;
    Model model;
    Parameters parameters;
    Activations activations;
    Gradients gradients;
    Observer *observer;

    // The current microbatch.
    Pass pass;
    Row *rows, *device_rows;
    RowLabel *labels;
    int32_t *page_table, *device_page_table;
    int32_t *targets, *device_targets;
    float *logprobs, *device_logprobs;
} Trainer;

// Collective. Allocates everything; the weights are zeros until they are loaded and published.
bool trainer_create(Arena *arena, Runtime *runtime, const ModelConfig *config, TrainerSetup setup,
                    Trainer *trainer, Error *error);

// Sets the microbatch: `shape.sequences` runs of length + 1 tokens, possibly none. Every row gets
// `label`, or if that has step -1, its own position's step, as in generation.
void trainer_feed(Trainer *trainer, const int32_t *tokens, BatchShape shape, RowLabel label);

// Collective. The forward pass, up to the final norm.
bool trainer_forward(Trainer *trainer, Error *error);

// Collective. The logits of up to logit_rows rows, and their targets' log-probabilities. Unless
// `gradient_scale` is 0, also the logits' gradient.
bool trainer_score_rows(Trainer *trainer, Range rows, float gradient_scale, Error *error);

// Waits for the device and brings `logprobs` to the host. *loss is minus their sum, in order.
bool trainer_collect_loss(Trainer *trainer, double *loss, Error *error);

// Collective. All three of the above, without gradients.
bool trainer_evaluate(Trainer *trainer, double *loss, Error *error);

bool trainer_recomputes(const Trainer *trainer, int layer);
