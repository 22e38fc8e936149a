// One matrix product through the table, so that a model in another language can judge it.
#include "kernels/kernels.h"
#include "tests/conformance/rules.h"

#include <stdio.h>
#include <stdlib.h>

static const char usage[] = "usage: multiply ISA|cuda RULE ROWS OUTPUTS DEPTH\n"
                            "It reads x and then the weight, and writes their product, all as f32.";

enum { TIMEOUT_SECONDS = 60 };

static bool read_tensor(Arena *arena, Device *device, int rows, int cols, Tensor *tensor,
                        Error *error) {
    size_t count = (size_t)rows * cols;
    float *values;
    TRY(ALLOC(arena, values, count, error) &&
        device_tensor(device, arena, FORMAT_F32, rows, cols, tensor, error));
    if (fread(values, sizeof *values, count, stdin) != count)
        return BAD_INPUT(error, "the input is too short");
    device->copy(device, *tensor, tensor_dense(values, FORMAT_F32, rows, cols));
    return true;
}

static bool write_tensor(Arena *arena, Device *device, Tensor tensor, Error *error) {
    size_t count = (size_t)tensor.rows * tensor.cols;
    float *values;
    TRY(ALLOC(arena, values, count, error));
    device->copy(device, tensor_dense(values, FORMAT_F32, tensor.rows, tensor.cols), tensor);
    TRY(device_finish(device, TIMEOUT_SECONDS, error));
    fwrite(values, sizeof *values, count, stdout);
    return true;
}

static bool multiply_bf16(Arena *arena, const Kernels *k, Tensor out, Tensor x, Tensor weight,
                          Error *error) {
    Tensor rounded;
    Matrix packed = {NULL, FORMAT_BF16, weight.rows, weight.cols};
    size_t bytes = k->matrix_bytes(FORMAT_BF16, weight.rows, weight.cols);
    TRY(device_tensor(k->device, arena, FORMAT_BF16, x.rows, x.cols, &rounded, error) &&
        (packed.data = k->device->alloc(k->device, arena, bytes, error)));
    k->pack(k, packed, 0, weight);
    k->round(k, rounded, x);
    k->matmul(k, out, rounded, packed);
    return true;
}

// With a scale of 1.
static bool cast(Arena *arena, const Kernels *k, Format format, Tensor source, Float8Tensor *out,
                 Error *error) {
    float largest = float8_largest(format);
    *out = (Float8Tensor){.largest = k->device->alloc(k->device, arena, sizeof largest, error)};
    TRY(out->largest &&
        device_tensor(k->device, arena, format, source.rows, source.cols, &out->values, error));
    device_copy_bytes(k->device, out->largest, &largest, sizeof largest);
    k->cast_float8(k, *out, source, false);
    return true;
}

static bool multiply_float8(Arena *arena, const Kernels *k, Rule rule, Tensor out, Tensor x,
                            Tensor weight, Error *error) {
    Float8Tensor left, right;
    TRY(cast(arena, k, rule == RULE_FLOAT8_FORWARD ? FORMAT_E4M3 : FORMAT_E5M2, x, &left, error) &&
        cast(arena, k, FORMAT_E4M3, weight, &right, error));
    k->matmul_float8(k, out, left, right, dot_rule(rule).chain);
    return true;
}

static bool multiply(Arena *arena, Device *device, Isa isa, Rule rule, const int sizes[3],
                     Error *error) {
    int rows = sizes[0], outputs = sizes[1], depth = sizes[2];
    // A GPU follows the float8 rules only on float8 operands.
    bool float8 = device->kind == DEVICE_CUDA && rule > RULE_SM90;
    KernelLimits limits = kernels_least_limits();
    limits.rows = rows;
    limits.depth = depth;
    limits.dot = dot_rule(float8 ? RULE_IEEE : rule);
    limits.float8_cores = float8;
    Kernels k;
    Tensor x, weight, out;
    return kernels_open(arena, device, isa, true, limits, &k, error) &&
           read_tensor(arena, device, rows, depth, &x, error) &&
           read_tensor(arena, device, outputs, depth, &weight, error) &&
           device_tensor(device, arena, FORMAT_F32, rows, outputs, &out, error) &&
           (float8 ? multiply_float8(arena, &k, rule, out, x, weight, error)
                   : multiply_bf16(arena, &k, out, x, weight, error)) &&
           write_tensor(arena, device, out, error);
}

static bool open_device(Arena *arena, const char *name, Device **device, Isa *isa, Error *error) {
    *isa = ISA_AUTO;
    if (strcmp(name, "cuda") == 0)
        return device_open_cuda(arena, 0, device, error);
    for (; isa_names[*isa]; ++*isa)
        if (strcmp(name, isa_names[*isa]) == 0)
            return device_open_cpu(arena, 1, device, error);
    return BAD_INPUT(error, "%s", usage);
}

static int number(const char *text) {
    return (int)strtol(text, NULL, 10);
}

static bool run(Arena *arena, int argc, char **argv, Error *error) {
    Device *device;
    Isa isa;
    for (Rule rule = RULE_IEEE; argc == 6 && rule < RULE_COUNT; rule++)
        if (strcmp(argv[2], rule_name(rule)) == 0)
            return open_device(arena, argv[1], &device, &isa, error) &&
                   multiply(arena, device, isa, rule,
                            (int[]){number(argv[3]), number(argv[4]), number(argv[5])}, error);
    return BAD_INPUT(error, "%s", usage);
}

int main(int argc, char **argv) {
    Arena arena = {0};
    Error error;
    bool done = run(&arena, argc, argv, &error);
    if (!done)
        fprintf(stderr, "%s\n", error.message);
    arena_release(&arena);
    return done ? STATUS_OK : (int)error.status;
}
