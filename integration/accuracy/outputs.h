// All that one run of a model on a batch yields, in the order of its computation.
#pragma once

#include "generate/workload.h"
#include "integration/accuracy/rule.h"
#include "model/weight_list.h"

typedef struct {
    Workload workload; // each request's tokens after its first are the targets
    int *first_rows;   // of each request in an output, and then the count of all rows
    int rows, longest;
} Batch;

// Completes a batch whose workload is set.
bool batch_measure(Arena *arena, Batch *batch, Error *error);

static inline int batch_length(const Batch *batch, int sequence) {
    return batch->first_rows[sequence + 1] - batch->first_rows[sequence];
}

typedef struct {
    char name[112];
    TensorRole role;
    int rows, cols;
    bool is_vector;
    void *data; // NULL until something is written
} Output;

typedef struct {
    Output *list;
    int count;
    bool wide; // doubles, not floats
    Arena *arena;
} Outputs;

// Lists the outputs, without memory for them.
bool outputs_plan(Arena *arena, const ModelConfig *config, const Batch *batch, bool wide,
                  Outputs *outputs, Error *error);

size_t outputs_bytes(const Outputs *outputs);

static inline size_t output_size(const Output *output) {
    return (size_t)output->rows * (size_t)output->cols;
}

// Gives an output zeroed memory, unless it has some.
bool output_allocate(const Outputs *outputs, Output *output, Error *error);

// NULL if there is none.
PRINTF_LIKE(2) Output *outputs_find(const Outputs *outputs, const char *format, ...);

// The output that keeps what an observer is shown under this name; NULL if none does.
Output *outputs_find_observed(const Outputs *outputs, const char *name);

// Writes those that have data as safetensors.
bool outputs_save(const Outputs *outputs, const char *path, Error *error);
