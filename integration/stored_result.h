// A deterministic result of generate or score, read back from its JSON.
#pragma once

#include "generate/result.h"

// What a response claims. Nothing here is trusted: even its two lists may differ in length.
typedef struct {
    int index;
    TokenIds output;
    float *logprobs; // NaN for null
    size_t logprob_count;
    Text text, finish_reason, logits_digest, residual_digest;
    double perplexity; // NaN for null
} StoredResponse;

typedef struct {
    uint64_t file_digest;
    DeterminismFlags determinism;
    int dtype;             // a Format
    const char *model;     // as it was named, with its commit if it has one
    const char *tokenizer; // as it was named; NULL for the model's own
    Text weights_digest, config_digest, settings_digest, labels_digest;
    TokenIds end_tokens;
    int samples_per_prompt;
    double input_tokens, generated_tokens;
    bool ranks_agree;
    StoredResponse *responses;
} StoredResult;

// Also fills in `workload`, all but how it is batched. A result that is malformed, not
// deterministic or of another version is bad input.
bool stored_result_read(Arena *arena, const char *path, StoredResult *result, Workload *workload,
                        Error *error);
