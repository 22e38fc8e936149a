// The f32 master weights and their optimizer state, and how they reach the model's packed matrices.
//
// A rank holds the rows of each weight that the tensor-parallel plan gives it. The data-parallel
// ranks divide those rows again: each keeps the state of its own part and updates only that.
#pragma once

#include "model/loader.h"
#include "parallel/mesh.h"

typedef enum { STATE_WEIGHTS, STATE_MEANS, STATE_MEAN_SQUARES, STATE_KINDS } StateKind;

typedef struct {
    WeightSpec spec;
    WeightSlot slot;
    Range updated; // the weight's rows whose state this rank keeps
    Range owned;   // those of them that it answers for; other ranks may repeat the rest

    Tensor state[STATE_KINDS], gradient; // f32: the updated rows
    Tensor operands;                     // with replicas: the shard's rows, as the model reads them
    Matrix transposed;                   // this rank's columns, for the input's gradient
    Float8Tensor cast_transposed;        // instead, if the weight is converted
} Parameter;

typedef struct {
    bool trains;          // otherwise there are only the weights
    bool keeps_gradients; // otherwise they take turns in one place
    bool accumulates;     // a gradient has more than one microbatch
    bool gathers_float8;  // converted weights are cast before they travel
    bool shares_scales_at_once;
} ParameterSetup;

// What this rank has taken part in so far.
typedef struct {
    size_t gathered_bytes; // of converted weights, among data-parallel ranks
    int scale_collectives;
} Float8Traffic;

typedef struct {
    Model *model;
    Mesh mesh;
    ParameterSetup setup;
    Parameter *list;
    int count;
    size_t lasting_bytes; // of the list's tensors, the contributions and the model's weights

    // One microbatch's gradient of a whole slot: a layer's weight's, and a token table's. Shards
    // are gathered there too, which never happens while that gradient is being made.
    void *contributions[2];
    Tensor *sent, *received; // for an exchange

    float *largest;           // for each converted weight, its largest magnitude
    float *largest_by_column; // of the weight being transposed
    float *by_rank;           // each rank's part in finding such magnitudes
    Float8Traffic float8_traffic;
} Parameters;

// Allocates everything as zeros.
bool parameters_create(Arena *arena, Model *model, Mesh mesh, ParameterSetup setup,
                       Parameters *parameters, Error *error);

Parameter *parameter_of(const Parameters *parameters, WeightKind kind, int layer);

// The owned rows of a tensor that has the updated ones.
Tensor parameter_owned_rows(const Parameter *parameter, Tensor updated);

// Reads one kind of state of every weight from a source.
bool parameters_load(Parameters *parameters, StateKind kind, const ModelSource *source,
                     Error *error);

// Collective. Brings changed weights to the model.
bool parameters_publish(Parameters *parameters, Error *error);

// Collective. Where layers are streamed, brings in one layer's matrices for the forward pass, for
// the backward pass, or for both.
bool parameters_fetch_layer(Parameters *parameters, int layer, bool forward, bool backward,
                            Error *error);

// Where the backward pass writes one microbatch's gradient of the slot's rows.
Tensor parameter_contribution(const Parameters *parameters, const Parameter *parameter,
                              bool first_round);

// Collective. Adds every data-parallel rank's contribution to `gradient`, in rank order.
bool parameter_accumulate(Parameters *parameters, Parameter *parameter, bool first_round,
                          Error *error);

// Collective. Finds `largest` for the weights that have one scale.
bool parameters_find_largest(Parameters *parameters, Error *error);

// Collective. Finds `largest_by_column` from the rows of a weight that are in this rank's slot.
bool parameters_find_largest_by_column(Parameters *parameters, Tensor slot, Error *error);

// What each rank sends to each other one at a time, at most.
size_t parameters_block_bytes(const Model *model, const Group *group);

// How the tensor-parallel ranks divide a matrix's rows, and its columns for `transposed`.
Split parameter_row_split(const Model *model, WeightKind kind);
Split parameter_column_split(const Model *model, WeightKind kind);

bool parameter_is_token_table(const Parameter *parameter);
bool parameter_is_streamed(const Parameters *parameters, const Parameter *parameter);
Format parameter_operand_format(const Parameters *parameters, const Parameter *parameter);
