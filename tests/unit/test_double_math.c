// The project's own double functions against libm's long double ones.
#include "tests/unit/testing.h"

#include "model/double_math.h"

#include <math.h>

enum { POINTS = 20000 };

static void assert_near(double x, double found, long double expected, long double scale) {
    if (!(fabsl(found - expected) <= 1e-15L * scale))
        fail_msg("at %.17g: %.17g instead of %.17Lg", x, found, expected);
}

static void exp_is_accurate_over_its_range(void **state) {
    (void)state;
    assert_true(exp_f64(0) == 1);
    for (int i = 0; i <= POINTS; i++) {
        double x = -700 + 1400.0 * i / POINTS;
        assert_near(x, exp_f64(x), expl(x), expl(x));
    }
}

static void log_is_accurate_near_one_and_far_from_it(void **state) {
    (void)state;
    assert_true(log_f64(1) == 0);
    for (int i = 0; i <= POINTS; i++) {
        double far = exp(-744 + 1453.0 * i / POINTS), near = 0.5 + 1.5 * i / POINTS;
        assert_near(far, log_f64(far), logl(far), fabsl(logl(far)));
        assert_near(near, log_f64(near), logl(near), fabsl(logl(near)));
    }
}

static void sine_and_cosine_are_accurate_at_far_positions(void **state) {
    (void)state;
    static const double limits[] = {7, 1e4, 0x1p31};
    for (int range = 0; range < 3; range++)
        for (int i = 0; i <= POINTS; i++) {
            double x = limits[range] * i / POINTS, sine, cosine;
            sincos_f64(x, &sine, &cosine);
            assert_near(x, sine, sinl(x), 1);
            assert_near(x, cosine, cosl(x), 1);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exp_is_accurate_over_its_range),
        cmocka_unit_test(log_is_accurate_near_one_and_far_from_it),
        cmocka_unit_test(sine_and_cosine_are_accurate_at_far_positions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
