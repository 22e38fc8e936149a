#include "generate/result.h"

#include "base/json_write.h"
#include "base/numbers.h"
#include "device/system.h"
#include "model/double_math.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

int64_t result_token_count(const Engine *engine) {
    int64_t count = 0;
    for (int i = 0; i < engine->workload->count; i++)
        count += engine->responses[i].count;
    return count;
}

double result_speed(int64_t tokens, double seconds) {
    return seconds > 0 ? (double)tokens / seconds : 0;
}

uint64_t result_settings_digest(const Engine *engine) {
    const ModelConfig *config = &engine->source->config;
    Determinism determinism = engine->runtime->determinism;
    const uint64_t fields[] = {config_digest(config),
                               engine->source->weights_digest,
                               determinism.seed,
                               determinism.exact,
                               (uint64_t)determinism.arithmetic,
                               ARITHMETIC_VERSION,
                               engine->runtime->format,
                               workload_prompts_digest(engine->workload),
                               workload_settings_digest(engine->workload, config)};
    return digest_bytes(fields, sizeof fields, 0);
}

uint64_t result_labels_digest(const Workload *workload, int samples_per_prompt) {
    uint64_t digest = (uint64_t)samples_per_prompt;
    for (int i = 0; i < workload->count; i++) {
        const Request *request = &workload->requests[i];
        digest = digest_bytes(request->id.data, request->id.size, digest);
        digest = digest_bytes(request->text.data, request->text.size, digest);
    }
    return digest;
}

double result_perplexity(const Response *response) {
    double total = 0;
    for (int i = 0; i < response->count; i++)
        total -= response->logprobs[i];
    double mean = total / MAX(response->count, 1);
    return response->count > 0 && mean < 700 ? exp_f64(mean) : NAN;
}

static void write_perplexity(const Response *response, Buffer *out) {
    buffer_printf(out, ", \"perplexity\": ");
    json_write_double(out, result_perplexity(response));
}

static void write_generated(const Request *request, const Response *response, Buffer *out) {
    Sampling sampling = request->sampling;
    buffer_printf(out, ", \"output_text\": ");
    json_write_string(out, transcript_text(&response->transcript));
    buffer_printf(out, ", \"output_ids\": ");
    json_write_ints(out, response->ids, (size_t)response->count);
    buffer_printf(out, ", \"finish_reason\": \"%s\", \"sample\": %d, \"seed\": \"%" PRIu64 "\"",
                  finish_names[response->finish], request->sample, sampling.seed);
    buffer_printf(out, ", \"temperature\": ");
    json_write_float(out, sampling.temperature);
    buffer_printf(out, ", \"top_k\": %d, \"top_p\": ", sampling.top_k);
    json_write_float(out, sampling.top_p);
    buffer_printf(out, ", \"max_new_tokens\": %d", sampling.max_new_tokens);
    for (size_t i = 0; i < sampling.stops.count; i++) {
        buffer_printf(out, i == 0 ? ", \"stop\": [" : ", ");
        json_write_string(out, sampling.stops.strings[i]);
    }
    if (sampling.stops.count > 0)
        buffer_printf(out, "]");
}

static void write_response(const Engine *engine, int index, Buffer *out) {
    const Request *request = &engine->workload->requests[index];
    const Response *response = &engine->responses[index];
    buffer_printf(out, "%s\n  {\"response_idx\": %d", index ? "," : "", index);
    if (request->id.size > 0)
        buffer_printf(out, ", \"id\": %s", request->id.data);
    buffer_printf(out, ", \"input_text\": ");
    json_write_string(out, request->text);
    buffer_printf(out, ", \"input_ids\": ");
    json_write_ints(out, request->prompt.ids, request->prompt.count);
    if (engine->workload->score)
        write_perplexity(response, out);
    else
        write_generated(request, response, out);
    buffer_printf(out, ", \"logprobs\": ");
    json_write_floats(out, response->logprobs, (size_t)response->count);
    buffer_printf(out, ", \"logits_digest\": \"" DIGEST_FORMAT "\"", response->logits_digest);
    buffer_printf(out, ", \"residual_digest\": \"" DIGEST_FORMAT "\"}", response->residual_digest);
}

static const char *json_bool(bool value) {
    return value ? "true" : "false";
}

