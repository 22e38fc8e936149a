// Everything that the decode loop needs is allocated here.
#include "base/numbers.h"
#include "generate/engine.h"
#include "model/loader.h"
#include "model/probe.h"
#include "parallel/agreement.h"
#include "parallel/placement.h"

#include <stdio.h>
#include <stdlib.h>

enum { CPU_PREFILL_CHUNK = 256, GPU_PREFILL_CHUNK = 2048, MOST_LOGIT_ROWS = 64 };

// The part of the memory left after the weights and activations that the KV cache may take.
#define CACHE_SHARE 0.8

// Where the requests are not known, each slot gets room for this many. Longer ones run fewer at
// once.
enum { USUAL_POSITIONS = 4096 };

static bool agree_on_batching(const Engine *engine, Error *error) {
    World *world = engine->runtime->world;
    return agree_on(world, error, "--max-batch", "%d", engine->workload->max_batch) &&
           agree_on(world, error, "--prefill-chunk", "%d", engine->workload->prefill_chunk);
}

static bool agree_on_workload(const Engine *engine, Error *error) {
    World *world = engine->runtime->world;
    const Workload *workload = engine->workload;
    Sampling first = workload->requests[0].sampling;
    return agree_on(world, error, "the prompts", "%d sequences with digest " DIGEST_FORMAT,
                    workload->count, workload_prompts_digest(workload)) &&
           agree_on(world, error, "--temperature", "%.9g", first.temperature) &&
           agree_on(world, error, "--top-k", "%d", first.top_k) &&
           agree_on(world, error, "--top-p", "%.9g", first.top_p) &&
           agree_on(world, error, "--max-new-tokens", "%d", first.max_new_tokens) &&
           agree_on(world, error, "--ignore-eos", workload->ignore_end_tokens ? "on" : "off") &&
           agree_on(world, error, "--logprobs", "%s",
                    logprob_kinds[workload->processed_logprobs]) &&
           agree_on(world, error, "--chat", "%s", chat_format_names[workload->chat]) &&
           agree_on_batching(engine, error) &&
           agree_on(world, error, "the requests' settings, stop strings or end tokens",
                    "digest " DIGEST_FORMAT,
                    workload_settings_digest(workload, &engine->source->config));
}

// The largest that things get over the whole workload.
typedef struct {
    int slots, prefill_chunk, rows, logit_rows, positions;
    int pages; // enough that no sequence waits for them
} Extent;

static int descending(const void *left, const void *right) {
    return *(const int *)right - *(const int *)left;
}

static int prefill_chunk(const Engine *engine) {
    if (engine->workload->prefill_chunk > 0)
        return engine->workload->prefill_chunk;
    return world_has_only_gpus(engine->runtime->world) ? GPU_PREFILL_CHUNK : CPU_PREFILL_CHUNK;
}

static bool measure(Arena *arena, const Engine *engine, Extent *extent, Error *error) {
    const Workload *workload = engine->workload;
    int *positions;
    TRY(ALLOC(arena, positions, workload->count, error));
    for (int i = 0; i < workload->count; i++)
        positions[i] =
            request_positions(workload, &workload->requests[i], engine->source->config.context);
    qsort(positions, (size_t)workload->count, sizeof *positions, descending);
    *extent = (Extent){.slots = MIN(workload->max_batch, workload->count),
                       .prefill_chunk = prefill_chunk(engine),
                       .positions = MAX(positions[0], 1)};
    int64_t pages = 0, known_tokens = 0, draws = extent->slots;
    for (int i = 0; i < workload->count; i++) {
        pages += i < extent->slots ? kv_pages_for(positions[i]) : 0;
        known_tokens += request_known_positions(&workload->requests[i]);
        draws += (int64_t)workload->requests[i].expected.count;
    }
    extent->pages = (int)MIN(pages, INT32_MAX);
    extent->rows = (int)MIN(extent->prefill_chunk + extent->slots - 1, known_tokens);
    extent->logit_rows = MIN(extent->rows, MOST_LOGIT_ROWS);
    if (!workload->score)
        extent->logit_rows = (int)MIN(extent->logit_rows, draws);
    return true;
}

// Checks that `other_bytes` and the longest sequence's cache fit.
static bool check_room(const Engine *engine, Extent extent, size_t other_bytes, const char *purpose,
                       size_t *spare, Error *error) {
    size_t page_bytes = kv_page_bytes(&engine->model) * engine->model.config.layers;
    char all[128];
    snprintf(all, sizeof all, "%sa KV cache of %d tokens", purpose, extent.positions);
    return check_memory(engine->runtime->world, engine->runtime->device,
                        other_bytes + kv_pages_for(extent.positions) * page_bytes, all, spare,
                        error);
}

