// The training operations that take a row, a column or an element at a time.
#include "tests/conformance/cases.h"
#include "tests/conformance/trial.h"

typedef struct {
    int rows, cols;
    Values values;
} Extent;

static void check_extents(const Backend *backend, Scenario scenario) {
    static const int sizes[][2] = {{0, 9},     {3, 0},    {1, 1},    {2, 7},     {31, 31},
                                   {32, 32},   {33, 33},  {301, 65}, {7, 255},   {9, 576},
                                   {2, 1023},  {3, 1024}, {9, 1025}, {20, 2048}, {1024, 5},
                                   {1025, 40}, {9300, 3}, {3, 8263}, {2, 40001}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for (Values values = ORDINARY; values <= WIDE; values++) {
            Extent extent = {sizes[i][0], sizes[i][1], values};
            KernelLimits limits = kernels_least_limits();
            limits.rows = MAX(extent.rows, 1);
            limits.depth = limits.vocabulary = MAX(extent.cols, 1);
            limits.training = true;
            Backend sized = *backend; // a GPU may give each row a thousand threads
            sized.large = backend->devices[0]->kind == DEVICE_CUDA && extent.rows > 1000;
            CONFORM_IN_BOTH_FORMATS(&sized, limits, scenario, &extent, "%d x %d, %s values",
                                    extent.rows, extent.cols, values_names[values]);
        }
}

static Tensor given(Trial *trial, const char *name, const Extent *extent) {
    return input(trial, name, extent->rows, extent->cols, extent->values);
}

static Tensor operand(Trial *trial, const char *name, const Extent *extent) {
    return output(trial, name, trial->format, extent->rows, extent->cols);
}

static Tensor result(Trial *trial, const char *name, const Extent *extent) {
    return output(trial, name, FORMAT_F32, extent->rows, extent->cols);
}

static float *vector(Trial *trial, const char *name, int count) {
    return output(trial, name, FORMAT_F32, 1, count).data;
}

static void norm_scenario(Trial *trial, const void *context) {
    const Extent *extent = context;
    Tensor x = given(trial, "input", extent);
    const float *weight = input(trial, "weight", 1, extent->cols, extent->values).data;
    for (int overwrite = 0; overwrite < 2; overwrite++) {
        Tensor residual = given(trial, overwrite ? "overwritten residual" : "residual", extent);
        Tensor rounded = operand(trial, "rounded", extent);
        trial->k->norm_backward(trial->k, residual, rounded, given(trial, "gradient", extent), x,
                                weight, overwrite ? 1e-6f : 1e-5f, overwrite);
    }
}

void norm_backward_conforms(void **state) {
    check_extents(*state, norm_scenario);
}

static void swiglu_scenario(Trial *trial, const void *extent) {
    Tensor gate = given(trial, "gate", extent);
    Tensor up = given(trial, "up", extent);
    Tensor gradient = given(trial, "gradient", extent);
    Tensor gate_gradient = operand(trial, "gate gradient", extent);
    trial->k->swiglu_backward(trial->k, gate_gradient, operand(trial, "up gradient", extent),
                              gradient, gate, up);
}

void swiglu_backward_conforms(void **state) {
    check_extents(*state, swiglu_scenario);
}

// The last row has a logit that is not finite. Its gradient is unspecified, so it is replaced.
static void spoiled_loss(Trial *trial, const Extent *extent, const int32_t *targets) {
    static const float not_finite[] = {NAN, INFINITY, -INFINITY};
    const Kernels *k = trial->k;
    int last = extent->rows - 1, id = roll_below(&trial->dice, extent->cols);
    Tensor host = host_tensor(trial, FORMAT_F32, extent->rows, extent->cols, extent->values);
    *(float *)tensor_at(host, last, id) = not_finite[roll_below(&trial->dice, 3)];
    Tensor logits = upload(trial, "spoiled logits", host);
    Tensor gradient = operand(trial, "gradient beside a spoiled row", extent);
    k->cross_entropy(k, vector(trial, "spoiled logprobs", extent->rows), gradient, logits, targets,
                     1);
    k->round(k, tensor_rows(gradient, last, 1), tensor_rows(logits, last, 1));
}

static void loss_scenario(Trial *trial, const void *context) {
    const Extent *extent = context;
    const Kernels *k = trial->k;
    if (extent->cols == 0)
        return; // no target exists
    int32_t *ids = trial_alloc(trial, extent->rows, sizeof *ids);
    for (int row = 0; row < extent->rows; row++)
        ids[row] = row == 1 ? extent->cols - 1 : roll_below(&trial->dice, extent->cols);
    const int32_t *targets = upload_words(trial, "targets", ids, extent->rows * sizeof *ids);
    Tensor logits = given(trial, "logits", extent);
    k->cross_entropy(k, vector(trial, "logprobs alone", extent->rows), (Tensor){0}, logits, targets,
                     1);
    Tensor gradient = operand(trial, "gradient", extent);
    k->cross_entropy(k, vector(trial, "logprobs", extent->rows), gradient, logits, targets,
                     1.0f / 3000);
    if (extent->rows > 0)
        spoiled_loss(trial, extent, targets);
}

void cross_entropy_conforms(void **state) {
    check_extents(*state, loss_scenario);
}

static void add_scenario(Trial *trial, const void *extent) {
    const Kernels *k = trial->k;
    const Tensor none = {0};
    Tensor a = given(trial, "a", extent);
    Tensor b = given(trial, "b", extent);
    k->add(k, result(trial, "a + b", extent), a, b);
    k->add(k, result(trial, "0 + b", extent), none, b);
    k->add(k, result(trial, "0", extent), none, none);
    k->add(k, a, a, b);
    b.stride = 0; // a bias
    k->add(k, result(trial, "a + first row of b", extent), a, b);
}

void add_conforms(void **state) {
    check_extents(*state, add_scenario);
}

static void round_scenario(Trial *trial, const void *extent) {
    Tensor source = given(trial, "source", extent);
    trial->k->round(trial->k, operand(trial, "out", extent), source);
    source.stride = 0;
    trial->k->round(trial->k, operand(trial, "first row", extent), source);
}

void round_conforms(void **state) {
    check_extents(*state, round_scenario);
}

static void sums_scenario(Trial *trial, const void *extent) {
    Tensor source = given(trial, "source", extent);
    trial->k->column_sums(trial->k, vector(trial, "column sums", source.cols), source);
    trial->k->row_squares(trial->k, vector(trial, "row squares", source.rows), source);
}

void ordered_sums_conform(void **state) {
    check_extents(*state, sums_scenario);
}

// With wide values, a third of the elements are scaled down to where the moments are subnormal.
static float *adam_values(Trial *trial, const char *name, const Extent *extent, float shrink,
                          bool positive) {
    Tensor host = host_tensor(trial, FORMAT_F32, 1, extent->rows * extent->cols, extent->values);
    float *values = host.data;
    for (int i = 0; i < host.cols; i++) {
        if (extent->values == WIDE && i % 3 == 0)
            values[i] = (float)(roll_below(&trial->dice, 2001) - 1000) * shrink;
        values[i] = positive ? fabsf(values[i]) : values[i];
    }
    return upload(trial, name, host).data;
}

// One step of AdamW and one of Adam.
static void adam_scenario(Trial *trial, const void *context) {
    const Extent *extent = context;
    size_t count = (size_t)extent->rows * extent->cols;
    float *weights = adam_values(trial, "weights", extent, 0x1p-140f, false);
    float *means = adam_values(trial, "means", extent, 0x1p-140f, false);
    float *mean_squares = adam_values(trial, "mean squares", extent, 0x1p-145f, true);
    const float *gradients = adam_values(trial, "gradients", extent, 0x1p-75f, false);
    AdamStep step = {.gradient_scale = 0.37f,
                     .decay_factor = 0.9999f,
                     .one_minus_beta1 = 0.1f,
                     .beta2 = 0.95f,
                     .one_minus_beta2 = 0.05f,
                     .epsilon = 1e-8f,
                     .step_size = 8e-3f,
                     .root_correction = 0.2236068f};
    trial->k->adam(trial->k, weights, means, mean_squares, gradients, count, step);
    step.coupled_decay = 0.1f, step.decay_factor = 1, step.gradient_scale = 0x1p-66f;
    trial->k->adam(trial->k, weights, means, mean_squares, gradients, count, step);
}

void adam_conforms(void **state) {
    check_extents(*state, adam_scenario);
}
