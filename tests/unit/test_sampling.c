// What sampling means, checked on the reference and on the kernels that this processor would use.
#include "tests/unit/testing.h"

#include "base/numbers.h"
#include "kernels/kernels.h"

enum { MOST_TOKENS = 12, DRAWS = 20000 };

static Arena arena;
static Kernels tables[2];

static int open_tables(void **state) {
    (void)state;
    KernelLimits limits = {.rows = 1, .sample_rows = 1, .vocabulary = MOST_TOKENS};
    Error error;
    Device *device;
    return !(device_open_cpu(&arena, 1, &device, &error) &&
             kernels_open(&arena, device, ISA_SCALAR, true, limits, &tables[0], &error) &&
             kernels_open(&arena, device, ISA_AUTO, true, limits, &tables[1], &error));
}

static int close_tables(void **state) {
    (void)state;
    arena_release(&arena);
    return 0;
}

static SampleRequest drawing(float temperature, int top_k, float top_p) {
    return (SampleRequest){.source = {42, 7},
                           .given_token = CHOOSE_TOKEN,
                           .temperature = temperature,
                           .top_k = top_k,
                           .top_p = top_p};
}

static SampleResult sample(const float *logits, int count, SampleRequest request) {
    SampleResult results[2];
    for (int i = 0; i < 2; i++)
        tables[i].sample(&tables[i], &results[i],
                         tensor_dense((void *)logits, FORMAT_F32, 1, count), &request);
    assert_memory_equal(&results[0], &results[1], sizeof *results);
    return results[0];
}

// Bit i says whether token i is ever drawn.
static unsigned drawn_tokens(const float *logits, int count, SampleRequest request) {
    unsigned drawn = 0;
    for (request.position = 0; request.position < 2000; request.position++) {
        SampleResult result = sample(logits, count, request);
        assert_in_range(result.token, 0, count - 1);
        assert_true(isfinite(result.logprob));
        drawn |= 1U << (result.token & 31);
    }
    return drawn;
}

static void top_k_keeps_exactly_k_lowest_ids_first(void **state) {
    (void)state;
    const float logits[] = {1, 5, 5, 5}, zeros[] = {-1, -0.0f, 0, -0.0f};
    assert_int_equal(drawn_tokens(logits, 4, drawing(1, 1, 1)), 0x2);
    assert_int_equal(drawn_tokens(logits, 4, drawing(1, 2, 1)), 0x6);
    assert_int_equal(drawn_tokens(logits, 4, drawing(1, 9, 1)), 0xf);
    assert_int_equal(drawn_tokens(zeros, 4, drawing(1, 1, 1)), 0x2);
}

static void top_p_keeps_the_fewest_tokens_that_reach_it(void **state) {
    (void)state;
    const float logits[] = {logf(0.1f), logf(0.4f), logf(0.2f), logf(0.3f)}, flat[] = {2, 2, 2, 2};
    assert_int_equal(drawn_tokens(logits, 4, drawing(1, 0, 1e-20f)), 0x2);
    assert_int_equal(drawn_tokens(logits, 4, drawing(1, 0, 0.69f)), 0xa);
    assert_int_equal(drawn_tokens(logits, 4, drawing(1, 0, 0.71f)), 0xe);
    assert_int_equal(drawn_tokens(logits, 4, drawing(1, 3, 0.71f)), 0xa); // of 0.9
    assert_int_equal(drawn_tokens(flat, 4, drawing(1, 0, 0.5f)), 0x3);
}

static void small_temperatures_stay_finite(void **state) {
    (void)state;
    const float logits[] = {1, 5, 5, 4.9f};
    for (int processed = 0; processed < 2; processed++) {
        SampleRequest request = drawing(0, 0, 1);
        request.processed = processed;
        assert_int_equal(drawn_tokens(logits, 4, request), 0x2);
        request.temperature = 1e-5f;
        assert_int_equal(drawn_tokens(logits, 4, request), 0x6);
        request.temperature = 1e-40f;
        assert_int_equal(drawn_tokens(logits, 4, request), 0x6);
    }
}

static void logits_that_are_not_finite_are_reported(void **state) {
    (void)state;
    const float bad[] = {NAN, -NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(sample((float[]){1, bad[i], 2}, 3, drawing(0, 0, 1)).token, NOT_FINITE);
}

// They descend, so that top-k keeps the first ones.
static const float spread[MOST_TOKENS] = {3, 2.5f, 2.5f, 2, 1.1f, 1, 0.5f, 0, 0, -0.3f, -1, -1.5f};

static double softmax(int token, int kept, double temperature) {
    double total = 0;
    for (int id = 0; id < kept; id++)
        total += exp(spread[id] / temperature);
    return exp(spread[token] / temperature) / total;
}

static void logprobs_are_those_of_softmax(void **state) {
    (void)state;
    SampleRequest request = drawing(0.5f, 5, 1);
    for (request.position = 0; request.position < 50; request.position++) {
        request.processed = request.position % 2;
        SampleResult result = sample(spread, MOST_TOKENS, request);
        double expected = request.processed ? softmax(result.token, 5, 0.5)
                                            : softmax(result.token, MOST_TOKENS, 1);
        assert_true(fabs(result.logprob - log(expected)) < 1e-6);
    }
    request.given_token = 11;
    SampleResult given = sample(spread, MOST_TOKENS, request);
    assert_int_equal(given.token, 11);
    assert_true(fabs(given.logprob - log(softmax(11, MOST_TOKENS, 1))) < 1e-6);
}

static double chi_square(SampleRequest request, int kept, double expected_temperature) {
    int counts[MOST_TOKENS] = {0};
    for (request.position = 0; request.position < DRAWS; request.position++)
        counts[sample(spread, MOST_TOKENS, request).token]++;
    double statistic = 0;
    for (int id = 0; id < kept; id++) {
        double expected = DRAWS * softmax(id, kept, expected_temperature);
        statistic += pow(counts[id] - expected, 2) / expected;
    }
    return statistic;
}

// The bounds are the 99.9th percentiles for 11 and 4 degrees of freedom.
static void frequencies_follow_softmax(void **state) {
    (void)state;
    assert_true(chi_square(drawing(1, 0, 1), MOST_TOKENS, 1) < 31.26);
    assert_true(chi_square(drawing(1.7f, 0, 1), MOST_TOKENS, 1.7) < 31.26);
    assert_true(chi_square(drawing(0.6f, 5, 1), 5, 0.6) < 18.47);
    assert_true(chi_square(drawing(1, 0, 1), MOST_TOKENS, 1.1) > 31.26);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(top_k_keeps_exactly_k_lowest_ids_first),
        cmocka_unit_test(top_p_keeps_the_fewest_tokens_that_reach_it),
        cmocka_unit_test(small_temperatures_stay_finite),
        cmocka_unit_test(logits_that_are_not_finite_are_reported),
        cmocka_unit_test(logprobs_are_those_of_softmax),
        cmocka_unit_test(frequencies_follow_softmax),
    };
    return cmocka_run_group_tests(tests, open_tables, close_tables);
}
