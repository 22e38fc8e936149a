// The scalar arithmetic of the backward pass and the optimizer, for C and CUDA. It is part of
// ARITHMETIC_VERSION.
#pragma once

#include "kernels/arithmetic.h"

// `log_sum` is the largest score of the query's row plus the log of its softmax denominator.
ARITHMETIC float attention_probability(float dot, float scale, float log_sum) {
    return exp_f32(dot * scale - log_sum);
}

// The gradient of a query-key dot product. `value_dot` is dot(value, output gradient), and `delta`
// the sum of output * output gradient.
ARITHMETIC float score_gradient(float probability, float value_dot, float delta, float scale) {
    return probability * (value_dot - delta) * scale;
}

typedef struct {
    float gate, up;
} SwigluGradients;

ARITHMETIC SwigluGradients swiglu_gradients(float gate, float up, float gradient) {
    float sigmoid = 1.0f / (1.0f + exp_f32(-gate));
    SwigluGradients gradients = {gradient * up * (sigmoid * fmaf(gate, 1.0f - sigmoid, 1.0f)),
                                 gradient * (gate * sigmoid)};
    return gradients;
}

// `unit` is input * scale, `weighted` is gradient * weight, and `mean` is that of their products.
ARITHMETIC float norm_gradient(float unit, float weighted, float mean, float scale) {
    return (weighted - unit * mean) * scale;
}

// `weight` is exp(logit - largest logit), and `inverse_total` one over the row's sum of those.
ARITHMETIC float logit_gradient(float weight, float inverse_total, int is_target, float scale) {
    return (weight * inverse_total - (is_target ? 1.0f : 0.0f)) * scale;
}

// One step of Adam, which has `coupled_decay`, or of AdamW, which has `decay_factor`.
typedef struct {
    float gradient_scale; // from clipping
    float coupled_decay, decay_factor;
    float one_minus_beta1, beta2, one_minus_beta2, epsilon;
    float step_size;       // the learning rate over the first bias correction
    float root_correction; // the square root of the second
} AdamStep;

typedef struct {
    float weight, mean, mean_square;
} AdamState;

ARITHMETIC AdamState adam_update(AdamStep step, AdamState old, float gradient) {
    float g = fmaf(step.coupled_decay, old.weight, gradient * step.gradient_scale);
    float mean = fmaf(g - old.mean, step.one_minus_beta1, old.mean);
    float mean_square = fmaf(g * step.one_minus_beta2, g, old.mean_square * step.beta2);
    float direction = mean / (sqrtf(mean_square) / step.root_correction + step.epsilon);
    AdamState updated = {fmaf(-step.step_size, direction, old.weight * step.decay_factor), mean,
                         mean_square};
    return updated;
}
