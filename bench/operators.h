// The operations that `lockstep bench` times, written over the kernel table and a group.
#pragma once

#include "kernels/kernels.h"
#include "parallel/group.h"

enum { MOST_AXES = 6, MOST_OUTPUTS = 4, MOST_COPIES = 64 };

typedef struct {
    int size[MOST_AXES]; // those after the operator's last axis are 0
} BenchShape;

// One provider's tensors for one input. Every provider gets the same random numbers.
typedef struct {
    Arena *arena;
    Device *device;
    BenchShape shape;
    bool forward, backward;
    // The provider.
    Isa isa;
    bool exact;
    KernelLimits limits; // its format, rule and float8_cores; `prepare` sets the rest
    Group *group;

    // Set by `prepare`.
    Kernels k;
    void *state;
    uint64_t streams;    // of random numbers used so far
    double flops, bytes; // of one run; 0 where they say nothing
    Tensor outputs[MOST_OUTPUTS];
    int output_count;
} Work;

typedef struct {
    const char *name, *axes;
    int axis_count;
    const BenchShape *shapes[2]; // for each DeviceKind; they end with zeros
    bool has_backward, has_products;
    bool collective; // its providers are transports
    bool discrete;   // only equal outputs are accurate
    bool (*prepare)(Work *work, Error *error);
    bool (*run)(Work *work, Error *error); // issues the work, and may not wait for it
} Operator;

// In the order of `operators`, then NULL.
extern const char *const operator_names[];
extern const Operator *const operators[];

// What the operators' files share.

extern const Operator matmul_operator, attention_operator;

bool work_open_kernels(Work *work, Error *error);

// Zeros, or normal variates. These fail rather than take more memory than is free.
bool work_bytes(Work *work, size_t bytes, void **memory, Error *error);
bool work_tensor(Work *work, Format format, int rows, int cols, Tensor *tensor, Error *error);
bool work_random(Work *work, Format format, int rows, int cols, Tensor *tensor, Error *error);

// A tensor that is compared with the baseline's if it is `wanted`.
bool work_output(Work *work, bool wanted, Format format, int rows, int cols, Tensor *tensor,
                 Error *error);

bool work_upload(Work *work, const void *host, size_t bytes, void **memory, Error *error);

// Copies of some memory that are used in turn, so that a run does not find it in a cache.
typedef struct {
    char *data;
    size_t stride;
    int count, next;
} Copies;

// The caller fills the first copy, at `data`, and then spreads it.
bool copies_create(Work *work, size_t bytes, Copies *copies, Error *error);
void copies_spread(Work *work, const Copies *copies);
void *copies_take(Copies *copies);
