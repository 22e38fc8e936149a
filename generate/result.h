// The JSON result of generate and score. docs/formats.md describes it.
#pragma once

#include "generate/engine.h"

enum { RESULT_FORMAT = 1 };

// Collective, since it reports on every rank. `samples_per_prompt` is --batch-size.
bool result_write(Arena *arena, const Engine *engine, int samples_per_prompt, Buffer *out,
                  Error *error);

// The members of `metadata` that name the model and the settings, without braces.
void result_write_settings(const Engine *engine, Buffer *out);

// Covers the model, the arithmetic, the prompts and every setting that decides the responses.
uint64_t result_settings_digest(const Engine *engine);

// Covers what the result says of its requests but that decides nothing: ids, texts and batch size.
uint64_t result_labels_digest(const Workload *workload, int samples_per_prompt);

// NaN if there is none or it overflows.
double result_perplexity(const Response *response);

// The tokens that were generated or scored.
int64_t result_token_count(const Engine *engine);

// Tokens a second; 0 if there were none.
double result_speed(int64_t tokens, double seconds);