// Cuts the cache down to what every rank has room for, beside the `allocated` bytes.
static bool fit_cache(Engine *engine, size_t allocated, Extent *extent, Error *error) {
    Runtime *runtime = engine->runtime;
    size_t page_bytes = kv_page_bytes(&engine->model) * engine->model.config.layers, spare;
    int least = kv_pages_for(extent->positions);
    // A GPU has granted its memory by now; a CPU's is only promised until it is touched.
    bool promised = runtime->device->kind == DEVICE_CPU;
    TRY(check_room(engine, *extent, promised ? allocated : 0,
                   promised ? "the weights, the activations and " : "the pages of ", &spare,
                   error));
    const uint64_t *room;
    uint64_t more = (uint64_t)(CACHE_SHARE * (double)spare) / MAX(page_bytes, 1);
    TRY(group_gather_words(runtime->everyone, least + more, &room, error));
    int wanted = extent->pages;
    for (int rank = 0; rank < runtime->world->size; rank++)
        extent->pages = (int)MIN((uint64_t)extent->pages, room[rank]);
    if (extent->pages < wanted)
        notice(runtime->notices,
               "memory limits the KV cache to %.0f tokens, so batches are smaller",
               (double)extent->pages * KEY_BLOCK);
    return true;
}

static bool create_responses(Arena *arena, Engine *engine, Error *error) {
    const Workload *workload = engine->workload;
    TRY(ALLOC(arena, engine->responses, workload->count, error));
    for (int i = 0; i < workload->count; i++) {
        const Request *request = &workload->requests[i];
        Response *response = &engine->responses[i];
        int rows = request_logit_rows(workload, request, engine->source->config.context);
        TRY(ALLOC(arena, response->ids, rows, error) &&
            ALLOC(arena, response->logprobs, rows, error) &&
            (response->transcript.decoded = buffer_new(arena, error)));
        response->logits_digest = response->residual_digest = digest_bytes("", 0, 0);
        if (rows == 0)
            response->finish = request->sampling.max_new_tokens ? FINISH_CONTEXT : FINISH_LENGTH;
    }
    return true;
}

static bool create_host_tensor(Arena *arena, Device *device, int rows, int cols, Tensor *tensor,
                               Error *error) {
    void *data = device->alloc_host(device, arena, sizeof(float) * rows * cols, error);
    *tensor = tensor_dense(data, FORMAT_F32, rows, cols);
    return data != NULL;
}

static bool create_sampling_buffers(Arena *arena, Engine *engine, Extent extent, Error *error) {
    Device *device = engine->runtime->device;
    ModelShape shape = engine->model.config.shape;
    int rows = extent.logit_rows;
    size_t request_bytes = rows * sizeof(SampleRequest), result_bytes = rows * sizeof(SampleResult);
    TRY(ALLOC(arena, engine->slot_states, extent.slots, error));
    for (int slot = 0; slot < extent.slots; slot++)
        TRY((engine->slot_states[slot].logits = digest_stream_new(arena, error)) &&
            (engine->slot_states[slot].residuals = digest_stream_new(arena, error)));
    engine->host_logits = engine->activations.logits;
    return ((device->kind == DEVICE_CPU && engine->host_logits.data) ||
            create_host_tensor(arena, device, rows, shape.vocabulary, &engine->host_logits,
                               error)) &&
           create_host_tensor(arena, device, rows, shape.hidden, &engine->host_residual, error) &&
           ALLOC(arena, engine->records, rows, error) &&
           (engine->sample_requests = device->alloc_host(device, arena, request_bytes, error)) &&
           (engine->sample_results = device->alloc_host(device, arena, result_bytes, error)) &&
           (engine->device_sample_requests = device->alloc(device, arena, request_bytes, error)) &&
           (engine->device_sample_results = device->alloc(device, arena, result_bytes, error));
}

// Collectives and probes wait for the device, which a graph cannot do.
static bool open_graph(Arena *arena, Engine *engine, Error *error) {
    Runtime *runtime = engine->runtime;
    bool waits = runtime->world->size > 1 || engine->observer || runtime->fault.kind != FAULT_NONE;
    return !engine->workload->graphs || !runtime->device->record || waits ||
           pass_graph_create(arena, runtime->device, runtime->notices, &engine->graph, error);
}

static bool open_parking(Arena *arena, Engine *engine, Error *error) {
    Device *device = engine->runtime->device;
    Tensor logits = engine->activations.logits;
    return !device->open_twin || steps_are_compared(engine->runtime) ||
           (device->open_twin(device, arena, &engine->parked.twin, error) &&
            device_tensor(device, arena, logits.format, logits.rows, logits.cols,
                          &engine->parked.logits, error));
}

