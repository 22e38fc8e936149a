// The learning-rate schedule, the gradient's norm, clipping, and Adam and AdamW.
#pragma once

#include "model/job_config.h"
#include "train/parameters.h"

// What the peak rate is multiplied by at a step, counted from 1: warm-up, stable, decay.
double schedule_factor(Schedule schedule, int step);

// For update number `count`, from 1, of a gradient whose norm is `norm`.
AdamStep adam_step(OptimizerSettings settings, double rate, int count, float norm);

void parameter_update(const Parameters *parameters, Parameter *parameter, AdamStep step);

// Collects the sums of squares of the gradients' rows, weight by weight.
typedef struct {
    float *on_device, *on_host;
    int count;
    uint64_t *bins; // every rank's
} GradientNorm;

bool gradient_norm_create(Arena *arena, const Parameters *parameters, GradientNorm *norm,
                          Error *error);
void gradient_norm_add(GradientNorm *norm, const Parameters *parameters,
                       const Parameter *parameter);

// Collective. The norm of all that was added, after which it starts again.
bool gradient_norm_take(GradientNorm *norm, Group *everyone, float *value, Error *error);
