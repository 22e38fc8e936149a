// Runs a workload on a model: every rank samples for itself, and they compare at every step.
#pragma once

#include "base/digest.h"
#include "generate/pass_graph.h"
#include "generate/scheduler.h"
#include "generate/step_check.h"
#include "model/source.h"

typedef struct {
    double prefill_seconds, decode_seconds; // a pass with any prompt tokens counts as prefill
    int64_t prefill_tokens, decode_tokens;
    double check_seconds; // of those, on digests, traces and agreement
    int64_t passes, graph_passes;
} Timings;

// Told of each row of logits once the ranks have agreed on it and its response has grown by it.
typedef struct {
    bool (*on_step)(void *context, int request, const float *logits, Error *error);
    void *context;
    bool shows_tokens; // so decoding needs no remarks on its progress
    bool reads_logits; // in host memory; otherwise on_step gets NULL
} Listener;

// Where only the responses' digests read a pass's logits, those wait on the GPU, and its twin
// brings them to the host during the next pass.
typedef struct {
    Device *twin; // NULL if they never wait
    Tensor logits;
    int rows; // that the host lacks
} ParkedLogits;

// What a slot accumulates for its sequence.
typedef struct {
    DigestStream *logits, *residuals;
    RandomSource source;
} SlotState;

typedef struct {
    Runtime *runtime;
    const ModelSource *source;
    const Tokenizer *tokenizer; // NULL if ids are all there is
    const Workload *workload;
    const char *tokenizer_name; // as the user gave it; NULL for the model's own

    Response *responses;
    Timings timings;
    Model model;
    KvCache cache;

    Activations activations;
    Scheduler scheduler;
    Observer *observer;
    PassGraph *graph; // NULL if every pass is issued afresh
    SlotState *slot_states;
    Tensor host_logits, host_residual;
    ParkedLogits parked;
    SampleRequest *sample_requests, *device_sample_requests;
    SampleResult *sample_results, *device_sample_results;
    StepRecord *records;
    int undigested_rows; // of `records`; those of finished responses are done
} Engine;

// Collective. For an engine whose first five fields are set: checks that the ranks have the same
// workload, sizes everything for it, and loads this rank's weights.
bool engine_prepare(Arena *arena, Engine *engine, Error *error);

// Collective. In place of engine_prepare, for many workloads in turn: the first sizes everything by
// the context and the workload's batching alone, and the second comes before each engine_run.
bool engine_prepare_for_any(Arena *arena, Engine *engine, Error *error);
bool engine_start(Arena *arena, Engine *engine, const Workload *workload, Error *error);

// Collective. Fills in the responses.
bool engine_run(Engine *engine, Listener listener, Error *error);

// Collective. In place of engine_prepare, for a caller that runs `model` itself, on one request
// after another, and hands the rows to engine_accept.
bool engine_prepare_to_accept(Arena *arena, Engine *engine, const Model *model, Error *error);

// Collective. Adds the rows in host_logits, host_residual and sample_results to their responses and
// to the trace, and compares the ranks.
bool engine_accept(Engine *engine, const RowLabel *labels, int count, Listener listener,
                   Error *error);
