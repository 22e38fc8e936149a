#include "bench/operators.h"

#include "base/numbers.h"

#include <limits.h>

typedef struct {
    Tensor x, weight, out, given, gradient, x_gradient, rounded, weight_gradient;
} Norm;

static bool prepare_norm(Work *work, Error *error) {
    int rows = work->shape.size[0], cols = work->shape.size[1];
    Format format = work->limits.format;
    Norm *s;
    work->limits.rows = rows;
    work->limits.depth = cols;
    TRY(ALLOC(work->arena, s, 1, error) && work_open_kernels(work, error) &&
        work_random(work, FORMAT_F32, rows, cols, &s->x, error) &&
        work_random(work, FORMAT_F32, 1, cols, &s->weight, error) &&
        work_output(work, work->forward, format, rows, cols, &s->out, error));
    TRY(!work->backward ||
        (work_random(work, FORMAT_F32, rows, cols, &s->given, error) &&
         work_tensor(work, FORMAT_F32, rows, cols, &s->gradient, error) &&
         work_tensor(work, format, rows, cols, &s->rounded, error) &&
         work_output(work, true, FORMAT_F32, rows, cols, &s->x_gradient, error) &&
         work_output(work, true, FORMAT_F32, 1, cols, &s->weight_gradient, error)));
    double size = (double)format_size(format);
    work->bytes = (work->forward * (4 + size) + work->backward * (12 + size)) * rows * cols;
    work->state = s;
    return true;
}

static bool run_norm(Work *work, Error *error) {
    (void)error;
    const float epsilon = 1e-5f;
    const Kernels *k = &work->k;
    const Norm *s = work->state;
    if (work->forward)
        k->add_norm(k, s->out, s->x, s->x, (Tensor){0}, s->weight.data, epsilon);
    if (work->backward) {
        k->add(k, s->gradient, (Tensor){0}, s->given); // norm_backward overwrites it
        k->norm_backward(k, s->x_gradient, s->rounded, s->gradient, s->x, s->weight.data, epsilon,
                         true);
        k->column_sums(k, s->weight_gradient.data, s->gradient);
    }
    return true;
}

typedef struct {
    Tensor logits;
    void *requests, *results;
} Sample;

static bool prepare_sample(Work *work, Error *error) {
    int rows = work->shape.size[0], vocabulary = work->shape.size[1];
    Sample *s;
    SampleRequest *requests;
    work->limits.rows = work->limits.sample_rows = rows;
    work->limits.vocabulary = vocabulary;
    TRY(ALLOC(work->arena, s, 1, error) && ALLOC(work->arena, requests, rows, error));
    for (int row = 0; row < rows; row++)
        requests[row] = (SampleRequest){.source = {0, row},
                                        .given_token = CHOOSE_TOKEN,
                                        .temperature = 0.7f,
                                        .top_k = 50,
                                        .top_p = 0.9f};
    TRY(work_open_kernels(work, error) &&
        work_random(work, FORMAT_F32, rows, vocabulary, &s->logits, error) &&
        work_upload(work, requests, rows * sizeof *requests, &s->requests, error) &&
        work_bytes(work, rows * sizeof(SampleResult), &s->results, error));
    work->outputs[work->output_count++] =
        tensor_dense(s->results, FORMAT_F32, rows, sizeof(SampleResult) / sizeof(float));
    work->bytes = 4.0 * rows * vocabulary;
    work->state = s;
    return true;
}

static bool run_sample(Work *work, Error *error) {
    (void)error;
    const Sample *s = work->state;
    work->k.sample(&work->k, s->results, s->logits, s->requests);
    return true;
}

static bool prepare_gather(Work *work, Error *error) {
    Group *group = work->group;
    int rows = work->shape.size[0], share = work->shape.size[1];
    Tensor whole, random;
    if (share > INT_MAX / group->size)
        return BAD_INPUT(error, "too many columns");
    TRY(work_open_kernels(work, error) &&
        work_output(work, true, FORMAT_F32, rows, share * group->size, &whole, error) &&
        work_random(work, FORMAT_F32, rows, whole.cols, &random, error) &&
        group_reserve(work->arena, group, rows * tensor_row_bytes(whole), error));
    work->device->copy(work->device, tensor_cols(whole, group->rank * share, share),
                       tensor_cols(random, group->rank * share, share));
    work->bytes = 4.0 * rows * whole.cols;
    return true;
}

static bool run_gather(Work *work, Error *error) {
    Tensor whole = work->outputs[0];
    return group_gather_columns(work->group, whole, split_evenly(whole.cols, work->group->size),
                                error);
}

// A CPU's shapes are those of Llama 3.2 1B, and a GPU's those of Llama 3.1 8B.
static const BenchShape cpu_norms[] = {{{1, 2048}}, {{32, 2048}}, {{1024, 2048}}, {{0}}};
static const BenchShape gpu_norms[] = {{{1, 4096}}, {{64, 4096}}, {{8192, 4096}}, {{0}}};
static const BenchShape samples[] = {{{1, 49152}}, {{1, 128256}}, {{32, 128256}}, {{0}}};
static const BenchShape gathers[] = {{{1, 256}}, {{1, 16384}}, {{256, 1024}}, {{0}}};

static const Operator norm_operator = {"rmsnorm",
                                       "(M, H)",
                                       2,
                                       {cpu_norms, gpu_norms},
                                       .has_backward = true,
                                       .prepare = prepare_norm,
                                       .run = run_norm};
static const Operator sample_operator = {
    "sample",           "(Batch, Vocabulary)", 2,
    {samples, samples}, .discrete = true,      .prepare = prepare_sample,
    .run = run_sample};
static const Operator gather_operator = {"all_gather",
                                         "(Rows, ColumnsPerRank)",
                                         2,
                                         {gathers, gathers},
                                         .collective = true,
                                         .discrete = true,
                                         .prepare = prepare_gather,
                                         .run = run_gather};

const char *const operator_names[] = {"matmul", "attention",  "rmsnorm",
                                      "sample", "all_gather", NULL};
const Operator *const operators[] = {&matmul_operator, &attention_operator, &norm_operator,
                                     &sample_operator, &gather_operator};
