#include "integration/stored_result.h"

#include "base/files.h"
#include "base/numbers.h"
#include "generate/request_json.h"
#include "model/hub.h"

#include <math.h>

// `keys` ends with NULL.
static bool require(const Value *object, const char *const *keys, Error *error) {
    for (; *keys; keys++)
        if (!value_find(object, *keys))
            return BAD_INPUT(error, "%s is missing", *keys);
    return true;
}

#define REQUIRE(object, error, ...) require(object, (const char *const[]){__VA_ARGS__, NULL}, error)

static bool read_choice(const Value *object, const char *key, const char *const *choices,
                        int *choice, Error *error) {
    const Value *value = value_find(object, key);
    return value_expect(value, key, VALUE_STRING, error) &&
           choice_parse(key, choices, value->text.data, choice, error);
}

static bool check_version(const Value *metadata, const char *key, int known, Error *error) {
    int version;
    TRY(value_to_int(value_find(metadata, key), key, 1, INT32_MAX, &version, error));
    return version == known ||
           BAD_INPUT(error, "%s is %d, and this lockstep knows %d; replay it with a%s release", key,
                     version, known, version > known ? " newer" : "n older");
}

static bool read_mode(const Value *metadata, StoredResult *result, Error *error) {
    DeterminismFlags *flags = &result->determinism;
    TRY(check_version(metadata, "format", RESULT_FORMAT, error) &&
        REQUIRE(metadata, error, "deterministic", "seed") &&
        field_bool(metadata, "deterministic", &flags->deterministic, error));
    if (!flags->deterministic)
        return BAD_INPUT(error, "the run was not --deterministic, so its bits cannot be repeated; "
                                "`lockstep score --against` measures how close they are");
    flags->seed.given = true;
    return check_version(metadata, "arithmetic_version", ARITHMETIC_VERSION, error) &&
           read_choice(metadata, "arithmetic", arithmetic_names, &flags->arithmetic, error) &&
           read_choice(metadata, "dtype", dtype_names, &result->dtype, error) &&
           seed_from_value("seed", value_find(metadata, "seed"), &flags->seed.value, error);
}

// The hub's main branch may have moved on.
static bool pin_model(Arena *arena, const Value *metadata, StoredResult *result, Error *error) {
    Text commit = {0};
    TRY(field_text(metadata, "model_commit", &commit, error));
    if (!commit.data)
        return true;
    if (!hub_is_commit(commit.data))
        return BAD_INPUT(error, "model_commit must be 40 hexadecimal digits");
    return (result->model = hub_name_at(arena, result->model, commit.data, error)) != NULL;
}

static bool read_metadata(Arena *arena, const Value *metadata, StoredResult *result,
                          Workload *workload, Error *error) {
    Text model = {0}, tokenizer = {0};
    int processed = 0;
    TRY(read_mode(metadata, result, error) &&
        REQUIRE(metadata, error, "model", "weights_digest", "config_digest", "settings_digest",
                "labels_digest", "ignore_eos", "batch_size", "input_n_tokens", "generated_n_tokens",
                "ranks_agree") &&
        field_text(metadata, "model", &model, error) &&
        field_text(metadata, "tokenizer", &tokenizer, error) &&
        field_text(metadata, "weights_digest", &result->weights_digest, error) &&
        field_text(metadata, "config_digest", &result->config_digest, error) &&
        field_text(metadata, "settings_digest", &result->settings_digest, error) &&
        field_text(metadata, "labels_digest", &result->labels_digest, error) &&
        field_bool(metadata, "ignore_eos", &workload->ignore_end_tokens, error) &&
        read_choice(metadata, "logprobs", logprob_kinds, &processed, error) &&
        (!value_find(metadata, "chat") ||
         read_choice(metadata, "chat", chat_format_names, &workload->chat, error)) &&
        field_int(metadata, "batch_size", 1, MOST_SAMPLES, &result->samples_per_prompt, error) &&
        field_real(metadata, "input_n_tokens", &result->input_tokens, error) &&
        field_real(metadata, "generated_n_tokens", &result->generated_tokens, error) &&
        field_bool(metadata, "ranks_agree", &result->ranks_agree, error));
    result->model = model.data;
    result->tokenizer = tokenizer.data;
    workload->processed_logprobs = processed;
    return pin_model(arena, metadata, result, error) &&
           token_ids_from_json(arena, value_find(metadata, "eos_token_ids"), "eos_token_ids",
                               &result->end_tokens, error);
}

