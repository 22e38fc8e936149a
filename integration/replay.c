#include "integration/replay.h"

#include "base/numbers.h"
#include "integration/escape.h"

#include <math.h>
#include <stdio.h>

enum { SHOWN_BEFORE = 24, SHOWN_BYTES = 72 };

static bool differs(const char *what, const char *stored, const char *here, Error *error) {
    return MISMATCH(error, "%s is %s in the result and %s here", what, stored, here);
}

static void write_excerpt(Buffer *out, Text text, size_t start) {
    size_t end = MIN(text.size, start + SHOWN_BYTES);
    buffer_printf(out, "%s\"", start > 0 ? "..." : "");
    escape_line(out, (Text){text.data + start, end - start});
    buffer_printf(out, "\"%s", end < text.size ? "..." : "");
}

// Shows long texts from just before they part.
static bool check_text(const char *what, Text stored, Text here, Error *error) {
    if (text_equal(stored, here))
        return true;
    size_t common = 0;
    while (common < MIN(stored.size, here.size) && stored.data[common] == here.data[common])
        common++;
    size_t start = common > SHOWN_BEFORE ? common - SHOWN_BEFORE : 0;
    while (start > 0 && (here.data[start] & 0xc0) == 0x80)
        start--;
    Buffer left = {0}, right = {0};
    write_excerpt(&left, stored, start);
    write_excerpt(&right, here, start);
    differs(what, buffer_text(&left).data, buffer_text(&right).data, error);
    buffer_free(&left);
    buffer_free(&right);
    return false;
}

static bool check_digest(const char *what, Text stored, uint64_t here, Error *error) {
    char digits[17];
    snprintf(digits, sizeof digits, DIGEST_FORMAT, here);
    return check_text(what, stored, text_of(digits), error);
}

// NaN stands for a number that is not there. Nine digits tell floats apart, and 17 doubles.
static bool check_number(const char *what, double stored, double here, int digits, Error *error) {
    if (isnan(stored) ? isnan(here) : stored == here && !signbit(stored) == !signbit(here))
        return true;
    char left[32] = "absent", right[32] = "absent";
    if (!isnan(stored))
        snprintf(left, sizeof left, "%.*g", digits, stored);
    if (!isnan(here))
        snprintf(right, sizeof right, "%.*g", digits, here);
    return differs(what, left, right, error);
}

static bool check_count(const char *what, double stored, int64_t here, Error *error) {
    return check_number(what, stored, (double)here, 17, error);
}

static bool check_token(const char *what, TokenIds stored, const int32_t *here, size_t count,
                        size_t index, Error *error) {
    return check_number(what, index < stored.count ? (double)stored.ids[index] : NAN,
                        index < count ? (double)here[index] : NAN, 17, error);
}

static bool check_model(const StoredResult *stored, const Engine *engine, Error *error) {
    const ModelSource *source = engine->source;
    const ModelConfig *config = &source->config;
    if (!check_digest("config_digest", stored->config_digest, config_digest(config), error) ||
        !check_digest("weights_digest", stored->weights_digest, source->weights_digest, error))
        return IN_CONTEXT(error, "%s is not the result's model", source->name);
    // Texts and end tokens would differ, through no fault of the result.
    if (!engine->tokenizer && !(stored->tokenizer && strcmp(stored->tokenizer, "none") == 0))
        return BAD_INPUT(error, "the result was made with a tokenizer; name it with --tokenizer");
    size_t count = (size_t)config->end_token_count;
    for (size_t i = 0; i < MAX(count, stored->end_tokens.count); i++)
        TRY(check_token("one of eos_token_ids", stored->end_tokens, config->end_tokens, count, i,
                        error));
    return true;
}

bool replay_check_settings(const StoredResult *stored, const Engine *engine, Error *error) {
    const Workload *workload = engine->workload;
    TRY(check_model(stored, engine, error));
    if (workload->count == 0)
        return MISMATCH(error, "the result has lost all of its responses");
    for (int i = 0; i < workload->count; i++)
        if (!check_count("response_idx", stored->responses[i].index, i, error))
            return IN_CONTEXT(error, "response %d", i);
    if (!check_digest("settings_digest", stored->settings_digest, result_settings_digest(engine),
                      error))
        return IN_CONTEXT(error, "a setting, a prompt, the list of responses or the model's "
                                 "context length was changed");
    if (!check_digest("labels_digest", stored->labels_digest,
                      result_labels_digest(workload, stored->samples_per_prompt), error))
        return IN_CONTEXT(error, "an id, an input_text or batch_size was changed");
    return stored->ranks_agree || differs("ranks_agree", "false", "true", error);
}

bool replay_expect_outputs(const StoredResult *stored, const Engine *engine, Error *error) {
    const Workload *workload = engine->workload;
    for (int i = 0; i < workload->count; i++)
        TRY(request_expect(workload, &workload->requests[i], &engine->source->config,
                           engine->tokenizer, stored->responses[i].output, error));
    return true;
}

// A result holds null for a log-probability that is not finite.
static bool check_logprob(const StoredResponse *stored, const Response *here, size_t index,
                          Error *error) {
    bool is_here = index < (size_t)here->count, is_stored = index < stored->logprob_count;
    float computed = is_here && isfinite(here->logprobs[index]) ? here->logprobs[index] : NAN;
    return check_number("the log-probability", is_stored ? stored->logprobs[index] : NAN, computed,
                        9, error) &&
           (is_here == is_stored || check_count("the length of logprobs",
                                                (double)stored->logprob_count, here->count, error));
}

static bool check_ending(const StoredResponse *stored, const Response *here, bool scored,
                         Error *error) {
    TRY(check_digest("residual_digest", stored->residual_digest, here->residual_digest, error) &&
        check_digest("logits_digest", stored->logits_digest, here->logits_digest, error));
    if (scored)
        return check_number("perplexity", stored->perplexity, result_perplexity(here), 17, error);
    return check_text("finish_reason", stored->finish_reason, text_of(finish_names[here->finish]),
                      error) &&
           check_text("output_text", stored->text, transcript_text(&here->transcript), error);
}

static bool check_response(const StoredResponse *stored, const Engine *engine, int index,
                           Error *error) {
    const Response *here = &engine->responses[index];
    bool scored = engine->workload->score;
    size_t first_step = scored ? 1 : engine->workload->requests[index].prompt.count;
    size_t count = (size_t)here->count, longest = MAX(stored->output.count, stored->logprob_count);
    for (size_t i = 0; i < MAX(count, longest); i++)
        if (!(scored || check_token("the token", stored->output, here->ids, count, i, error)) ||
            !check_logprob(stored, here, i, error))
            return IN_CONTEXT(error, "response %d, step %zu", index, first_step + i);
    return check_ending(stored, here, scored, error) || IN_CONTEXT(error, "response %d", index);
}

bool replay_check_responses(const StoredResult *stored, const Engine *engine, Error *error) {
    const Workload *workload = engine->workload;
    int64_t given = 0;
    for (int i = 0; i < workload->count; i++) {
        TRY(check_response(&stored->responses[i], engine, i, error));
        given += (int64_t)workload->requests[i].prompt.count;
    }
    return check_count("input_n_tokens", stored->input_tokens, given, error) &&
           check_count("generated_n_tokens", stored->generated_tokens,
                       workload->score ? 0 : result_token_count(engine), error);
}
