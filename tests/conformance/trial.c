#include "tests/conformance/trial.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { GUARD_BYTES = 1024, TIMEOUT_SECONDS = 60 };

// They differ, so that a stray write shows even if its value came from an input's padding.
enum { INPUT_POISON = 0xff, OUTPUT_POISON = 0xa5 };

// For what no test can go on without.
static void require(bool succeeded, const Error *error) {
    if (succeeded)
        return;
    fprintf(stderr, "%s\n", error->message);
    exit(error->status);
}

bool uses_warpgroups(const Backend *backend) {
    return backend->devices[0]->kind == DEVICE_CUDA && backend->rule == RULE_SM90;
}

Backend sized_for(const Backend *backend, double products) {
    Backend sized = *backend;
    sized.large = products > (backend->rule == RULE_IEEE ? 2e7 : 1e6);
    return sized;
}

void *trial_alloc(Trial *trial, size_t count, size_t size) {
    Error error;
    void *memory = arena_alloc(&trial->arena, count, size, &error);
    require(memory, &error);
    return memory;
}

Tensor host_tensor(Trial *trial, Format format, int rows, int cols, Values values) {
    Tensor tensor = tensor_dense(trial_alloc(trial, (size_t)rows * cols, format_size(format)),
                                 format, rows, cols);
    fill_values(&trial->dice, tensor, values);
    return tensor;
}

Tensor host_operand(Trial *trial, int rows, int cols, Values values) {
    Tensor tensor = host_tensor(trial, trial->format, rows, cols, values);
    for (size_t i = 0; i < (size_t)rows * cols; i++)
        store_operand(tensor.data, tensor.format, i, load_element(tensor.data, tensor.format, i));
    return tensor;
}

// A buffer that is all poison, for `layout` at `skew` elements past an aligned address.
static Buffer *new_buffer(Trial *trial, const char *name, Tensor layout, size_t skew,
                          unsigned char poison) {
    Error error;
    require(trial->buffer_count < MOST_BUFFERS || BROKEN(&error, "no room for %s", name), &error);
    Buffer *buffer = &trial->buffers[trial->buffer_count++];
    size_t size = format_size(layout.format), offset = GUARD_BYTES + skew * size;
    size_t bytes = ROUND_UP(offset + layout.rows * layout.stride * size + GUARD_BYTES, 4);
    *buffer = (Buffer){.name = name, .bytes = bytes, .offset = offset, .poison = poison};
    buffer->memory = trial->k->device->alloc(trial->k->device, &trial->arena, bytes, &error);
    require(buffer->memory, &error);
    buffer->copy = memset(trial_alloc(trial, bytes, 1), poison, bytes);
    buffer->tensor = layout;
    buffer->tensor.data = buffer->copy + offset;
    return buffer;
}

// Half are aligned, for the fast paths.
static Buffer *new_buffer_anywhere(Trial *trial, const char *name, Tensor layout,
                                   unsigned char poison) {
    bool aligned = roll_below(&trial->dice, 2);
    layout.stride = aligned ? ROUND_UP(layout.cols, 8) : layout.cols + roll_below(&trial->dice, 6);
    return new_buffer(trial, name, layout, aligned ? 0 : roll_below(&trial->dice, 8), poison);
}

static Tensor send(Trial *trial, const Buffer *buffer) {
    device_copy_bytes(trial->k->device, buffer->memory, buffer->copy, buffer->bytes);
    Tensor tensor = buffer->tensor;
    tensor.data = buffer->memory + buffer->offset;
    return tensor;
}

static Tensor send_values(Trial *trial, const Buffer *buffer, Tensor host) {
    for (int row = 0; row < host.rows; row++)
        memcpy(tensor_at(buffer->tensor, row, 0), tensor_at(host, row, 0), tensor_row_bytes(host));
    return send(trial, buffer);
}

Tensor upload(Trial *trial, const char *name, Tensor host) {
    return send_values(trial, new_buffer_anywhere(trial, name, host, INPUT_POISON), host);
}

