// Generating and scoring: each call is one workload on the model's engine.
#include "api/internal.h"

#include "generate/request_json.h"

typedef struct {
    Arena arena;
    lockstep_model *model;
    Workload workload;
    lockstep_step_callback *on_step;
    void *context;
    size_t *text_sizes; // by request: what the callback has had
} Call;

static bool read_stops(Arena *arena, const char *const *given, Stops *stops, Error *error) {
    size_t count = 0;
    while (given && given[count])
        count++;
    Text *strings;
    TRY(ALLOC(arena, strings, count, error));
    for (size_t i = 0; i < count; i++)
        strings[i] = text_of(given[i]);
    *stops = (Stops){strings, count};
    return stops_check(*stops, error);
}

static bool read_sampling(Call *call, lockstep_request given, Sampling *sampling, Error *error) {
    if (!(given.temperature >= 0 && given.temperature <= (float)HOTTEST_TEMPERATURE))
        return BAD_INPUT(error, "temperature must be from 0 to %g", HOTTEST_TEMPERATURE);
    if (!(given.top_p >= 0 && given.top_p <= 1))
        return BAD_INPUT(error, "top_p must be from 0 to 1");
    if (given.top_k < 0 || given.max_new_tokens < 0 || given.sample < 0)
        return BAD_INPUT(error, "top_k, max_new_tokens and sample cannot be negative");
    *sampling = (Sampling){given.seed ? *given.seed : call->model->runtime.determinism.seed,
                           given.temperature + 0.0f, given.top_p > 0 ? given.top_p : 1, given.top_k,
                           given.max_new_tokens ? given.max_new_tokens : INT32_MAX};
    return read_stops(&call->arena, given.stop, &sampling->stops, error);
}

static bool read_request(Call *call, const lockstep_request *first, int index, Error *error) {
    Workload *workload = &call->workload;
    const void *theirs = (const char *)first + (size_t)index * first->size;
    lockstep_request given;
    TRY(api_read_struct(theirs, "lockstep_request", &given, sizeof given, error));
    if (index == 0)
        workload->ignore_end_tokens = given.ignore_eos;
    if (given.size != first->size || workload->ignore_end_tokens != (given.ignore_eos != 0))
        return BAD_INPUT(error, "size and ignore_eos must be the same in all requests of a call");
    if (!given.prompt || given.prompt_count == 0)
        return BAD_INPUT(error, "the prompt is empty");
    // It would get no step to say so.
    if (given.prompt_count == (size_t)call->model->source.config.context)
        return BAD_INPUT(error, "the prompt's %zu tokens fill the context", given.prompt_count);
    Request *request = &workload->requests[index];
    *request = (Request){{(int32_t *)given.prompt, given.prompt_count}, .sample = given.sample};
    return read_sampling(call, given, &request->sampling, error);
}

static bool read_requests(Call *call, const lockstep_request *requests, size_t count,
                          Error *error) {
    if (count == 0 || count > MOST_REQUESTS)
        return BAD_INPUT(error, "a call takes 1 to %d requests, not %zu", MOST_REQUESTS, count);
    TRY(REQUIRE(requests, error) && ALLOC(&call->arena, call->workload.requests, count, error) &&
        ALLOC(&call->arena, call->text_sizes, count, error));
    call->workload.count = (int)count;
    for (int i = 0; i < call->workload.count; i++)
        if (!read_request(call, requests, i, error))
            return IN_CONTEXT(error, "request %d", i);
    return true;
}

static bool tell_caller(Call *call, int request, const float *logits) {
    const Response *response = &call->model->engine.responses[request];
    Text text = transcript_text(&response->transcript);
    size_t old_size = call->text_sizes[request];
    call->text_sizes[request] = text.size;
    bool finished = response->finish != UNFINISHED;
    lockstep_step step = {.size = sizeof step,
                          .request = (size_t)request,
                          .token = response->ids[response->count - 1],
                          .logprob = response->logprobs[response->count - 1],
                          .logits = logits,
                          .text = text.data + old_size,
                          .text_size = text.size - old_size,
                          .finish_reason = finished ? finish_names[response->finish] : NULL,
                          .logits_digest = finished ? response->logits_digest : 0};
    job_enter_callback(call->model->job);
    bool cancels = call->on_step(call->context, &step) != 0;
    job_leave_callback(call->model->job);
    return cancels;
}

static bool pass_on_step(void *context, int request, const float *logits, Error *error) {
    Call *call = context;
    Group *everyone = call->model->runtime.everyone;
    const uint64_t *cancels;
    TRY(group_gather_words(everyone, call->on_step && tell_caller(call, request, logits), &cancels,
                           error));
    for (int rank = 0; rank < everyone->size; rank++)
        if (cancels[rank]) {
            error_set(error, STATUS_CANCELLED, "cancelled by the callback of rank %d", rank);
            error->shared = true;
            return false;
        }
    return true;
}

// Collective, also for a rank whose arguments were not `sound`.
static bool run(Call *call, bool sound, Listener listener, Error *error) {
    lockstep_model *model = call->model;
    Engine *engine = &model->engine;
    sound =
        sound && workload_check(&call->workload, &model->source.config, engine->tokenizer, error);
    return world_settle(&model->job->world, sound, error) && sound &&
           engine_start(&call->arena, engine, &call->workload, error) &&
           engine_run(engine, listener, error);
}

static lockstep_status end_call(Call *call, bool succeeded, const Error *error) {
    arena_release(&call->arena);
    return job_leave(call->model->job, succeeded, error);
}

lockstep_status lockstep_generate(lockstep_model *model, const lockstep_request *requests,
                                  size_t count, lockstep_step_callback *on_step, void *context) {
    Error error = {0};
    if (!REQUIRE(model, &error) || !job_enter(model->job, &error))
        return api_status(false, &error);
    Call call = {
        .model = model, .workload = model->settings, .on_step = on_step, .context = context};
    bool sound = read_requests(&call, requests, count, &error);
    Listener listener = {pass_on_step, &call, .reads_logits = on_step != NULL};
    return end_call(&call, run(&call, sound, listener, &error), &error);
}

lockstep_status lockstep_score(lockstep_model *model, const int32_t *ids, size_t count,
                               float *logprobs) {
    Error error = {0};
    if (!REQUIRE(model, &error) || !job_enter(model->job, &error))
        return api_status(false, &error);
    Call call = {.model = model, .workload = model->settings};
    call.workload.score = true;
    call.workload.count = 1;
    call.workload.requests =
        &(Request){{(int32_t *)ids, count}, .sampling = {.temperature = 1, .top_p = 1}};
    bool sound = REQUIRE(ids, &error) && REQUIRE(logprobs, &error) &&
                 (count > 0 || BAD_INPUT(&error, "there are no tokens to score"));
    bool scored = run(&call, sound, (Listener){0}, &error);
    if (scored)
        memcpy(logprobs, model->engine.responses->logprobs, (count - 1) * sizeof *logprobs);
    return end_call(&call, scored, &error);
}
