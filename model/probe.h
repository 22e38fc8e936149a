// The observer behind --trace-level op, --trace-values and --inject.
#pragma once

#include "model/model.h"
#include "model/observer.h"
#include "parallel/runtime.h"

// Takes the digest of each row of each output. Without `take`, each row becomes a trace record.
typedef struct {
    void (*take)(void *context, RecordKey key, int row, uint64_t digest);
    void *context;
} RowSink;

// *observer is NULL if this rank has nothing to record or plant.
bool probe_open(Arena *arena, Runtime *runtime, const Model *model, RowSink sink,
                Observer **observer, Error *error);

// For an output whose digest is recorded elsewhere: plants a flip or a NaN and saves the values, if
// that is due. A fault without an op goes to the output that `is_default`.
bool probe_touch(Runtime *runtime, const Observation *observation, bool is_default, Error *error);