static bool read_logprobs(Arena *arena, const Value *list, StoredResponse *response, Error *error) {
    TRY(value_expect(list, "logprobs", VALUE_LIST, error) &&
        ALLOC(arena, response->logprobs, list->count, error));
    response->logprob_count = list->count;
    for (size_t i = 0; i < list->count; i++) {
        double number = NAN;
        if (list->items[i].kind != VALUE_NULL &&
            !value_to_real(&list->items[i], "a log-probability", &number, error))
            return IN_CONTEXT(error, "logprobs[%zu]", i);
        response->logprobs[i] = (float)number;
    }
    return true;
}

static bool read_generated(Arena *arena, const Value *object, Request *request,
                           StoredResponse *response, Error *error) {
    return REQUIRE(object, error, "output_text", "finish_reason", "sample", "seed", "temperature",
                   "top_k", "top_p", "max_new_tokens") &&
           token_ids_from_json(arena, value_find(object, "output_ids"), "output_ids",
                               &response->output, error) &&
           field_text(object, "output_text", &response->text, error) &&
           field_text(object, "finish_reason", &response->finish_reason, error) &&
           field_int(object, "sample", 0, MOST_SAMPLES, &request->sample, error) &&
           sampling_from_json(arena, object, &request->sampling, error);
}

static bool read_response(Arena *arena, const Value *object, bool scored, Request *request,
                          StoredResponse *response, Error *error) {
    request->sampling = (Sampling){.temperature = 1, .top_p = 1};
    response->perplexity = NAN;
    return value_expect(object, "a response", VALUE_TABLE, error) &&
           REQUIRE(object, error, "response_idx", "input_text", "logits_digest",
                   "residual_digest") &&
           field_int(object, "response_idx", 0, INT32_MAX, &response->index, error) &&
           request_id_from_json(arena, object, &request->id, error) &&
           field_text(object, "input_text", &request->text, error) &&
           token_ids_from_json(arena, value_find(object, "input_ids"), "input_ids",
                               &request->prompt, error) &&
           read_logprobs(arena, value_find(object, "logprobs"), response, error) &&
           field_text(object, "logits_digest", &response->logits_digest, error) &&
           field_text(object, "residual_digest", &response->residual_digest, error) &&
           (scored ? field_real(object, "perplexity", &response->perplexity, error)
                   : read_generated(arena, object, request, response, error));
}

static bool read_responses(Arena *arena, const Value *list, StoredResult *result,
                           Workload *workload, Error *error) {
    TRY(value_expect(list, "responses", VALUE_LIST, error) &&
        ALLOC(arena, workload->requests, list->count, error) &&
        ALLOC(arena, result->responses, list->count, error));
    workload->count = (int)list->count;
    workload->score = true;
    for (int i = 0; i < workload->count; i++)
        workload->score &= !value_find(&list->items[i], "output_ids") &&
                           !value_find(&list->items[i], "output_text");
    for (int i = 0; i < workload->count; i++)
        if (!read_response(arena, &list->items[i], workload->score, &workload->requests[i],
                           &result->responses[i], error))
            return IN_CONTEXT(error, "response %d", i);
    return true;
}

static bool parse_result(Arena *arena, Text text, StoredResult *result, Workload *workload,
                         Error *error) {
    const Value *root;
    TRY(json_parse(arena, text, &root, error));
    const Value *metadata = value_find(root, "metadata");
    if (!value_expect(metadata, "metadata", VALUE_TABLE, error))
        return IN_CONTEXT(error, "not a result of `generate --out` or `score`");
    return read_metadata(arena, metadata, result, workload, error) &&
           read_responses(arena, value_find(root, "responses"), result, workload, error);
}

bool stored_result_read(Arena *arena, const char *path, StoredResult *result, Workload *workload,
                        Error *error) {
    Text text;
    TRY(file_read_text(arena, path, &text, error));
    *result = (StoredResult){digest_bytes(text.data, text.size, 0)};
    return parse_result(arena, text, result, workload, error) || IN_CONTEXT(error, "%s", path);
}
