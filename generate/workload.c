#include "generate/workload.h"

#include "base/digest.h"
#include "base/numbers.h"

#include <stdlib.h>

const char *const logprob_kinds[] = {"raw", "processed", NULL};

const char *const finish_names[] = {[UNFINISHED] = "unfinished",
                                    [FINISH_EOS] = "eos",
                                    [FINISH_LENGTH] = "length",
                                    [FINISH_CONTEXT] = "context",
                                    [FINISH_STOP] = "stop"};

int request_logit_rows(const Workload *workload, const Request *request, int context) {
    int length = (int)request->prompt.count;
    return workload->score ? length : MIN(request->sampling.max_new_tokens, context - length);
}

int request_positions(const Workload *workload, const Request *request, int context) {
    int rows = request_logit_rows(workload, request, context);
    return workload->score || rows == 0 ? rows : (int)request->prompt.count + rows - 1;
}

int request_known_positions(const Request *request) {
    return (int)(request->prompt.count + request->expected.count);
}

void request_start_transcript(const Workload *workload, const Request *request,
                              const Tokenizer *tokenizer, Transcript *transcript) {
    transcript_start(transcript, tokenizer, workload->chat ? (TokenIds){0} : request->prompt,
                     request->sampling.stops);
}

static bool expect_none_past_a_stop(const Workload *workload, Request *request,
                                    const Tokenizer *tokenizer, Error *error) {
    Transcript transcript = {&(Buffer){0}};
    request_start_transcript(workload, request, tokenizer, &transcript);
    for (size_t i = 0; i < request->expected.count; i++)
        if (transcript_push(&transcript, request->expected.ids[i]))
            request->expected.count = i;
    bool decoded = buffer_check(transcript.decoded, error);
    buffer_free(transcript.decoded);
    return decoded;
}

bool request_expect(const Workload *workload, Request *request, const ModelConfig *config,
                    const Tokenizer *tokenizer, TokenIds output, Error *error) {
    int rows = request_logit_rows(workload, request, config->context);
    size_t draws = MIN(output.count, (size_t)MAX(rows, 0)), fed = 0;
    while (fed + 1 < draws && output.ids[fed] < config->shape.vocabulary &&
           (workload->ignore_end_tokens || !config_is_end_token(config, output.ids[fed])))
        fed++;
    request->expected = (TokenIds){output.ids, fed};
    return request->sampling.stops.count == 0 ||
           expect_none_past_a_stop(workload, request, tokenizer, error);
}

RandomSource request_random_source(const Request *request) {
    return (RandomSource){request->sampling.seed,
                          digest_bytes(request->prompt.ids, request->prompt.count * sizeof(int32_t),
                                       (uint64_t)request->sample)};
}

static bool check_prompt(TokenIds prompt, const ModelConfig *config, Error *error) {
    if (prompt.count == 0)
        return BAD_INPUT(error,
                         "the prompt is empty, and the model has no BOS token to start from");
    if (prompt.count > (size_t)config->context)
        return BAD_INPUT(error, "the prompt has %zu tokens, and the model's context holds %d",
                         prompt.count, config->context);
    for (size_t i = 0; i < prompt.count; i++)
        if (prompt.ids[i] < 0 || prompt.ids[i] >= config->shape.vocabulary)
            return BAD_INPUT(error, "the token id %d is outside the model's vocabulary of %d",
                             prompt.ids[i], config->shape.vocabulary);
    return true;
}

static bool add_end_token(ModelConfig *config, int32_t token, Error *error) {
    if (config_is_end_token(config, token))
        return true;
    if (config->end_token_count == MOST_END_TOKENS)
        return BAD_INPUT(error, "there are more than %d end tokens", MOST_END_TOKENS);
    config->end_tokens[config->end_token_count++] = token;
    return true;
}

