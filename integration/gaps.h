// How far another engine's log-probabilities are from those that we score for the same tokens.
#pragma once

#include "generate/result.h"
#include "integration/foreign_logprobs.h"

typedef struct {
    int response, step;
    int32_t token;
    float theirs, ours;
    double size; // 0 if there is no gap
} Gap;

typedef struct {
    int64_t tokens, differing;
    Gap first, largest;
    double size_sum, kl_sum;
} Gaps;

// Appends the JSON report on an engine that has scored the entries, and gives the overall figures.
Gaps gaps_write_report(const ForeignLogprobs *foreign, const Engine *engine, Buffer *out);

// A few lines for people, without a last line feed.
void gaps_write_summary(const Gaps *gaps, Buffer *out);
