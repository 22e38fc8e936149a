// Double-precision functions for tables and schedules, good to about 1e-15. They are the project's
// own because libm's results differ between machines.
#pragma once

#define PI 0x1.921fb54442d18p+1

// For x from -700 to 700.
double exp_f64(double x);

// For a positive, finite x.
double log_f64(double x);

// For x from 0 to 2^31.
void sincos_f64(double x, double *sine, double *cosine);
