// Brings a run's activations, logits and gradients together on rank 0, from whoever holds them.
#pragma once

#include "integration/accuracy/outputs.h"
#include "model/observer.h"
#include "parallel/runtime.h"
#include "train/parameters.h"

typedef struct {
    Observer base; // it also plants the runtime's fault
    Arena *arena;
    Runtime *runtime;
    const Batch *batch;
    const Outputs *outputs;
    const Group *sharers; // the ranks that share the model; set it before the first pass
    Buffer *outbox;       // rows on their way to rank 0
} Collector;

bool collector_open(Arena *arena, Runtime *runtime, const Batch *batch, const Outputs *outputs,
                    Collector *collector, Error *error);

bool collector_take_gradient(Collector *collector, const Parameter *parameter, Error *error);

// Collective. Completes rank 0's outputs.
bool collector_finish(Collector *collector, float loss, Error *error);