Tensor upload_aligned(Trial *trial, const char *name, Tensor host) {
    size_t step = 16 / format_size(host.format);
    Tensor layout = host;
    layout.stride = ROUND_UP(host.cols, step) + step * roll_below(&trial->dice, 3);
    size_t skew = step * roll_below(&trial->dice, 2);
    return send_values(trial, new_buffer(trial, name, layout, skew, INPUT_POISON), host);
}

Tensor input(Trial *trial, const char *name, int rows, int cols, Values values) {
    return upload(trial, name, host_tensor(trial, FORMAT_F32, rows, cols, values));
}

Tensor output(Trial *trial, const char *name, Format format, int rows, int cols) {
    Tensor layout = tensor_dense(NULL, format, rows, cols);
    return send(trial, new_buffer_anywhere(trial, name, layout, OUTPUT_POISON));
}

Tensor output_aligned(Trial *trial, const char *name, Format format, int rows, int cols) {
    Tensor layout = {NULL, format, rows, cols, ROUND_UP(cols, 16 / format_size(format))};
    return send(trial, new_buffer(trial, name, layout, 0, OUTPUT_POISON));
}

void *upload_words(Trial *trial, const char *name, const void *words, size_t bytes) {
    Tensor host = tensor_dense((void *)words, FORMAT_F32, 1, (int)(bytes / 4));
    return send_values(trial, new_buffer(trial, name, host, 0, INPUT_POISON), host).data;
}

void *opaque_bytes(Trial *trial, const char *name, size_t bytes, unsigned char fill) {
    Tensor layout = tensor_dense(NULL, FORMAT_BF16, 1, (int)CEIL_DIV(bytes, 2));
    Buffer *buffer = new_buffer(trial, name, layout, 0, INPUT_POISON);
    buffer->opaque = true;
    memset(buffer->tensor.data, fill, bytes);
    return send(trial, buffer).data;
}

KvPages shuffled_cache(Trial *trial, Heads heads, int sequences, int context) {
    int per_sequence = CEIL_DIV(context, KEY_BLOCK), count = sequences * per_sequence;
    int32_t *table = trial_alloc(trial, count, sizeof *table);
    for (int page = 0; page < count; page++) {
        int other = roll_below(&trial->dice, page + 1);
        table[page] = table[other];
        table[other] = page;
    }
    size_t bytes = trial->k->kv_page_bytes(trial->format, heads.size) * count * heads.kv_count;
    return (KvPages){opaque_bytes(trial, "cache", bytes, 0xff), trial->format,
                     upload_words(trial, "page table", table, count * sizeof *table), per_sequence};
}

typedef struct {
    KernelLimits limits;
    Scenario scenario;
    const void *shape;
    uint64_t seed;
} Case;

static void play(Trial *trial, const Kernels *k, Case test) {
    *trial = (Trial){.k = k, .format = k->limits.format, .dice = {test.seed}};
    test.scenario(trial, test.shape);
    for (int i = 0; i < trial->buffer_count; i++) {
        const Buffer *buffer = &trial->buffers[i];
        device_copy_bytes(k->device, buffer->copy, buffer->memory, buffer->bytes);
    }
    Error error;
    require(device_finish(k->device, TIMEOUT_SECONDS, &error), &error);
}

static bool poison_is_intact(const Buffer *buffer, Error *error) {
    const unsigned char *next = buffer->copy;
    for (int row = 0; row <= buffer->tensor.rows; row++) {
        bool last = row == buffer->tensor.rows;
        const unsigned char *end =
            last ? buffer->copy + buffer->bytes : tensor_at(buffer->tensor, row, 0);
        for (; next < end; next++)
            if (*next != buffer->poison)
                return MISMATCH(error, "stray write %td bytes before row %d of %s", end - next, row,
                                buffer->name);
        next += last ? 0 : tensor_row_bytes(buffer->tensor);
    }
    return true;
}

static bool values_are_equal(const char *name, Tensor got, Tensor expected, Error *error) {
    for (int row = 0; row < got.rows; row++) {
        const void *left = tensor_at(got, row, 0), *right = tensor_at(expected, row, 0);
        if (memcmp(left, right, tensor_row_bytes(got)) == 0)
            continue;
        if (is_float8(got.format)) // which has one NaN
            return MISMATCH(error, "row %d of %s differs", row, name);
        for (int col = 0; col < got.cols; col++) {
            float a = load_element(left, got.format, col), b = load_element(right, got.format, col);
            if (bits_of(a) != bits_of(b) && !(isnan(a) && isnan(b)))
                return MISMATCH(error, "%s[%d][%d] is %.9g (%08x), not %.9g (%08x)", name, row, col,
                                a, bits_of(a), b, bits_of(b));
        }
    }
    return true;
}

