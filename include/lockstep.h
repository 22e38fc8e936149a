/* lockstep as a library: tensor-parallel generation and scoring that every rank checks.
 *
 * No function prints or exits. One that can fail returns a status, and lockstep_last_error says
 * why. A function marked "collective" must be called by every rank of the job, in one order; it
 * checks that they ask for the same. A job and its models belong to one thread at a time.
 *
 * A struct that starts with `size` can grow at its end in later releases. Set `size` to its sizeof
 * and leave the rest zero for the defaults:  lockstep_request request = {.size = sizeof request};
 */
#ifndef LOCKSTEP_H
#define LOCKSTEP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The first four are the program's exit codes. Treat an unknown one as LOCKSTEP_BROKEN. */
typedef enum lockstep_status {
    LOCKSTEP_OK = 0,
    LOCKSTEP_MISMATCH = 1,  /* the ranks disagree */
    LOCKSTEP_BAD_INPUT = 2, /* an argument or a file is wrong */
    LOCKSTEP_BROKEN = 3,    /* time-out, non-finite values, memory, device or disk */
    LOCKSTEP_CANCELLED = 4  /* a callback asked for it */
} lockstep_status;

/* Such as "0.1.0". */
const char *lockstep_version(void);

/* Why this thread's last failed call failed. It lasts until the next failure. */
const char *lockstep_last_error(void);

/* Frees what the tokenizing functions return. */
void lockstep_free(void *memory);

/* Jobs */

typedef struct lockstep_job lockstep_job;

typedef struct lockstep_job_options {
    size_t size;
    /* The address of an MPI_Comm, which is duplicated; NULL for this process alone, without MPI. */
    const void *communicator;
    double timeout_seconds; /* the longest wait for a rank that makes no progress; default 100 */
    void (*on_notice)(void *context, const char *message); /* remarks, and a download's progress */
    void *context;
} lockstep_job_options;

/* Collective. `options` may be NULL, as everywhere. */
lockstep_status lockstep_job_open(const lockstep_job_options *options, lockstep_job **job);

/* Nonzero once a failure has left the ranks out of step, as a time-out does. Every further
 * collective call then fails and closing frees nothing: end the job with MPI_Abort. */
int lockstep_job_is_lost(const lockstep_job *job);

/* Call it before MPI_Finalize. The job lasts until its models are closed too. NULL is ignored. */
void lockstep_job_close(lockstep_job *job);

typedef struct lockstep_determinism {
    size_t size;
    const uint64_t *seed;   /* NULL: rank 0 draws one for all */
    const char *arithmetic; /* NULL: fast mode. "ieee" or "sm90": the same bits on any layout */
} lockstep_determinism;

/* Collective. Holds for the models that are opened afterwards. *seed, unless NULL, gets the seed.
 * A job that never calls it has a drawn seed and fast mode. */
lockstep_status lockstep_set_determinism(lockstep_job *job, const lockstep_determinism *options,
                                         uint64_t *seed);

/* Models */

typedef struct lockstep_model lockstep_model;

/* A model's flag: record no CUDA graphs. While one is being recorded, a cudaDeviceSynchronize in
 * another thread of the program fails. */
enum { LOCKSTEP_NO_GRAPHS = 1 };

/* Each takes the values of the flag with its name. */
typedef struct lockstep_model_options {
    size_t size;
    const char *tokenizer, *chat, *dtype, *device, *isa, *transport;
    int32_t threads;
    int32_t max_batch; /* default 8 */
    int32_t prefill_chunk;
    int32_t context; /* the most tokens in a sequence; by default the model's own limit */
    uint64_t flags;
} lockstep_model_options;

/* Collective. Loads this rank's shard of `name`, which is what --model takes. */
lockstep_status lockstep_model_open(lockstep_job *job, const char *name,
                                    const lockstep_model_options *options, lockstep_model **model);

/* Collective. NULL is ignored. */
void lockstep_model_close(lockstep_model *model);

int32_t lockstep_model_vocabulary(const lockstep_model *model);
int32_t lockstep_model_context(const lockstep_model *model);

/* Text. These are local, and any number of threads may call them at once. */

enum { LOCKSTEP_NO_SPECIAL = 1 }; /* a flag: add no BOS */

/* Encodes `size` bytes of UTF-8. Special tokens written in them become their ids. */
lockstep_status lockstep_tokenize(const lockstep_model *model, const char *text, size_t size,
                                  uint32_t flags, int32_t **ids, size_t *count);

typedef struct lockstep_message {
    const char *role; /* "system", "user" or "assistant" */
    const char *content;
} lockstep_message;

/* Encodes a conversation in the model's `chat` format, and opens the assistant's turn. */
lockstep_status lockstep_tokenize_chat(const lockstep_model *model,
                                       const lockstep_message *messages, size_t message_count,
                                       uint32_t flags, int32_t **ids, size_t *count);

/* A NUL follows the text. `size` may be NULL. */
lockstep_status lockstep_detokenize(const lockstep_model *model, const int32_t *ids, size_t count,
                                    char **text, size_t *size);

/* Generating and scoring */

typedef struct lockstep_request {
    size_t size;
    const int32_t *prompt;
    size_t prompt_count;
    const uint64_t *seed;    /* NULL: the model's */
    const char *const *stop; /* stop strings, then NULL */
    int32_t max_new_tokens;  /* 0: until the context is full */
    int32_t sample;          /* requests that differ only in this number give different samples */
    float temperature;       /* 0: greedy */
    float top_p;             /* 0: off */
    int32_t top_k;           /* 0: off */
    int32_t ignore_eos;      /* the same in all requests of a call */
} lockstep_request;

/* One new token, which all ranks have agreed on. It lasts until the callback returns. */
typedef struct lockstep_step {
    size_t size;
    size_t request; /* its index */
    int32_t token;
    float logprob;
    const float *logits; /* one for each token of the vocabulary */
    const char *text;    /* whole characters that the response has gained; no NUL follows them */
    size_t text_size;
    const char *finish_reason; /* NULL until the last step: "eos", "stop", "length" or "context" */
    uint64_t logits_digest;    /* at the last step, as in a result of `generate --out` */
} lockstep_step;

/* Nonzero, on any rank, ends the call on all with LOCKSTEP_CANCELLED. */
typedef int lockstep_step_callback(void *context, const lockstep_step *step);

/* Collective. Runs the requests as one batch. A rank may pass NULL for `on_step`. */
lockstep_status lockstep_generate(lockstep_model *model, const lockstep_request *requests,
                                  size_t count, lockstep_step_callback *on_step, void *context);

/* Collective. Writes the log-probability of each token after the first: count - 1 of them. */
lockstep_status lockstep_score(lockstep_model *model, const int32_t *ids, size_t count,
                               float *logprobs);

#ifdef __cplusplus
}
#endif

#endif