static bool allocate_and_load(Arena *arena, Engine *engine, Extent extent, Error *error) {
    Model *model = &engine->model;
    TRY(kv_cache_create(arena, model, model->config.layers, extent.slots, extent.pages,
                        &engine->cache, error));
    for (int layer = 0; layer < model->config.layers; layer++)
        engine->activations.layers[layer].cache = kv_cache_layer(&engine->cache, layer);
    engine->scheduler = (Scheduler){.cache = &engine->cache,
                                    .context = model->config.context,
                                    .prefill_chunk = extent.prefill_chunk,
                                    .slot_count = extent.slots};
    return scheduler_allocate(arena, &engine->scheduler, extent.rows, error) &&
           create_sampling_buffers(arena, engine, extent, error) &&
           probe_open(arena, engine->runtime, model, (RowSink){0}, &engine->observer, error) &&
           open_graph(arena, engine, error) && model_load(model, engine->source, error);
}

// Scoring needs every row's logits, and op traces and faults in an op name each sequence's own
// rows. One rank alone may have been given a fault, but all must schedule alike.
static bool decide_sharing(Engine *engine, Error *error) {
    const uint64_t *observed;
    TRY(group_gather_words(engine->runtime->everyone, engine->observer != NULL, &observed, error));
    engine->scheduler.shares_prompts = !engine->workload->score;
    for (int rank = 0; rank < engine->runtime->world->size; rank++)
        engine->scheduler.shares_prompts &= !observed[rank];
    return true;
}

static bool load(Arena *arena, Engine *engine, Extent extent, Error *error) {
    Runtime *runtime = engine->runtime;
    World *world = runtime->world;
    Model *model = &engine->model;
    size_t earlier_bytes = runtime->device->allocated_bytes, spare;
    ModelSetup setup = {.group = runtime->everyone,
                        .isa = runtime->isa,
                        .format = runtime->format,
                        .dot = arithmetic_rule(runtime->determinism.arithmetic),
                        .autotune = runtime->autotune,
                        .notices = runtime->notices,
                        .exact_kernels = runtime->determinism.exact,
                        .split_inputs = !runtime->determinism.exact,
                        .rows = extent.rows,
                        .logit_rows = extent.logit_rows,
                        .context = extent.positions};
    return world_settle(world,
                        model_plan(arena, &engine->source->config, setup, &engine->model, error),
                        error) &&
           check_room(engine, extent, model->weight_bytes, "the weights and ", &spare, error) &&
           world_settle(world,
                        model_allocate(arena, model, error) &&
                            activations_create(arena, model, &engine->activations, error) &&
                            open_parking(arena, engine, error),
                        error) &&
           fit_cache(engine, runtime->device->allocated_bytes - earlier_bytes, &extent, error) &&
           world_settle(world, allocate_and_load(arena, engine, extent, error), error);
}

static bool start(Arena *arena, Engine *engine, Error *error) {
    TRY(world_settle(engine->runtime->world, create_responses(arena, engine, error), error));
    scheduler_start(&engine->scheduler, engine->workload, engine->responses);
    return decide_sharing(engine, error);
}

bool engine_prepare(Arena *arena, Engine *engine, Error *error) {
    Extent extent;
    return agree_on_workload(engine, error) && measure(arena, engine, &extent, error) &&
           load(arena, engine, extent, error) && start(arena, engine, error);
}

bool engine_prepare_for_any(Arena *arena, Engine *engine, Error *error) {
    Extent extent = {.slots = engine->workload->max_batch,
                     .prefill_chunk = prefill_chunk(engine),
                     .positions = engine->source->config.context};
    extent.rows = extent.prefill_chunk + extent.slots - 1;
    extent.logit_rows = MIN(extent.rows, MOST_LOGIT_ROWS);
    extent.pages = MAX(kv_pages_for(extent.positions),
                       extent.slots * kv_pages_for(MIN(extent.positions, USUAL_POSITIONS)));
    return agree_on_batching(engine, error) && load(arena, engine, extent, error);
}

bool engine_start(Arena *arena, Engine *engine, const Workload *workload, Error *error) {
    engine->workload = workload;
    engine->timings = (Timings){0};
    engine->undigested_rows = engine->parked.rows = 0;
    // An earlier run may have ended in the middle of its sequences.
    for (int slot = 0; slot < engine->scheduler.slot_count; slot++) {
        digest_stream_take(engine->slot_states[slot].logits);
        digest_stream_take(engine->slot_states[slot].residuals);
    }
    return agree_on_workload(engine, error) && start(arena, engine, error);
}

bool engine_prepare_to_accept(Arena *arena, Engine *engine, const Model *model, Error *error) {
    Extent extent = {.slots = 1, .logit_rows = model->setup.logit_rows};
    engine->model = *model;
    return agree_on_workload(engine, error) &&
           world_settle(engine->runtime->world,
                        create_responses(arena, engine, error) &&
                            create_sampling_buffers(arena, engine, extent, error),
                        error);
}