bool workload_adopt_tokens(const Workload *workload, const Tokenizer *tokenizer,
                           ModelConfig *config, Error *error) {
    if (tokenizer) {
        config_adopt_tokens(config, tokenizer_bos(tokenizer), -1);
        TokenIds ends = config->end_token_count ? (TokenIds){0} : tokenizer_end_tokens(tokenizer);
        for (size_t i = 0; i < ends.count; i++)
            TRY(add_end_token(config, ends.ids[i], error));
    }
    int32_t end_of_turn;
    return !workload->chat || (chat_end_token(tokenizer, workload->chat, &end_of_turn, error) &&
                               add_end_token(config, end_of_turn, error));
}

bool workload_check(const Workload *workload, const ModelConfig *config, const Tokenizer *tokenizer,
                    Error *error) {
    for (int i = 0; i < workload->count; i++) {
        const Request *request = &workload->requests[i];
        bool can_stop = tokenizer || workload->score || request->sampling.stops.count == 0 ||
                        BAD_INPUT(error, "stop strings need a tokenizer, and this model has none");
        if (!can_stop || !check_prompt(request->prompt, config, error))
            return request->origin ? IN_CONTEXT(error, "%s", request->origin)
                                   : IN_CONTEXT(error, "request %d", i);
    }
    return true;
}

uint64_t workload_prompts_digest(const Workload *workload) {
    uint64_t digest = 0;
    for (int i = 0; i < workload->count; i++) {
        uint64_t stream = request_random_source(&workload->requests[i]).stream;
        digest = digest_bytes(&stream, sizeof stream, digest);
    }
    return digest;
}

static uint64_t sampling_digest(Sampling sampling, uint64_t so_far) {
    const uint64_t fields[] = {sampling.seed, bits_of(sampling.temperature),
                               bits_of(sampling.top_p), (uint64_t)sampling.top_k,
                               (uint64_t)sampling.max_new_tokens};
    uint64_t digest = digest_bytes(fields, sizeof fields, so_far);
    for (size_t i = 0; i < sampling.stops.count; i++)
        digest =
            digest_bytes(sampling.stops.strings[i].data, sampling.stops.strings[i].size, digest);
    return digest;
}

uint64_t workload_settings_digest(const Workload *workload, const ModelConfig *config) {
    const int32_t fields[] = {workload->score, workload->ignore_end_tokens,
                              workload->processed_logprobs, config->context};
    uint64_t digest = digest_bytes(config->end_tokens, config->end_token_count * sizeof(int),
                                   digest_bytes(fields, sizeof fields, 0));
    if (workload->chat) {
        Text name = text_of(chat_format_names[workload->chat]);
        digest = digest_bytes(name.data, name.size, digest);
    }
    for (int i = 0; i < workload->count && !workload->score; i++)
        digest = sampling_digest(workload->requests[i].sampling, digest);
    return digest;
}

typedef struct {
    uint64_t digest;
    int request;
} Fingerprint;

static int by_digest(const void *left, const void *right) {
    const Fingerprint *a = left, *b = right;
    return a->digest != b->digest ? (a->digest < b->digest ? -1 : 1) : a->request - b->request;
}

bool workload_find_twins(Arena *arena, const Workload *workload, int twins[2], Error *error) {
    Fingerprint *prints;
    twins[0] = twins[1] = -1;
    TRY(ALLOC(arena, prints, workload->count, error));
    for (int i = 0; i < workload->count; i++) {
        const Request *request = &workload->requests[i];
        prints[i] = (Fingerprint){
            sampling_digest(request->sampling, request_random_source(request).stream), i};
    }
    qsort(prints, (size_t)workload->count, sizeof *prints, by_digest);
    for (int i = 1; i < workload->count; i++)
        if (prints[i].digest == prints[i - 1].digest &&
            (twins[1] < 0 || prints[i].request < twins[1])) {
            twins[0] = prints[i - 1].request;
            twins[1] = prints[i].request;
        }
    return true;
}
