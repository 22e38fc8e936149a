// One matrix product through the table, so that a model in another language can judge it.
#include "kernels/kernels.h"
#include "tests/conformance/rules.h"

#include <stdio.h>
#include <stdlib.h>

static const char usage[] = "usage: multiply ISA RULE ROWS OUTPUTS DEPTH\n"
                            "It reads x and then the weight, and writes their product, all as f32.";

static bool new_tensor(Arena *arena, Format format, int rows, int cols, Tensor *tensor,
                       Error *error) {
    *tensor = (Tensor){NULL, format, rows, cols, (size_t)cols + 8 - cols % 8};
    return (tensor->data = arena_alloc(arena, rows * tensor->stride, format_size(format), error));
}

static bool read_tensor(Arena *arena, int rows, int cols, Tensor *tensor, Error *error) {
    TRY(new_tensor(arena, FORMAT_F32, rows, cols, tensor, error));
    for (int row = 0; row < rows; row++)
        if (fread(tensor_at(*tensor, row, 0), sizeof(float), cols, stdin) != (size_t)cols)
            return BAD_INPUT(error, "the input is too short");
    return true;
}

static bool multiply(Arena *arena, Isa isa, KernelLimits limits, int outputs, Error *error) {
    Device *device;
    Kernels k;
    Tensor given_x, given_weight, x, out;
    Matrix weight = {NULL, FORMAT_BF16, outputs, limits.depth};
    TRY(device_open_cpu(arena, 1, &device, error) &&
        kernels_open(arena, device, isa, true, limits, &k, error) &&
        read_tensor(arena, limits.rows, limits.depth, &given_x, error) &&
        read_tensor(arena, outputs, limits.depth, &given_weight, error) &&
        new_tensor(arena, FORMAT_BF16, limits.rows, limits.depth, &x, error) &&
        new_tensor(arena, FORMAT_F32, limits.rows, outputs, &out, error));
    TRY(weight.data =
            device->alloc(device, arena, k.matrix_bytes(FORMAT_BF16, outputs, weight.cols), error));
    k.pack(&k, weight, 0, given_weight);
    k.round(&k, x, given_x);
    k.matmul(&k, out, x, weight);
    for (int row = 0; row < out.rows; row++)
        fwrite(tensor_at(out, row, 0), sizeof(float), outputs, stdout);
    return true;
}

static int number(const char *text) {
    return (int)strtol(text, NULL, 10);
}

static bool run(Arena *arena, int argc, char **argv, Error *error) {
    for (Isa isa = ISA_AUTO; argc == 6 && isa_names[isa]; isa++)
        for (Rule rule = RULE_IEEE; rule < RULE_COUNT; rule++)
            if (strcmp(argv[1], isa_names[isa]) == 0 && strcmp(argv[2], rule_name(rule)) == 0) {
                KernelLimits limits = {
                    .rows = number(argv[3]), .depth = number(argv[5]), .dot = dot_rule(rule)};
                return multiply(arena, isa, limits, number(argv[4]), error);
            }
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
