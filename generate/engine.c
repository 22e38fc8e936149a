// The decode loop.
#include "generate/engine.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "model/probe.h"

// One row of logits and what it belongs to.
typedef struct {
    RowLabel label;
    const Request *request;
    Response *response;
    SlotState *state;
} Output;

static Output output_for(const Engine *engine, RowLabel label) {
    Response *response = &engine->responses[label.sequence];
    return (Output){label, &engine->workload->requests[label.sequence], response,
                    &engine->slot_states[response->slot]};
}

static bool makes_text(const Engine *engine) {
    return engine->tokenizer && !engine->workload->score;
}

static void start_sequence(const Engine *engine, Output output) {
    output.state->source = request_random_source(output.request);
    if (makes_text(engine))
        request_start_transcript(engine->workload, output.request, engine->tokenizer,
                                 &output.response->transcript);
}

// Scoring ends with a row of logits that has no token to score.
static bool has_token(const Engine *engine, Output output) {
    return !engine->workload->score || (size_t)output.label.step < output.request->prompt.count;
}

static SampleRequest sample_request(const Engine *engine, Output output) {
    Sampling sampling = output.request->sampling;
    SampleRequest request = {.source = output.state->source,
                             .position = output.label.step,
                             .given_token = CHOOSE_TOKEN,
                             .temperature = sampling.temperature,
                             .top_k = sampling.top_k,
                             .top_p = sampling.top_p,
                             .processed = engine->workload->processed_logprobs};
    if (engine->workload->score)
        request.given_token =
            has_token(engine, output) ? output.request->prompt.ids[request.position] : 0;
    if (fault_fires(&engine->runtime->fault, FAULT_SEED, output.label.sequence, output.label.step))
        request.source.seed++;
    return request;
}

static void send_sample_requests(const Engine *engine, const Pass *pass, Range outputs) {
    for (int i = 0; i < range_size(outputs); i++) {
        Output output = output_for(engine, pass->output_labels[outputs.begin + i]);
        if (output.response->logit_rows == 0)
            start_sequence(engine, output);
        engine->sample_requests[i] = sample_request(engine, output);
    }
    device_copy_bytes(engine->runtime->device, engine->device_sample_requests,
                      engine->sample_requests, range_size(outputs) * sizeof(SampleRequest));
}

static bool issue_sampling(Engine *engine, const Pass *pass, Range outputs, Error *error) {
    Runtime *runtime = engine->runtime;
    const Kernels *k = &engine->model.kernels;
    int count = range_size(outputs);
    Tensor logits = tensor_rows(engine->activations.logits, 0, count);
    Tensor residual = tensor_rows(engine->activations.residual, outputs.begin, count);
    const RowLabel *labels = pass->output_labels + outputs.begin;
    TRY(forward_logits(&engine->model, pass, &engine->activations, outputs, error) &&
        probe_touch(runtime, &(Observation){"residual", residual, labels}, false, error) &&
        probe_touch(runtime, &(Observation){"logits", logits, labels}, true, error));
    k->sample(k, engine->device_sample_results, logits, engine->device_sample_requests);
    return true;
}

// The expected tokens are on their way through the model, whatever is drawn before them.
static bool awaits_expected(Output output) {
    return (size_t)output.response->count <= output.request->expected.count;
}

static FinishReason finish_reason(const Engine *engine, Output output, int32_t token) {
    const Workload *workload = engine->workload;
    const ModelConfig *config = &engine->model.config;
    if (awaits_expected(output) && !workload->score)
        return UNFINISHED;
    if (!workload->score && !workload->ignore_end_tokens && config_is_end_token(config, token))
        return FINISH_EOS;
    if (output.response->logit_rows < request_logit_rows(workload, output.request, config->context))
        return UNFINISHED;
    bool got_all =
        workload->score || output.response->count == output.request->sampling.max_new_tokens;
    return got_all ? FINISH_LENGTH : FINISH_CONTEXT;
}

static void extend_text(Output output, int32_t token) {
    Response *response = output.response;
    bool stopped = response->finish != FINISH_EOS && transcript_push(&response->transcript, token);
    if (!stopped && response->finish != UNFINISHED)
        stopped = transcript_finish(&response->transcript);
    if (stopped && !awaits_expected(output))
        response->finish = FINISH_STOP;
}

