// Continuous batching: which tokens of which sequences make the next pass. Every rank runs its own
// scheduler and reaches the same decisions.
#pragma once

#include "generate/workload.h"
#include "model/forward.h"
#include "model/kv_cache.h"

// The start of a prompt that a sequence takes from an older one's cache instead of computing it.
// Whole pages are shared, and a partial one is copied.
typedef struct {
    int positions; // 0 for none
    int lender;    // a slot
    int32_t partial_page;
} Loan;

// A sequence in flight. Its index is its row of the page table.
typedef struct {
    int request; // -1 if the slot is free
    int fed;     // positions that the model has seen
    Loan loan;   // the sequence waits while `fed` is short of it
} Slot;

typedef struct {
    const Workload *workload;
    Response *responses;
    KvCache *cache;
    int context, prefill_chunk;
    bool shares_prompts;

    Slot *slots;
    int slot_count;
    int *active, active_count;     // slots, oldest first
    int *finished, finished_count; // during admission: free slots that can still lend
    int next_request;

    // The current pass, in host memory.
    Row *rows;
    int32_t *outputs;
    RowLabel *labels, *output_labels;
    int prompt_rows;
    Row *device_rows;
    int32_t *device_outputs;
} Scheduler;

// Allocates a scheduler whose cache and sizes are set. A pass has at most `most_rows`.
bool scheduler_allocate(Arena *arena, Scheduler *scheduler, int most_rows, Error *error);

// Takes up a workload, and drops what is left of the last.
void scheduler_start(Scheduler *scheduler, const Workload *workload, Response *responses);

// Drops finished sequences, admits waiting ones, and sends the next pass to the device, which must
// be idle. A pass without rows means that all is done.
Pass scheduler_next_pass(Scheduler *scheduler);
