// Each function reduces its argument and sums a Taylor series. rint, frexp and ldexp are exact.
#include "model/double_math.h"

#include <math.h>

#define LN2 0x1.62e42fefa39efp-1
#define LN2_REST 0x1.abc9e3b39803fp-56
#define HALF_PI_REST 0x1.1a62633145c07p-54

double exp_f64(double x) {
    double twos = rint(x / LN2);
    double r = fma(-twos, LN2_REST, fma(-twos, LN2, x));
    double sum = 1;
    for (int term = 14; term > 0; term--)
        sum = fma(sum, r / term, 1);
    return ldexp(sum, (int)twos);
}

double log_f64(double x) {
    int twos;
    double fraction = frexp(x, &twos);
    if (fraction < 0.75) {
        fraction *= 2;
        twos--;
    }
    double s = (fraction - 1) / (fraction + 1), sum = 0; // ln is twice the inverse tanh of s
    for (int power = 23; power > 0; power -= 2)
        sum = fma(sum, s * s, 1.0 / power);
    return fma(twos, LN2, 2 * s * sum);
}

void sincos_f64(double x, double *sine, double *cosine) {
    double quarters = rint(x / (PI / 2));
    double r = fma(-quarters, HALF_PI_REST, fma(-quarters, PI / 2, x));
    double odd = 1, even = 1;
    for (int term = 16; term > 0; term -= 2) {
        odd = fma(odd, -(r * r) / (term * (term + 1)), 1);
        even = fma(even, -(r * r) / (term * (term - 1)), 1);
    }
    const double turning[] = {r * odd, even, -(r * odd), -even};
    long quadrant = (long)quarters;
    *sine = turning[quadrant % 4];
    *cosine = turning[(quadrant + 1) % 4];
}