static void extend_response(const Engine *engine, Output output, SampleResult result) {
    Response *response = output.response;
    response->logit_rows++;
    if (has_token(engine, output)) {
        response->ids[response->count] = result.token;
        response->logprobs[response->count++] = result.logprob;
    }
    response->finish = finish_reason(engine, output, result.token);
    if (makes_text(engine))
        extend_text(output, result.token);
}

static StepRecord record_output(const Engine *engine, Output output, int row) {
    Trace *trace = engine->runtime->trace;
    RowLabel label = output.label;
    StepRecord record = {label, digest_row(engine->host_residual, row),
                         .result = engine->sample_results[row]};
    bool finite = record.result.token != NOT_FINITE;
    if (steps_are_compared(engine->runtime))
        record.logits_digest = finite ? digest_bytes(tensor_at(engine->host_logits, row, 0),
                                                     tensor_row_bytes(engine->host_logits), 0)
                                      : digest_row(engine->host_logits, row);
    trace_digest(trace, (RecordKey){label.sequence, label.step, "residual"},
                 record.residual_digest);
    trace_digest(trace, (RecordKey){label.sequence, label.step, "logits"}, record.logits_digest);
    if (!finite)
        return record;
    size_t old_size = output.response->transcript.decoded->size;
    extend_response(engine, output, record.result);
    record.finish = output.response->finish;
    Text text = buffer_text(output.response->transcript.decoded);
    if (has_token(engine, output))
        trace_token(trace, (RecordKey){label.sequence, label.step, "token"}, record.result.token,
                    (Text){text.data + old_size, text.size - old_size});
    return record;
}

static void copy_out_logits(Engine *engine, int count, Listener listener) {
    Device *device = engine->runtime->device;
    bool parks = engine->parked.twin && !listener.reads_logits;
    Tensor to = parks ? engine->parked.logits : engine->host_logits;
    engine->parked.rows = parks ? count : 0;
    if (to.data != engine->activations.logits.data)
        device->copy(device, tensor_rows(to, 0, count),
                     tensor_rows(engine->activations.logits, 0, count));
}

static bool fetch_parked_logits(Engine *engine, Error *error) {
    ParkedLogits *parked = &engine->parked;
    if (parked->rows == 0)
        return true;
    parked->twin->copy(parked->twin, tensor_rows(engine->host_logits, 0, parked->rows),
                       tensor_rows(parked->logits, 0, parked->rows));
    parked->rows = 0;
    return device_finish(parked->twin, engine->runtime->world->timeout_seconds, error);
}

// Adds the accepted rows to the digests of the responses that have finished, or of the others.
static bool extend_digests(Engine *engine, bool finished, Error *error) {
    double start = clock_seconds();
    for (int row = 0; row < engine->undigested_rows; row++) {
        Output output = output_for(engine, engine->records[row].label);
        if ((output.response->finish != UNFINISHED) != finished)
            continue;
        TRY(fetch_parked_logits(engine, error));
        digest_stream_add(output.state->logits, tensor_at(engine->host_logits, row, 0),
                          tensor_row_bytes(engine->host_logits));
        digest_stream_add(output.state->residuals, tensor_at(engine->host_residual, row, 0),
                          tensor_row_bytes(engine->host_residual));
        if (engine->records[row].finish == UNFINISHED)
            continue;
        output.response->logits_digest = digest_stream_take(output.state->logits);
        output.response->residual_digest = digest_stream_take(output.state->residuals);
    }
    engine->timings.check_seconds += clock_seconds() - start;
    return true;
}

// This can wait until the device is busy again, but not until the rows are overwritten.
static bool digest_unfinished(Engine *engine, Error *error) {
    TRY(extend_digests(engine, false, error));
    engine->undigested_rows = 0;
    return true;
}

static bool accept_rows(Engine *engine, const RowLabel *labels, int count, Listener listener,
                        Error *error) {
    double start = clock_seconds();
    for (int row = 0; row < count; row++)
        engine->records[row] = record_output(engine, output_for(engine, labels[row]), row);
    TRY(check_step(engine->runtime, engine->records, count, error));
    engine->timings.check_seconds += clock_seconds() - start;
    engine->undigested_rows = count;
    TRY(extend_digests(engine, true, error));
    for (int row = 0; row < count; row++) {
        int request = engine->records[row].label.sequence;
        TRY(buffer_check(engine->responses[request].transcript.decoded, error));
        const float *logits = listener.reads_logits ? tensor_at(engine->host_logits, row, 0) : NULL;
        TRY(!listener.on_step || listener.on_step(listener.context, request, logits, error));
    }
    return true;
}

