#include "integration/accuracy/candidates.h"

#include "generate/engine.h"
#include "integration/accuracy/collector.h"
#include "train/backward.h"

const Candidate candidates[] = {
    {"ieee", .exact = true},
    {"fast"},
    {"fast_generator", .generator = true},
    {"autotuned", .autotune = true},
    {"sm90", .exact = true, .arithmetic = ARITHMETIC_SM90},
    {"float8", .exact = true, .float8 = {true, RECIPE_TENSORWISE}},
    {"float8_rowwise", .exact = true, .float8 = {true, RECIPE_ROWWISE}},
    {"float8_rowwise_gw_hp", .exact = true, .float8 = {true, RECIPE_ROWWISE_WITH_GW_HP}},
    {"tensor_parallel", .spread = ON_TENSOR_RANKS},
    {"data_parallel", .spread = ON_DATA_RANKS},
    {"parallel_generator", .generator = true, .spread = ON_TENSOR_RANKS},
    {0},
};

const char *candidate_obstacle(const Candidate *candidate, const Runtime *runtime) {
    if (candidate->spread != ON_ONE_RANK && runtime->world->size == 1)
        return "needs several ranks, under mpirun";
    bool is_narrow = candidate->arithmetic == ARITHMETIC_SM90 || candidate->float8.enabled;
    return is_narrow && runtime->format != FORMAT_BF16 ? "needs --dtype bf16" : NULL;
}

static bool run_generator(Arena *arena, const ModelSource *source, Collector *collector,
                          double *loss, Error *error) {
    const Workload *workload = &collector->batch->workload;
    Engine engine = {collector->runtime, source, NULL, workload};
    TRY(engine_prepare(arena, &engine, error));
    engine.observer = &collector->base;
    collector->sharers = collector->runtime->everyone;
    TRY(engine_run(&engine, (Listener){0}, error));
    for (const Response *r = engine.responses; r < engine.responses + workload->count; r++)
        for (int i = 0; i < r->count; i++)
            *loss -= r->logprobs[i];
    return true;
}

// Each sequence is a microbatch.
static bool run_round(Trainer *trainer, const Batch *batch, int first, double *loss, Error *error) {
    Group *data = trainer->parameters.mesh.data;
    int sequence = first + data->rank;
    if (sequence < batch->workload.count)
        trainer_feed(trainer, batch->workload.requests[sequence].prompt.ids,
                     (BatchShape){1, batch_length(batch, sequence)}, (RowLabel){sequence, -1});
    else
        trainer_feed(trainer, NULL, (BatchShape){0, batch->longest}, (RowLabel){0});
    union {
        double loss;
        uint64_t bits;
    } part;
    const uint64_t *parts;
    Runtime *runtime = trainer->runtime;
    TRY(fault_interrupt(&runtime->fault, runtime->world, sequence, INT32_MAX, error) &&
        trainer_forward(trainer, error) &&
        trainer_backward(trainer, (Round){(float)(1.0 / batch->rows), first == 0}, error) &&
        trainer_collect_loss(trainer, &part.loss, error) &&
        group_gather_words(data, part.bits, &parts, error));
    for (int rank = 0; rank < data->size; rank++) {
        part.bits = parts[rank];
        *loss += part.loss;
    }
    return true;
}

static bool run_trainer(Arena *arena, const Candidate *candidate, const ModelSource *source,
                        Collector *collector, double *loss, Error *error) {
    Runtime *runtime = collector->runtime;
    const Batch *batch = collector->batch;
    int ranks = runtime->world->size, shards = candidate->spread == ON_DATA_RANKS ? ranks : 1;
    TrainerSetup setup = {
        .degrees = {1, shards, ranks / shards},
        .parameters = {.trains = true, .keeps_gradients = true, .accumulates = true},
        .float8 = candidate->float8,
        .streams_layers = shards > 1,
        .training = {1, batch->longest}};
    if (setup.float8.enabled && float8_count_converted(setup.float8, &source->config) == 0)
        return BAD_INPUT(error, "float8 needs a layer whose sizes are multiples of 16");
    Trainer trainer;
    Parameters *parameters = &trainer.parameters;
    TRY(trainer_create(arena, runtime, &source->config, setup, &trainer, error) &&
        world_settle(runtime->world, parameters_load(parameters, STATE_WEIGHTS, source, error),
                     error) &&
        parameters_publish(parameters, error));
    trainer.observer = &collector->base;
    collector->sharers = parameters->mesh.tensor;
    for (int first = 0; first < batch->workload.count; first += shards)
        TRY(run_round(&trainer, batch, first, loss, error));
    for (int i = 0; i < parameters->count; i++)
        TRY(collector_take_gradient(collector, &parameters->list[i], error));
    return true;
}

bool candidate_run(const Candidate *candidate, Runtime *runtime, const ModelSource *source,
                   const Batch *batch, const Outputs *outputs, Error *error) {
    // What the run reserves in its group or on the device ends with its arena.
    Arena arena = {0};
    Group group = *runtime->everyone;
    size_t allocated = runtime->device->allocated_bytes;
    Runtime own = *runtime;
    own.everyone = &group;
    own.determinism.exact = candidate->exact;
    own.determinism.arithmetic = candidate->arithmetic;
    own.autotune = candidate->autotune;
    own.trace = NULL;
    own.trace_ops = false;
    own.traced_values.name = NULL;
    Collector collector;
    double loss = 0;
    bool ran =
        collector_open(&arena, &own, batch, outputs, &collector, error) &&
        (candidate->generator ? run_generator(&arena, source, &collector, &loss, error)
                              : run_trainer(&arena, candidate, source, &collector, &loss, error)) &&
        collector_finish(&collector, (float)(loss / batch->rows), error);
    // Releasing a GPU's memory would wait for a collective that is stuck there, and the job ends.
    if (ran || error->shared || runtime->world->size == 1)
        arena_release(&arena);
    runtime->device->allocated_bytes = allocated;
    runtime->fault = own.fault;
    return ran;
}
