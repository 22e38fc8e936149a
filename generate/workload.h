// What the engine is asked to do, and what it answers.
#pragma once

#include "generate/transcript.h"
#include "model/config.h"
#include "tokenizer/chat.h"

typedef struct {
    uint64_t seed;
    float temperature, top_p;
    int top_k, max_new_tokens;
    Stops stops;
} Sampling;

typedef struct {
    TokenIds prompt;
    Text text;  // of the prompt
    Text id;    // the user's, as JSON; empty if none
    int sample; // which of the prompt's samples this is
    Sampling sampling;
    const char *origin; // where the user gave it, for errors; may be NULL
    // Fed to the model in place of the first draws, so that they run as prefill. Each position
    // still draws, and the response holds the draws. Set by request_expect.
    TokenIds expected;
} Request;

typedef struct {
    Request *requests;
    int count;
    bool score; // give the prompts' own log-probabilities instead of generating
    bool ignore_end_tokens;
    bool processed_logprobs;
    int chat;          // the ChatFormat of the prompts
    int max_batch;     // sequences in flight
    int prefill_chunk; // prompt tokens in a pass; 0 to suit the devices
    bool graphs;       // decode as CUDA graphs
} Workload;

enum { LARGEST_BATCH = 1 << 15, LARGEST_PREFILL_CHUNK = 1 << 20 };

// By Workload.processed_logprobs, then NULL.
extern const char *const logprob_kinds[];

typedef enum { UNFINISHED, FINISH_EOS, FINISH_LENGTH, FINISH_CONTEXT, FINISH_STOP } FinishReason;

// By FinishReason.
extern const char *const finish_names[];

// When scoring, `ids` are the prompt's after its first.
typedef struct {
    int32_t *ids;
    float *logprobs;
    int count;
    int logit_rows; // `count`, or when scoring one more
    Transcript transcript;
    FinishReason finish;
    int slot; // while it is in flight
    uint64_t logits_digest, residual_digest;
} Response;

// The most rows of logits that a request can get.
int request_logit_rows(const Workload *workload, const Request *request, int context);

// The most positions that it can feed to the model.
int request_positions(const Workload *workload, const Request *request, int context);

// The positions whose tokens are known before any draw.
int request_known_positions(const Request *request);

// Expects as much of `output` as generating it would have fed back to the model.
bool request_expect(const Workload *workload, Request *request, const ModelConfig *config,
                    const Tokenizer *tokenizer, TokenIds output, Error *error);

// Starts the text of a request's response. An answer in a chat does not continue the prompt's text.
void request_start_transcript(const Workload *workload, const Request *request,
                              const Tokenizer *tokenizer, Transcript *transcript);

// The sequence of random numbers that a request draws from.
RandomSource request_random_source(const Request *request);

// Completes the model's BOS and end tokens from the tokenizer, which may be NULL, and the chat
// format.
bool workload_adopt_tokens(const Workload *workload, const Tokenizer *tokenizer,
                           ModelConfig *config, Error *error);

// Checks every request against the model and its tokenizer.
bool workload_check(const Workload *workload, const ModelConfig *config, const Tokenizer *tokenizer,
                    Error *error);

uint64_t workload_prompts_digest(const Workload *workload);

// Covers all but the prompts that decides the responses of a given model.
uint64_t workload_settings_digest(const Workload *workload, const ModelConfig *config);

// Finds two requests that would give the same samples; both are -1 if there are none.
bool workload_find_twins(Arena *arena, const Workload *workload, int twins[2], Error *error);