bool engine_accept(Engine *engine, const RowLabel *labels, int count, Listener listener,
                   Error *error) {
    return accept_rows(engine, labels, count, listener, error) && digest_unfinished(engine, error);
}

// Brings the sampled outputs to the host, and accepts them.
static bool collect(Engine *engine, const Pass *pass, Range outputs, Listener listener,
                    Error *error) {
    Device *device = engine->runtime->device;
    int count = range_size(outputs);
    TRY(digest_unfinished(engine, error));
    device_copy_bytes(device, engine->sample_results, engine->device_sample_results,
                      count * sizeof(SampleResult));
    device->copy(device, tensor_rows(engine->host_residual, 0, count),
                 tensor_rows(engine->activations.residual, outputs.begin, count));
    copy_out_logits(engine, count, listener);
    return group_finish(engine->runtime->everyone, error) &&
           accept_rows(engine, pass->output_labels + outputs.begin, count, listener, error);
}

typedef struct {
    Engine *engine;
    Pass pass;
} Decoding;

static bool issue_decoding(void *context, Error *error) {
    Decoding *decoding = context;
    Engine *engine = decoding->engine;
    return forward(&engine->model, &decoding->pass, &engine->activations, error) &&
           issue_sampling(engine, &decoding->pass, (Range){0, decoding->pass.count}, error);
}

static bool decode_as_graph(Engine *engine, Pass pass, Listener listener, Error *error) {
    // So that one graph serves a whole block of keys.
    pass.longest = MIN(ROUND_UP(pass.longest, KEY_BLOCK), engine->model.setup.context);
    send_sample_requests(engine, &pass, (Range){0, pass.count});
    TRY(pass_graph_issue(engine->graph, (PassShape){pass.count, pass.longest},
                         (DeviceWork){issue_decoding, &(Decoding){engine, pass}}, error));
    engine->timings.graph_passes += engine->graph->recorded != NULL;
    return collect(engine, &pass, (Range){0, pass.count}, listener, error);
}

static bool run_pass(Engine *engine, const Pass *pass, Listener listener, Error *error) {
    Runtime *runtime = engine->runtime;
    int piece = engine->model.setup.logit_rows;
    if (engine->graph && pass->decodes && pass->count <= piece)
        return decode_as_graph(engine, *pass, listener, error);
    for (int row = 0; row < pass->count; row++)
        TRY(fault_interrupt(&runtime->fault, runtime->world, pass->labels[row].sequence,
                            pass->labels[row].step, error));
    // A copy between two kernels would keep them from overlapping.
    send_sample_requests(engine, pass, (Range){0, MIN(piece, pass->output_count)});
    TRY(forward(&engine->model, pass, &engine->activations, error));
    for (int first = 0; first < pass->output_count; first += piece) {
        Range outputs = {first, MIN(first + piece, pass->output_count)};
        if (first > 0)
            send_sample_requests(engine, pass, outputs);
        if (engine->host_logits.data == engine->activations.logits.data)
            TRY(digest_unfinished(engine, error));
        TRY(issue_sampling(engine, pass, outputs, error) &&
            collect(engine, pass, outputs, listener, error));
    }
    return pass->output_count > 0 || group_finish(runtime->everyone, error);
}

static void report_progress(const Engine *engine) {
    int finished = 0;
    for (int i = 0; i < engine->workload->count; i++)
        finished += engine->responses[i].finish != UNFINISHED;
    notice(engine->runtime->notices,
           "%" PRId64 " prompt tokens and %" PRId64 " more computed; %d of %d responses finished",
           engine->timings.prefill_tokens, engine->timings.decode_tokens, finished,
           engine->workload->count);
}

bool engine_run(Engine *engine, Listener listener, Error *error) {
    Timings *timings = &engine->timings;
    Pace pace = pace_start(engine->runtime->world->timeout_seconds);
    for (;;) {
        double start = clock_seconds();
        Pass pass = scheduler_next_pass(&engine->scheduler);
        if (pass.count == 0)
            return true;
        pass.observer = engine->observer;
        TRY(run_pass(engine, &pass, listener, error));
        timings->passes++;
        if (engine->scheduler.prompt_rows > 0) {
            timings->prefill_seconds += clock_seconds() - start;
            timings->prefill_tokens += engine->scheduler.prompt_rows;
        } else {
            timings->decode_seconds += clock_seconds() - start;
            timings->decode_tokens += pass.count;
        }
        if ((!listener.shows_tokens || pass.output_count == 0) && pace_is_due(&pace))
            report_progress(engine);
    }
}