void result_write_settings(const Engine *engine, Buffer *out) {
    const Runtime *runtime = engine->runtime;
    const ModelConfig *config = &engine->source->config;
    Determinism determinism = runtime->determinism;
    buffer_printf(out, "\n  \"format\": %d, \"version\": \"" LOCKSTEP_VERSION "\"", RESULT_FORMAT);
    buffer_printf(out, ", \"seed\": \"%" PRIu64 "\", \"deterministic\": %s, \"dtype\": \"%s\"",
                  determinism.seed, json_bool(determinism.exact), dtype_names[runtime->format]);
    if (determinism.exact)
        buffer_printf(out, ", \"arithmetic\": \"%s\", \"arithmetic_version\": %d",
                      arithmetic_names[determinism.arithmetic], ARITHMETIC_VERSION);
    else
        buffer_printf(out, ", \"arithmetic\": null, \"arithmetic_version\": null");
    buffer_printf(out, ",\n  \"model\": ");
    json_write_string(out, text_of(engine->source->name));
    if (engine->source->commit)
        buffer_printf(out, ", \"model_commit\": \"%s\"", engine->source->commit);
    buffer_printf(out, ", \"tokenizer\": ");
    if (engine->tokenizer && !engine->tokenizer_name)
        buffer_printf(out, "null");
    else
        json_write_string(out, text_of(engine->tokenizer ? engine->tokenizer_name : "none"));
    buffer_printf(out, ", \"weights_digest\": \"" DIGEST_FORMAT "\"",
                  engine->source->weights_digest);
    buffer_printf(out, ", \"config_digest\": \"" DIGEST_FORMAT "\"", config_digest(config));
    buffer_printf(out, ",\n  \"eos_token_ids\": ");
    json_write_ints(out, config->end_tokens, (size_t)config->end_token_count);
    buffer_printf(out, ", \"ignore_eos\": %s, \"logprobs\": \"%s\"",
                  json_bool(engine->workload->ignore_end_tokens),
                  logprob_kinds[engine->workload->processed_logprobs]);
    if (engine->workload->chat)
        buffer_printf(out, ", \"chat\": \"%s\"", chat_format_names[engine->workload->chat]);
    buffer_printf(out, ", \"settings_digest\": \"" DIGEST_FORMAT "\"",
                  result_settings_digest(engine));
}

static void write_measurements(const Engine *engine, int samples_per_prompt, Buffer *out) {
    Timings timings = engine->timings;
    int64_t given = 0, generated = engine->workload->score ? 0 : result_token_count(engine);
    for (int i = 0; i < engine->workload->count; i++)
        given += (int64_t)engine->workload->requests[i].prompt.count;
    double seconds = timings.prefill_seconds + timings.decode_seconds;
    char timestamp[32];
    struct tm calendar;
    strftime(timestamp, sizeof timestamp, "%Y-%m-%dT%H:%M:%SZ",
             gmtime_r(&(time_t){time(NULL)}, &calendar));
    buffer_printf(out, ",\n  \"input_n_tokens\": %" PRId64 ", \"generated_n_tokens\": %" PRId64,
                  given, generated);
    buffer_printf(out, ", \"prefill_n_tokens\": %" PRId64, timings.prefill_tokens);
    buffer_printf(out, ", \"batch_size\": %d, \"timestamp\": \"%s\"", samples_per_prompt,
                  timestamp);
    buffer_printf(out, ",\n  \"generation_time_sec\": %.6g, \"tokens_per_sec\": %.6g", seconds,
                  result_speed(given + generated, seconds));
    buffer_printf(out, ", \"graph_n_passes\": %" PRId64, timings.graph_passes);
    buffer_printf(out, ", \"check_time_sec\": %.6g", timings.check_seconds);
    buffer_printf(out, ", \"prefill_tokens_per_sec\": %.6g, \"decode_tokens_per_sec\": %.6g",
                  result_speed(timings.prefill_tokens, timings.prefill_seconds),
                  result_speed(timings.decode_tokens, timings.decode_seconds));
}

static bool write_ranks(Arena *arena, const Engine *engine, Buffer *out, Error *error) {
    World *world = engine->runtime->world;
    struct {
        size_t weights, cache, peak;
        char kernels[16];
    } mine = {engine->model.weight_bytes, engine->cache.bytes, system_peak_resident_bytes()}, *all;
    snprintf(mine.kernels, sizeof mine.kernels, "%s", engine->model.kernels.name);
    TRY(ALLOC(arena, all, world->size, error) &&
        world_gather(world, &mine, sizeof mine, all, error));
    buffer_printf(out, ",\n  \"world_size\": %d, \"ranks_agree\": true, \"transport\": \"%s\"",
                  world->size, group_transport_name(engine->runtime->everyone));
    buffer_printf(out, ", \"ranks\": [");
    for (int rank = 0; rank < world->size; rank++) {
        buffer_printf(out, "%s\n    {\"rank\": %d", rank ? "," : "", rank);
        world_write_rank(world, rank, out);
        buffer_printf(out,
                      ", \"kernels\": \"%s\", \"weight_bytes\": %zu, \"kv_cache_bytes\": %zu, "
                      "\"peak_resident_bytes\": %zu}",
                      all[rank].kernels, all[rank].weights, all[rank].cache, all[rank].peak);
    }
    buffer_printf(out, "]");
    return true;
}

bool result_write(Arena *arena, const Engine *engine, int samples_per_prompt, Buffer *out,
                  Error *error) {
    buffer_printf(out, "{\"responses\": [");
    for (int i = 0; i < engine->workload->count; i++)
        write_response(engine, i, out);
    buffer_printf(out, "],\n \"metadata\": {");
    result_write_settings(engine, out);
    buffer_printf(out, ", \"labels_digest\": \"" DIGEST_FORMAT "\"",
                  result_labels_digest(engine->workload, samples_per_prompt));
    write_measurements(engine, samples_per_prompt, out);
    TRY(write_ranks(arena, engine, out, error));
    buffer_printf(out, "}}\n");
    return buffer_check(out, error);
}
