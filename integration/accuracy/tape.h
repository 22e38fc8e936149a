// The operations of a transformer in plain fp64, each with its derivative. Nothing here is shared
// with the kernels that it judges.
#pragma once

#include "device/threads.h"
#include "model/config.h"

// A weight is exact in f32. Without values, it is one that the model does not have.
typedef struct {
    float *values;
    double *gradient; // every backward pass adds to it
    int rows, cols;
} TapeWeight;

// An operation's output, with a row for each position of one sequence.
typedef struct Node Node;

typedef struct {
    Arena *arena;
    Error *error;
    Threads *threads;
    const ModelConfig *config;
    const int32_t *tokens; // one more than `length`
    int length;
    Node *last;
} Tape;

// Each returns NULL, with the tape's error set, if memory ran out now or for one of its inputs.
Node *tape_embed(Tape *tape, TapeWeight table);
Node *tape_linear(Tape *tape, Node *x, TapeWeight weight, TapeWeight bias);
Node *tape_add(Tape *tape, Node *a, Node *b);
Node *tape_swiglu(Tape *tape, Node *gate, Node *up);
Node *tape_rotate(Tape *tape, Node *heads);

// Normalises each run of weight.cols columns. Without a weight, it returns `x`.
Node *tape_norm(Tape *tape, Node *x, TapeWeight weight);

// A query sees `window` positions, its own included; 0 for all.
Node *tape_attend(Tape *tape, Node *queries, Node *keys, Node *values, int window);

// Returns `scale` times the cross-entropy of all rows, and finds every gradient of that.
double tape_backward(Tape *tape, Node *logits, double scale);

const double *node_values(const Node *node);
const double *node_gradient(const Node *node);
