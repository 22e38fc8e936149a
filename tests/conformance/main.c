// Holds one back end to the reference kernels, bit for bit.
#include "tests/conformance/cases.h"
#include "tests/conformance/trial.h"

#include <stdio.h>

enum { CANNOT_RUN_HERE = 77 };

static Backend backend;

static int share_backend(void **state) {
    *state = &backend;
    return 0;
}

// These leave device_count at 0 if the back end cannot run here, with the reason in `why_not`.
static bool open_gpu(Arena *arena, const char **why_not, Error *error) {
    int count;
    TRY(device_count_cuda(&count, why_not, error));
    return count == 0 ||
           device_open_cuda(arena, 0, &backend.devices[backend.device_count++], error);
}

static bool open_cpus(Arena *arena, const char **why_not, Error *error) {
    static const int thread_counts[MOST_DEVICES] = {1, 2, 3, 7};
    *why_not = "this processor or build lacks the instruction set";
    for (int i = 0; i < MOST_DEVICES && isa_available(backend.isa); i++)
        TRY(device_open_cpu(arena, thread_counts[i], &backend.devices[backend.device_count++],
                            error));
    return true;
}

static bool open_backend(Arena *arena, const char *name, const char **why_not, Error *error) {
    TRY(device_open_cpu(arena, 1, &backend.reference, error));
    backend.exact = strcmp(name, "cublas") != 0;
    if (!backend.exact || strcmp(name, "cuda") == 0)
        return open_gpu(arena, why_not, error);
    for (backend.isa = ISA_SCALAR; isa_names[backend.isa]; backend.isa++)
        if (strcmp(name, isa_names[backend.isa]) == 0)
            return open_cpus(arena, why_not, error);
    return BAD_INPUT(error, "usage: conformance avx2|avx512|cuda|cublas [PATTERN OF TEST NAMES]");
}

static int run_all(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pack_and_embed_conform),
        cmocka_unit_test(matmul_conforms_at_every_edge),
        cmocka_unit_test(matmul_conforms_on_large_shapes),
        cmocka_unit_test(fill_normal_conforms),
        cmocka_unit_test(add_norm_conforms),
        cmocka_unit_test(swiglu_conforms),
        cmocka_unit_test(select_rows_conforms),
        cmocka_unit_test(attention_conforms_for_every_head_layout),
        cmocka_unit_test(attention_conforms_for_every_batch),
        cmocka_unit_test(attention_hides_later_positions),
        cmocka_unit_test(sample_conforms),
        cmocka_unit_test(attention_backward_conforms_for_every_head_layout),
        cmocka_unit_test(attention_backward_conforms_for_every_length),
        cmocka_unit_test(fold_heads_conforms),
        cmocka_unit_test(pack_transposed_conforms),
        cmocka_unit_test(weight_gradient_conforms_at_every_edge),
        cmocka_unit_test(weight_gradient_conforms_on_large_shapes),
        cmocka_unit_test(embed_backward_conforms),
        cmocka_unit_test(norm_backward_conforms),
        cmocka_unit_test(swiglu_backward_conforms),
        cmocka_unit_test(cross_entropy_conforms),
        cmocka_unit_test(add_conforms),
        cmocka_unit_test(round_conforms),
        cmocka_unit_test(ordered_sums_conform),
        cmocka_unit_test(adam_conforms),
    };
    return cmocka_run_group_tests(tests, share_backend, NULL) ? STATUS_MISMATCH : STATUS_OK;
}

int main(int argc, char **argv) {
    Arena arena = {0};
    Error error;
    const char *why_not;
    int status = CANNOT_RUN_HERE;
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    if (!open_backend(&arena, argc > 1 ? argv[1] : "", &why_not, &error)) {
        fprintf(stderr, "%s\n", error.message);
        status = error.status;
    } else if (backend.device_count == 0)
        printf("%s cannot run here: %s\n", argv[1], why_not);
    else
        status = run_all();
    arena_release(&arena);
    return status;
}
