// The observer behind --trace-level op and --inject.
#pragma once

#include "model/model.h"
#include "model/observer.h"
#include "parallel/runtime.h"

// *observer is NULL if this rank has nothing to record or plant.
bool probe_open(Arena *arena, Runtime *runtime, const Model *model, Observer **observer,
                Error *error);

// Plants a flip or a NaN if one is due in this output, whose name the fault must give unless
// `is_default`. For outputs that are recorded elsewhere.
bool probe_plant(Runtime *runtime, const Observation *observation, bool is_default, Error *error);
