// The scalar functions against libm in double precision, and Philox against its authors' vectors.
#include "tests/unit/testing.h"

#include "kernels/sampling.h"

static double ulps(float value, double exact) {
    return fabs(value - exact) / ldexp(1, ilogb(exact) - 23);
}

static void exp_is_within_one_ulp(void **state) {
    (void)state;
    double worst = 0;
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 499) {
        float x = float_of((uint32_t)bits);
        if (x >= -86.0f && x <= 88.72f)
            worst = fmax(worst, ulps(exp_f32(x), exp((double)x)));
    }
    assert_true(worst > 0.4 && worst < 1);
    assert_true(exp_f32(0) == 1 && exp_f32(-0.0f) == 1);
    assert_int_equal(bits_of(exp_f32(-86.01f)), 0);
    assert_int_equal(bits_of(exp_f32(-INFINITY)), 0);
    assert_true(isinf(exp_f32(88.73f)) && isinf(exp_f32(INFINITY)) && isnan(exp_f32(NAN)));
}

static void exp_is_an_operand_from_its_least_exponent_on(void **state) {
    (void)state;
    for (uint32_t bits = bits_of(-30); bits <= bits_of(-90); bits++) {
        float x = float_of(bits);
        assert_true((round_bf16_operand(exp_f32(x)) > 0) == (x >= LEAST_OPERAND_EXPONENT));
    }
}

static void log_is_within_one_ulp(void **state) {
    (void)state;
    double worst = 0;
    for (uint32_t bits = 0x00800000; bits < 0x7f800000; bits += 251)
        if (float_of(bits) != 1)
            worst = fmax(worst, ulps(log_f32(float_of(bits)), log((double)float_of(bits))));
    assert_true(worst > 0.4 && worst < 1);
    assert_int_equal(bits_of(log_f32(1)), 0);
    assert_true(isinf(log_f32(INFINITY)) && isnan(log_f32(NAN)));
}

static void operands_round_to_even_then_flush(void **state) {
    (void)state;
    assert_int_equal(bits_of(round_bf16_operand(float_of(0x3f808000))), 0x3f800000);
    assert_int_equal(bits_of(round_bf16_operand(float_of(0x3f818000))), 0x3f820000);
    assert_int_equal(bits_of(round_bf16_operand(float_of(0x3f808001))), 0x3f810000);
    assert_true(round_bf16_operand(0x1.ffp-51f) == 0x1p-50f);
    assert_int_equal(bits_of(round_bf16_operand(-0x1.fep-51f)), 0x80000000);
    assert_int_equal(bits_of(round_f32_operand(0x1.fffffep-51f)), 0);
    assert_true(isinf(round_bf16_operand(0x1.fffffep127f)));
    assert_true(isnan(round_bf16_operand(float_of(0x7fffffff))));
    assert_true(isnan(round_bf16_operand(float_of(0xff800001))));
}

static void every_half_widens_exactly(void **state) {
    (void)state;
    for (int bits = 0; bits < 0x7c00; bits++) {
        int exponent = bits >> 10, fraction = bits & 1023;
        float exact = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
        assert_int_equal(bits_of(from_f16(bits)), bits_of(exact));
        assert_int_equal(bits_of(from_f16(bits | 0x8000)), bits_of(-exact));
    }
    assert_true(from_f16(0xfc00) == -INFINITY && isnan(from_f16(0x7c01)));
}

// The known-answer vectors that Random123 publishes for philox4x32-10.
static void philox_gives_the_published_words(void **state) {
    (void)state;
    RandomWords zeros = random_block((RandomSource){0, 0}, 0);
    RandomWords pi =
        random_block((RandomSource){0x299f31d0a4093822, 0x0370734413198a2e}, 0x85a308d3243f6a88);
    const uint32_t from_zeros[] = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
    const uint32_t from_pi[] = {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1};
    assert_memory_equal(zeros.word, from_zeros, sizeof from_zeros);
    assert_memory_equal(pi.word, from_pi, sizeof from_pi);
}

static void variates_follow_their_distributions(void **state) {
    (void)state;
    for (uint64_t word = 0; word < 0xff000000; word += 1 + word / 4096) {
        double uniform = ((double)(word >> 1) + 0.5) * 0x1p-31;
        assert_true(fabs(exponential_variate(word) / -log1p(-uniform) - 1) < 1e-5);
        assert_true(fabs(0.5 * erfc(-normal_variate(word, 1) / sqrt(2)) - uniform) < 1e-5);
    }
    assert_true(fabsf(normal_variate(0, 0.9973002f) + 3) < 1e-3f);
}

static void extreme_words_stay_finite(void **state) {
    (void)state;
    const uint32_t words[] = {0, UINT32_MAX};
    for (int i = 0; i < 2; i++) {
        assert_true(isfinite(race_score(1, words[i])) && race_score(1, words[i]) > 0);
        assert_true(fabsf(normal_variate(words[i], 1)) > 5 &&
                    fabsf(normal_variate(words[i], 1)) < 6);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exp_is_within_one_ulp),
        cmocka_unit_test(exp_is_an_operand_from_its_least_exponent_on),
        cmocka_unit_test(log_is_within_one_ulp),
        cmocka_unit_test(operands_round_to_even_then_flush),
        cmocka_unit_test(every_half_widens_exactly),
        cmocka_unit_test(philox_gives_the_published_words),
        cmocka_unit_test(variates_follow_their_distributions),
        cmocka_unit_test(extreme_words_stay_finite),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
