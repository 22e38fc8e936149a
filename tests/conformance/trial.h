// A scenario makes its inputs and calls the table. `conform` plays it on the reference and on the
// back end under test with the same random numbers, then compares all the memory that it was given.
// C leaves the order of arguments open, so at most one of a call's may roll dice or make a buffer.
#pragma once

#include "base/numbers.h"
#include "kernels/kernels.h"
#include "tests/conformance/digests.h"
#include "tests/conformance/rules.h"
#include "tests/conformance/values.h"

enum { MOST_DEVICES = 4, MOST_BUFFERS = 32 };

// How the current test has gone so far. After a failure, its other cases are passed over.
typedef struct {
    Digests digests;
    bool failed;
    Error error;
} Outcome;

// What is under test. Every test gets it as its state.
typedef struct {
    Isa isa;
    bool exact;
    Rule rule;
    bool large;                    // whether the current case is
    bool small_only;               // leave out the large cases
    Device *reference;             // NULL to play the back end alone, once, for its digests
    Device *devices[MOST_DEVICES]; // one for each thread count, or one GPU
    int device_count;
    Outcome *outcome;
} Backend;

// An allocation with poison around and between the rows of its tensor.
typedef struct {
    const char *name;
    unsigned char *memory, *copy; // the device's and the host's
    size_t bytes, offset;
    Tensor tensor; // in `copy`, at `offset`
    unsigned char poison;
    bool opaque; // the layout is the back end's own, so only the guards are compared
} Buffer;

typedef struct {
    const Kernels *k;
    Format format; // of operands
    Arena arena;
    Dice dice;
    Buffer buffers[MOST_BUFFERS];
    int buffer_count;
} Trial;

typedef void (*Scenario)(Trial *trial, const void *shape);

// Whether it has kernels that only Hopper runs, which need cases of their own.
bool uses_warpgroups(const Backend *backend);

// The back end for a case of this many multiplications, which may make it a large one.
Backend sized_for(const Backend *backend, double products);

// `label` describes the case if it fails.
PRINTF_LIKE(5)
void conform(const Backend *backend, KernelLimits limits, Scenario scenario, const void *shape,
             const char *label, ...);

// The same once for each operand format; with a tensor-core rule, f32 is passed over.
#define CONFORM_IN_BOTH_FORMATS(backend, limits, ...)                                              \
    for (KernelLimits each = (limits); each.format <= FORMAT_F32; each.format++)                   \
    conform(backend, each, __VA_ARGS__)

// Zeroed host memory that lasts as long as the trial.
void *trial_alloc(Trial *trial, size_t count, size_t size);

// A dense host tensor of random values, to adjust before `upload`.
Tensor host_tensor(Trial *trial, Format format, int rows, int cols, Values values);
Tensor host_operand(Trial *trial, int rows, int cols, Values values);

// These choose a stride and an alignment at random. An input's padding is NaN.
Tensor upload(Trial *trial, const char *name, Tensor host);
Tensor input(Trial *trial, const char *name, int rows, int cols, Values values);
Tensor output(Trial *trial, const char *name, Format format, int rows, int cols);

// With rows aligned to 16 bytes.
Tensor upload_aligned(Trial *trial, const char *name, Tensor host);
Tensor output_aligned(Trial *trial, const char *name, Format format, int rows, int cols);

// An array of structures made of 32-bit words, compared as such.
void *upload_words(Trial *trial, const char *name, const void *words, size_t bytes);

// Memory for a matrix or a cache, aligned to 256 and with every byte `fill`.
void *opaque_bytes(Trial *trial, const char *name, size_t bytes, unsigned char fill);

// A cache of NaN, whose pages lie in a random order.
KvPages shuffled_cache(Trial *trial, Heads heads, int sequences, int context);
