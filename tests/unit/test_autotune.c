#include "base/clock.h"
#include "kernels/autotune.h"
#include "tests/unit/testing.h"

#include <limits.h>

static const Variant variants[] = {
    {"slow", {0, INT_MAX}}, {"quick and wrong", {1, 2}}, {"quick", {4, 5}}};
static Kernels reference;

static void fake_matmul(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    int variant = kernels_variant(k, x.rows, weight);
    reference.matmul(&reference, out, x, weight);
    if (variant == 0)
        clock_sleep(0.005);
    if (variant == 1)
        *(uint32_t *)tensor_at(out, out.rows - 1, out.cols - 1) ^= 1;
}

static void tune(bool exact, int expected_for_one_row) {
    const Matrix shape = {.rows = 5, .cols = 7}, other = {.rows = 7, .cols = 5};
    Arena arena = {0};
    Error error;
    Device *device;
    assert_true(device_open_cpu(&arena, 1, &device, &error) &&
                kernels_open(&arena, device, ISA_SCALAR, true,
                             (KernelLimits){.rows = 20, .depth = 7}, &reference, &error));
    Kernels k = reference;
    k.matmul = fake_matmul;
    k.variants = variants;
    k.variant_count = 3;
    assert_true(kernels_tune(&arena, &k, &shape, 1, (TuneSettings){.exact = exact}, &error));
    assert_int_equal(kernels_variant(&k, 1, shape), expected_for_one_row);
    for (int rows = 2; rows <= 20; rows++)
        assert_int_equal(kernels_variant(&k, rows, shape), rows < 8 ? 2 : 0);
    assert_int_equal(kernels_variant(&k, 4, other), 0);
    arena_release(&arena);
}

static void the_fastest_wins(void **state) {
    (void)state;
    tune(false, 1);
}

static void other_bits_do_not_compete_in_deterministic_mode(void **state) {
    (void)state;
    tune(true, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_fastest_wins),
        cmocka_unit_test(other_bits_do_not_compete_in_deterministic_mode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
