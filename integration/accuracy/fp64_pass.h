// The golden of the accuracy check: the model's forward and backward pass in fp64, on the CPU.
#pragma once

#include "integration/accuracy/outputs.h"
#include "model/source.h"

// Fills wide outputs. Fails, with the cause, if memory is short or a value is not finite. `alone`
// is a world of one rank.
bool fp64_pass(World *alone, const ModelSource *source, const Batch *batch, const Outputs *outputs,
               Error *error);