static bool trials_agree(const Trial *got, const Trial *expected, Error *error) {
    for (int i = 0; i < got->buffer_count; i++) {
        const Buffer *buffer = &got->buffers[i];
        TRY(poison_is_intact(buffer, error));
        if (!buffer->opaque)
            TRY(values_are_equal(buffer->name, buffer->tensor, expected->buffers[i].tensor, error));
    }
    return true;
}

static uint64_t seed_of(const char *label) {
    Dice dice = {0};
    for (; *label; label++)
        dice.state = roll(&dice) + (unsigned char)*label;
    return dice.state;
}

// Strides, padding and opaque layouts are left out, so every back end gives the same.
static uint64_t digest_trial(const Trial *trial, uint64_t digest) {
    for (int i = 0; i < trial->buffer_count; i++) {
        const Buffer *buffer = &trial->buffers[i];
        for (int row = 0; row < buffer->tensor.rows && !buffer->opaque; row++)
            digest = digest_bytes(&(uint64_t){digest_row(buffer->tensor, row)}, 8, digest);
    }
    return digest;
}

static bool matches(Arena *arena, const Backend *backend, Case test, const Trial *expected,
                    Error *error) {
    for (int i = 0; i < backend->device_count; i++) {
        Device *device = backend->devices[i];
        Kernels subject;
        TRY(kernels_open(arena, device, backend->isa, backend->exact, test.limits, &subject,
                         error));
        // The second round meets whatever the first left in the workspace.
        for (int round = 1; round <= (i == 0 ? 2 : 1); round++) {
            Trial got;
            play(&got, &subject, test);
            bool agree = trials_agree(&got, expected, error);
            arena_release(&got.arena);
            if (!agree)
                return IN_CONTEXT(error, "%d threads, round %d",
                                  device->threads ? threads_count(device->threads) : 0, round);
        }
    }
    return true;
}

// The digest is of the reference's results, or without one of the back end's.
static bool run_case(Arena *arena, const Backend *backend, Case test, Error *error) {
    Kernels first;
    KernelLimits limits = test.limits;
    if (!backend->exact) { // it chooses attention's rule, and its other sums suit any rule
        TRY(kernels_open(arena, backend->devices[0], backend->isa, false, limits, &first, error));
        limits.dot = first.attention_dot;
    }
    TRY(backend->reference
            ? kernels_open(arena, backend->reference, ISA_SCALAR, true, limits, &first, error)
            : kernels_open(arena, backend->devices[0], backend->isa, true, test.limits, &first,
                           error));
    Trial trial;
    play(&trial, &first, test);
    bool passed = backend->reference ? matches(arena, backend, test, &trial, error)
                                     : trials_agree(&trial, &trial, error); // for stray writes
    Digests *digests = &backend->outcome->digests;
    uint64_t *digest = backend->large ? &digests->large : &digests->small;
    *digest = digest_trial(&trial, *digest);
    arena_release(&trial.arena);
    return passed;
}

void conform(const Backend *backend, KernelLimits limits, Scenario scenario, const void *shape,
             const char *label, ...) {
    Outcome *outcome = backend->outcome;
    if (outcome->failed || (backend->large && backend->small_only) ||
        (backend->rule != RULE_IEEE && limits.format != FORMAT_BF16))
        return;
    limits.dot = dot_rule(backend->rule);
    char text[256];
    va_list arguments;
    va_start(arguments, label);
    vsnprintf(text, sizeof text, label, arguments);
    va_end(arguments);

    Arena arena = {0};
    Case test = {limits, scenario, shape, seed_of(text)};
    outcome->failed = !run_case(&arena, backend, test, &outcome->error);
    if (outcome->failed)
        error_prefix(&outcome->error, "%s, %s", text, limits.format == FORMAT_F32 ? "f32" : "bf16");
    arena_release(&arena);
}
