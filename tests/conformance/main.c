// Holds one back end to the reference kernels, bit for bit, and both to the stored digests. It has
// no test library, so that a cross compiler can build it.
#include "base/clock.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/trial.h"

#include <fnmatch.h>
#include <stdio.h>

static const char usage[] =
    "usage: conformance ISA|cuda|cuda-sm90|cublas [--alone] [--small] [PATTERN OF TEST NAMES]\n"
    "       conformance ISA [--alone] --write-digests\n"
    "  --alone  do not run the reference; only the digests judge\n"
    "  --small  leave out the largest cases";

enum { CANNOT_RUN_HERE = 77 };

// clang-format off
#define TEST(name) {#name, name}
#define RULE_TEST(name, rule) {#name "_" #rule, name, RULE_##rule}
// clang-format on

static const struct {
    const char *name;
    void (*run)(void **state);
    Rule rule;
} tests[] = {
    TEST(pack_and_embed_conform),
    TEST(matmul_conforms_at_every_edge),
    TEST(matmul_conforms_on_large_shapes),
    TEST(matmul_conforms_in_every_variant),
    TEST(matmul_swiglu_conforms),
    TEST(fill_normal_conforms),
    TEST(add_norm_conforms),
    TEST(swiglu_conforms),
    TEST(select_rows_conforms),
    TEST(attention_conforms_for_every_head_layout),
    TEST(attention_conforms_for_every_batch),
    TEST(attention_hides_later_positions),
    TEST(attention_conforms_with_a_window),
    TEST(attention_conforms_in_decoding),
    TEST(attention_conforms_in_a_clean_cache),
    TEST(norm_heads_conforms),
    TEST(sample_conforms),
    TEST(attention_backward_conforms_for_every_head_layout),
    TEST(attention_backward_conforms_for_every_length),
    TEST(attention_backward_conforms_with_a_window),
    TEST(fold_heads_conforms),
    TEST(pack_transposed_conforms),
    TEST(weight_gradient_conforms_at_every_edge),
    TEST(weight_gradient_conforms_on_large_shapes),
    TEST(embed_backward_conforms),
    TEST(norm_backward_conforms),
    TEST(swiglu_backward_conforms),
    TEST(cross_entropy_conforms),
    TEST(add_conforms),
    TEST(round_conforms),
    TEST(ordered_sums_conform),
    TEST(adam_conforms),
    RULE_TEST(matmul_follows, SM90),
    RULE_TEST(matmul_follows, FLOAT8_FORWARD),
    RULE_TEST(matmul_follows, FLOAT8_BACKWARD),
    RULE_TEST(weight_gradient_follows, SM90),
    RULE_TEST(weight_gradient_follows, FLOAT8_BACKWARD),
    RULE_TEST(attention_follows, SM90),
    RULE_TEST(attention_backward_follows, SM90),
    TEST(float8_casts_conform),
    TEST(matmul_float8_conforms),
};

typedef struct {
    const char *name, *pattern;
    bool gpu, sm90, alone, small, write;
} Request;

static bool read_request(int argc, char **argv, Request *request, Error *error) {
    *request = (Request){.name = argc > 1 ? argv[1] : ""};
    request->sm90 = strcmp(request->name, "cuda-sm90") == 0; // every test follows that rule
    request->gpu =
        request->sm90 || strcmp(request->name, "cuda") == 0 || strcmp(request->name, "cublas") == 0;
    for (int i = 2; i < argc; i++)
        if (strcmp(argv[i], "--alone") == 0 && !request->gpu)
            request->alone = true;
        else if (strcmp(argv[i], "--small") == 0)
            request->small = true;
        else if (strcmp(argv[i], "--write-digests") == 0 && !request->gpu)
            request->write = true;
        else if (argv[i][0] != '-' && !request->pattern)
            request->pattern = argv[i];
        else
            return BAD_INPUT(error, "%s", usage);
    return !request->write || !(request->small || request->pattern) ||
           BAD_INPUT(error, "%s", usage);
}

// These leave device_count at 0 if the back end cannot run here, with the reason in `why_not`.
static bool open_gpu(Arena *arena, Backend *backend, const char **why_not, Error *error) {
    int count;
    TRY(device_count_cuda(&count, why_not, error));
    return count == 0 ||
           device_open_cuda(arena, 0, &backend->devices[backend->device_count++], error);
}

