// The operations that take a row at a time.
#include "tests/conformance/cases.h"
#include "tests/conformance/trial.h"

typedef struct {
    int rows, cols;
    Values values;
} Shape;

static void check_shapes(const Backend *backend, Scenario scenario) {
    static const int sizes[][2] = {{0, 9},    {3, 0},    {1, 1},    {2, 7},     {5, 31},
                                   {4, 32},   {3, 33},   {300, 65}, {7, 255},   {1, 576},
                                   {2, 1023}, {3, 1024}, {9, 1025}, {40, 2048}, {2, 8263}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for (Values values = ORDINARY; values <= SPECIAL; values++) {
            Shape shape = {sizes[i][0], sizes[i][1], values};
            KernelLimits limits = kernels_least_limits();
            limits.rows = MAX(shape.rows, 1);
            limits.depth = MAX(shape.cols, 1);
            CONFORM_IN_BOTH_FORMATS(backend, limits, scenario, &shape, "%d x %d, %s values",
                                    shape.rows, shape.cols, values_names[values]);
        }
}

// Starts at any word of a block; the wide case carries into the counter's upper half.
static void fill_normal_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    NormalFill fill = {.deviation = 0.02f, .coverage = shape->values == SPECIAL ? 0.9973002f : 1};
    fill.source.seed = roll(&trial->dice);
    fill.source.stream = roll(&trial->dice);
    fill.first = shape->values == WIDE ? (1ULL << 34) - 7 : (uint64_t)roll_below(&trial->dice, 99);
    fill.stride = (uint64_t)shape->cols + roll_below(&trial->dice, 4);
    trial->k->fill_normal(trial->k, output(trial, "out", FORMAT_F32, shape->rows, shape->cols),
                          fill);
}

void fill_normal_conforms(void **state) {
    check_shapes(*state, fill_normal_scenario);
}

static void add_norm_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    const Kernels *k = trial->k;
    int rows = shape->rows, cols = shape->cols;
    Tensor residual = input(trial, "residual", rows, cols, shape->values);
    Tensor branch = input(trial, "branch", rows, cols, shape->values);
    const float *weight = input(trial, "weight", 1, cols, shape->values).data;
    Tensor unused = output(trial, "unused sum", FORMAT_F32, rows, cols);
    k->add_norm(k, output(trial, "normed alone", trial->format, rows, cols), unused, residual,
                (Tensor){0}, weight, 1e-5f);
    Tensor sum = output(trial, "sum", FORMAT_F32, rows, cols);
    k->add_norm(k, output(trial, "normed", trial->format, rows, cols), sum, residual, branch,
                weight, 1e-6f);
    k->add_norm(k, output(trial, "normed in place", trial->format, rows, cols), residual, residual,
                branch, weight, 0);
}

void add_norm_conforms(void **state) {
    check_shapes(*state, add_norm_scenario);
}

static void swiglu_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    Tensor gate = input(trial, "gate", shape->rows, shape->cols, shape->values);
    Tensor up = input(trial, "up", shape->rows, shape->cols, shape->values);
    trial->k->swiglu(trial->k, output(trial, "out", trial->format, shape->rows, shape->cols), gate,
                     up);
}

void swiglu_conforms(void **state) {
    check_shapes(*state, swiglu_scenario);
}

static void select_rows_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    int choices = shape->rows / 2 + 3;
    Tensor source = upload(trial, "source",
                           host_tensor(trial, trial->format, choices, shape->cols, shape->values));
    int32_t *indices = trial_alloc(trial, shape->rows, sizeof *indices);
    for (int row = 0; row < shape->rows; row++)
        indices[row] = roll_below(&trial->dice, choices);
    Tensor out = output(trial, "out", trial->format, shape->rows, shape->cols);
    trial->k->select_rows(trial->k, out, source,
                          upload_words(trial, "indices", indices, shape->rows * sizeof *indices));
}

void select_rows_conforms(void **state) {
    check_shapes(*state, select_rows_scenario);
}
