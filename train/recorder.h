// The op-level trace of training, and the digest of the weights. A record covers a whole tensor:
// its digest is the sum of one digest for each row, so any rank can supply any rows.
#pragma once

#include "model/probe.h"
#include "train/state_rows.h"

typedef struct {
    Runtime *runtime;
    const Parameters *parameters;
    RowReader reader;
    Buffer *records;  // this rank's parts, not yet written
    bool on_any_rank; // some rank writes a trace, so all help
} Recorder;

// Gives the sink for a trainer's records, before the recorder is started.
RowSink recorder_sink(Recorder *recorder);

// Collective.
bool recorder_start(Arena *arena, Runtime *runtime, const Parameters *parameters,
                    Recorder *recorder, Error *error);

// Collective. Writes the records of the round's microbatches, whichever ranks ran them.
bool recorder_end_round(Recorder *recorder, Error *error);

// Observes a weight's gradient as grad.NAME, or its new values as updated.NAME.
bool recorder_observe(Recorder *recorder, const Parameter *parameter, bool updated, int step,
                      Error *error);

// Collective. Writes the records of what was observed, and then of the weights.
bool recorder_write_observed(Recorder *recorder, Error *error);
bool recorder_write_weights(Recorder *recorder, int step, Error *error);
