#include "cli/score_trainer.h"

#include "base/clock.h"

bool score_trainer_prepare(Arena *arena, Engine *engine, Trainer **trainer, Error *error) {
    Runtime *runtime = engine->runtime;
    TrainerSetup setup = {.degrees = {1, 1, runtime->world->size}, .training = {.sequences = 1}};
    for (int i = 0; i < engine->workload->count; i++)
        setup.training.length =
            MAX(setup.training.length, (int)engine->workload->requests[i].prompt.count);
    return ALLOC(arena, *trainer, 1, error) &&
           trainer_create(arena, runtime, &engine->source->config, setup, *trainer, error) &&
           engine_prepare_to_accept(arena, engine, &(*trainer)->model, error) &&
           world_settle(
               runtime->world,
               parameters_load(&(*trainer)->parameters, STATE_WEIGHTS, engine->source, error),
               error) &&
           parameters_publish(&(*trainer)->parameters, error);
}

static bool score_rows(Engine *engine, Trainer *trainer, Range rows, Listener listener,
                       Error *error) {
    Device *device = engine->runtime->device;
    int count = range_size(rows);
    double unused;
    TRY(trainer_score_rows(trainer, rows, 0, error));
    device->copy(device, tensor_rows(engine->host_logits, 0, count),
                 tensor_rows(trainer->activations.logits, 0, count));
    device->copy(device, tensor_rows(engine->host_residual, 0, count),
                 tensor_rows(trainer->activations.residual, rows.begin, count));
    TRY(trainer_collect_loss(trainer, &unused, error));
    for (int i = 0; i < count; i++) {
        float logprob = trainer->logprobs[rows.begin + i];
        engine->sample_results[i] = isnan(logprob)
                                        ? (SampleResult){NOT_FINITE}
                                        : (SampleResult){trainer->targets[rows.begin + i], logprob};
    }
    return engine_accept(engine, trainer->labels + rows.begin, count, listener, error);
}

static bool score_request(Arena *scratch, Engine *engine, Trainer *trainer, int request,
                          Listener listener, Error *error) {
    TokenIds prompt = engine->workload->requests[request].prompt;
    int length = (int)prompt.count, piece = trainer->model.setup.logit_rows;
    int32_t *tokens; // with a target for the last row, which is not reported
    TRY(ALLOC(scratch, tokens, prompt.count + 1, error));
    memcpy(tokens, prompt.ids, prompt.count * sizeof *tokens);
    trainer_feed(trainer, tokens, (BatchShape){1, length}, (RowLabel){request, -1});
    TRY(trainer_forward(trainer, error));
    for (int first = 0; first < length; first += piece)
        TRY(score_rows(engine, trainer, (Range){first, MIN(first + piece, length)}, listener,
                       error));
    engine->timings.prefill_tokens += length;
    return true;
}

bool score_trainer_run(Engine *engine, Trainer *trainer, Listener listener, Error *error) {
    double start = clock_seconds();
    bool scored = true;
    for (int request = 0; scored && request < engine->workload->count; request++) {
        Arena scratch = {0};
        scored = score_request(&scratch, engine, trainer, request, listener, error);
        arena_release(&scratch);
    }
    engine->timings.prefill_seconds = clock_seconds() - start;
    return scored;
}
