// lockstep generate
#include "base/numbers.h"
#include "cli/inference.h"
#include "parallel/agreement.h"

typedef struct {
    double temperature, top_p;
    int top_k, max_new_tokens, samples;
    bool ignore_end_tokens, print_json;
    int logprobs;
    OptionList stops;
} GenerateOptions;

#define AT(field) offsetof(GenerateOptions, field)

static const Option generate_option_table[] = {
    {"max-new-tokens", OPTION_INT, AT(max_new_tokens), "N", "for each sample", 0, INT32_MAX},
    {"temperature", OPTION_REAL, AT(temperature), "T", "0 is greedy", 0, HOTTEST_TEMPERATURE},
    {"top-k", OPTION_INT, AT(top_k), "K", "keep the K likeliest tokens; 0 keeps all", -1,
     INT32_MAX},
    {"top-p", OPTION_REAL, AT(top_p), "P", "then keep the likeliest that add up to P", 0, 1},
    {"stop", OPTION_LIST, AT(stops), "TEXT",
     "repeatable; ends a response, and is left out of its text"},
    {"ignore-eos", OPTION_FLAG, AT(ignore_end_tokens), NULL, "go on past end tokens"},
    {"batch-size", OPTION_INT, AT(samples), "N", "samples of each prompt", 1, MOST_SAMPLES},
    {"logprobs", OPTION_CHOICE, AT(logprobs), NULL, "before or after temperature and filters",
     .choices = logprob_kinds},
    {"out", OPTION_FLAG, AT(print_json), NULL, "print the JSON result instead of streaming text"},
    {0},
};

// Prints responses in order: the earliest unfinished one as it grows, the others in their turn.
typedef struct {
    const Invocation *invocation;
    const Engine *engine;
    Buffer *pending;
    int current;
    bool started;   // the current response's prompt is out
    size_t printed; // its bytes, or without a tokenizer its ids
} Stream;

static void write_ids(Buffer *out, const int32_t *ids, size_t from, size_t to, bool follows) {
    for (size_t i = from; i < to; i++)
        buffer_printf(out, "%s%d", follows || i > 0 ? "," : "", ids[i]);
}

static void write_news(Stream *stream) {
    const Request *request = &stream->engine->workload->requests[stream->current];
    const Response *response = &stream->engine->responses[stream->current];
    Buffer *out = stream->pending;
    bool has_text = stream->engine->tokenizer != NULL;
    if (!stream->started) {
        buffer_printf(out, "%s", stream->current > 0 && has_text ? "\n" : "");
        if (!has_text)
            write_ids(out, request->prompt.ids, 0, request->prompt.count, false);
        else if (!stream->engine->workload->chat)
            buffer_append(out, request->text.data, request->text.size);
        stream->started = true;
    }
    Text text = transcript_text(&response->transcript);
    size_t available = has_text ? text.size : (size_t)response->count;
    if (has_text)
        buffer_append(out, text.data + stream->printed, available - stream->printed);
    else
        write_ids(out, response->ids, stream->printed, available, true);
    stream->printed = available;
}

static bool stream_advance(Stream *stream, Error *error) {
    buffer_clear(stream->pending);
    while (stream->current < stream->engine->workload->count) {
        write_news(stream);
        if (stream->engine->responses[stream->current].finish == UNFINISHED)
            break;
        buffer_printf(stream->pending, "\n");
        *stream =
            (Stream){stream->invocation, stream->engine, stream->pending, stream->current + 1};
    }
    return buffer_check(stream->pending, error) &&
           print_result(stream->invocation, buffer_text(stream->pending), error);
}

static bool stream_step(void *stream, int request, const float *logits, Error *error) {
    (void)request, (void)logits;
    return stream_advance(stream, error);
}

static bool run_streaming(Invocation *invocation, Inference *inference, Error *error) {
    Stream stream = {invocation, &inference->engine, buffer_new(invocation->arena, error)};
    TRY(stream.pending);
    if (stream_advance(&stream, error) &&
        inference_run(inference, (Listener){stream_step, &stream, .shows_tokens = true}, error))
        return true;
    // Ends the unfinished line, so that the error starts on its own.
    Error ignored;
    if (stream.started)
        print_result(invocation, text_of("\n"), &ignored);
    return false;
}

static void report_full_contexts(const Invocation *invocation, const Engine *engine) {
    int count = 0;
    for (int i = 0; i < engine->workload->count; i++)
        count += engine->responses[i].finish == FINISH_CONTEXT;
    if (count > 0)
        notice(invocation->notices,
               "%d of %d responses stopped at the model's context of %d tokens", count,
               engine->workload->count, engine->model.config.context);
}

static bool take_stops(Arena *arena, OptionList flags, Stops *stops, Error *error) {
    Text *strings;
    TRY(ALLOC(arena, strings, flags.count, error));
    for (int i = 0; i < flags.count; i++)
        strings[i] = text_of(flags.uses[i].value);
    *stops = (Stops){strings, (size_t)flags.count};
    return stops_check(*stops, error) || IN_CONTEXT(error, "--stop");
}

static bool run_generate(Invocation *invocation, Error *error) {
    Inference inference = inference_defaults();
    GenerateOptions options = {.temperature = inference.sampling.temperature,
                               .top_p = inference.sampling.top_p,
                               .max_new_tokens = inference.sampling.max_new_tokens,
                               .samples = inference.samples};
    const OptionGroup groups[] = {
        {"Model", model_option_table, &inference.model_options},
        {"Prompts", prompt_option_table, &inference.prompts},
        {"Sampling", generate_option_table, &options},
        {"Engine", engine_option_table, &inference},
        {"Ranks and arithmetic", runtime_option_table, &inference.runtime_options},
        {0}};
    TRY(parse_arguments(invocation, groups, NULL, error));
    inference.sampling = (Sampling){.temperature = (float)options.temperature + 0.0f,
                                    .top_p = (float)options.top_p + 0.0f,
                                    .top_k = MAX(options.top_k, 0),
                                    .max_new_tokens = options.max_new_tokens};
    inference.samples = options.samples;
    inference.workload.ignore_end_tokens = options.ignore_end_tokens;
    inference.workload.processed_logprobs = options.logprobs == 1;
    TRY(world_settle(invocation->world,
                     take_stops(invocation->arena, options.stops, &inference.sampling.stops, error),
                     error) &&
        agree_on(invocation->world, error, "--out", options.print_json ? "on" : "off") &&
        inference_prepare(invocation, &inference, error));
    if (options.print_json)
        TRY(inference_run(&inference, (Listener){0}, error) &&
            inference_print_json(invocation, &inference, error));
    else
        TRY(run_streaming(invocation, &inference, error));
    report_full_contexts(invocation, &inference.engine);
    return inference_print_verdict(invocation, &inference, error);
}

const Command generate_command = {
    "generate", "Generate text, and check at every step that all ranks agree", "[flags]",
    "  mpirun -n 8 generate --seed 42\n"
    "  generate --model HuggingFaceTB/SmolLM2-135M-Instruct --chat chatml --prompt 'What is a "
    "fox?'\n"
    "  generate --prompt 'Once upon a time' --stop . --temperature 0\n"
    "  mpirun -n 3 generate --model random:135M --seed 1 --deterministic --out\n",
    run_generate};