static void require_hopper(Arena *arena, Backend *backend, const char **why_not) {
    static Error refusal;
    KernelLimits limits = kernels_least_limits();
    limits.dot = sm90_rule();
    if (backend->device_count > 0 &&
        !kernels_open(arena, backend->devices[0], ISA_AUTO, true, limits, &(Kernels){0},
                      &refusal) &&
        refusal.status == STATUS_BAD_INPUT)
        backend->device_count = 0, *why_not = refusal.message;
}

static bool open_cpus(Arena *arena, Backend *backend, const char **why_not, Error *error) {
    static const int thread_counts[MOST_DEVICES] = {1, 2, 3, 7};
    *why_not = "this processor or build lacks the instruction set";
    for (int i = 0; i < MOST_DEVICES && isa_available(backend->isa); i++)
        TRY(device_open_cpu(arena, thread_counts[i], &backend->devices[backend->device_count++],
                            error));
    return true;
}

static bool open_backend(Arena *arena, Request request, Backend *backend, const char **why_not,
                         Error *error) {
    *backend = (Backend){.exact = strcmp(request.name, "cublas") != 0, .small_only = request.small};
    TRY(request.alone || device_open_cpu(arena, 1, &backend->reference, error));
    if (request.gpu) {
        TRY(open_gpu(arena, backend, why_not, error));
        if (request.sm90)
            require_hopper(arena, backend, why_not);
        return true;
    }
    for (; isa_names[backend->isa]; backend->isa++)
        if (strcmp(request.name, isa_names[backend->isa]) == 0)
            return open_cpus(arena, backend, why_not, error);
    return BAD_INPUT(error, "%s", usage);
}

static bool check_digests(const char *test, Digests got, bool small_only, Error *error) {
    Digests stored;
    TRY(digests_read(test, &stored, error));
    return (got.small == stored.small && (small_only || got.large == stored.large)) ||
           MISMATCH(error, "the results' digest is not the stored one. If the test has changed, "
                           "run `cmake --build build --target digests` on x86");
}

static bool run_test(Request request, Backend backend, size_t index, Digests *digests) {
    Outcome outcome = {0};
    void *state = &backend;
    double start = clock_seconds();
    backend.outcome = &outcome;
    backend.rule = request.sm90 ? RULE_SM90 : tests[index].rule;
    tests[index].run(&state);
    *digests = outcome.digests;
    // A GPU is given other cases.
    if (!outcome.failed && !request.gpu && !request.write)
        outcome.failed = !check_digests(tests[index].name, *digests, request.small, &outcome.error);
    if (outcome.failed)
        printf("%s: FAILED %s: %s\n", request.name, tests[index].name, outcome.error.message);
    else
        printf("%s: passed %s (%.1f s)\n", request.name, tests[index].name,
               clock_seconds() - start);
    fflush(stdout);
    return !outcome.failed;
}

static bool run_tests(Request request, Backend backend, Error *error) {
    const char *names[COUNT_OF(tests)];
    Digests digests[COUNT_OF(tests)];
    int chosen = 0, failed = 0;
    for (size_t i = 0; i < COUNT_OF(tests); i++) {
        names[i] = tests[i].name;
        if ((request.pattern && fnmatch(request.pattern, names[i], 0) != 0) ||
            (request.gpu && tests[i].rule > (request.sm90 ? RULE_SM90 : RULE_IEEE)))
            continue;
        chosen++;
        failed += !run_test(request, backend, i, &digests[i]);
    }
    if (chosen == 0)
        return BAD_INPUT(error, "no test is named like %s", request.pattern);
    if (failed > 0)
        return MISMATCH(error, "%s: %d of %d tests failed", request.name, failed, chosen);
    return !request.write || digests_write(names, digests, COUNT_OF(tests), error);
}

int main(int argc, char **argv) {
    Arena arena = {0};
    Error error;
    Request request;
    Backend backend;
    const char *why_not;
    int status = STATUS_OK;
    if (!read_request(argc, argv, &request, &error) ||
        !open_backend(&arena, request, &backend, &why_not, &error) ||
        (backend.device_count > 0 && !run_tests(request, backend, &error))) {
        fprintf(stderr, "%s\n", error.message);
        status = error.status;
    } else if (backend.device_count == 0) {
        printf("%s cannot run here: %s\n", request.name, why_not);
        status = CANNOT_RUN_HERE;
    }
    arena_release(&arena);
    return status;
}
