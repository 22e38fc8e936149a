// The one hook on the operations of a pass. It serves op traces and planted faults.
#pragma once

#include "parallel/group.h"

// What a row is called in traces and faults.
typedef struct {
    int sequence, step;
} RowLabel;

// An operation's output, as this rank holds it before any exchange.
typedef struct {
    const char *name; // the checkpoint's name for the module
    Tensor tensor;    // in the device's memory; an observer may change it
    const RowLabel *labels;
    const Split *columns; // how the ranks share the whole; NULL if each has all of it
    int first_col;        // of `tensor` within the whole
    int first_row;        // the same, where one record covers many rows
    bool one_label;       // labels[0] stands for every row
} Observation;

// `observe` is collective over the model's group.
typedef struct Observer {
    bool (*observe)(struct Observer *observer, const Observation *observation, Error *error);
} Observer;

enum { NO_LAYER = -1 };

// Shows an observer, which may be NULL, an operation that is named within a layer or by itself.
// `prefix` goes before the whole name.
bool observe_module(Observer *observer, const char *prefix, int layer, Observation observation,
                    Error *error);
