// The ways of running a model that the accuracy check judges.
#pragma once

#include "integration/accuracy/outputs.h"
#include "model/float8.h"
#include "model/source.h"
#include "parallel/runtime.h"

typedef enum { ON_ONE_RANK, ON_TENSOR_RANKS, ON_DATA_RANKS } Spread;

typedef struct {
    const char *name;
    bool exact, autotune;
    Arithmetic arithmetic;
    bool generator; // the engine's forward pass, which has no gradients, and not the trainer
    Spread spread;
    Float8Plan float8;
} Candidate;

// The first is the reference, and a NULL name ends them.
extern const Candidate candidates[];

// What this job lacks for a candidate, as in "needs several ranks"; NULL if it can run.
const char *candidate_obstacle(const Candidate *candidate, const Runtime *runtime);

// Collective over the runtime's world. Rank 0's outputs get their data. Bad input means that the
// model or the device does not suit the candidate.
bool candidate_run(const Candidate *candidate, Runtime *runtime, const ModelSource *source,
                   const Batch *batch, const Outputs *outputs, Error *error);
