// The matrix product and its two gradients, in the operands' format or cast to float8.
#include "base/numbers.h"
#include "bench/operators.h"

// out = x times the transpose of a weight that has copies.
typedef struct {
    Tensor out, x;
    Float8Tensor cast_x, cast_weight;
    Copies copies;
} Product;

typedef struct {
    Product forward, to_input, to_weight;
    Tensor x, gradient;
} Matmul;

static bool pack_copies(Work *work, Tensor source, bool transposed, Copies *copies, Error *error) {
    const Kernels *k = &work->k;
    Matrix matrix = {NULL, k->limits.format, transposed ? source.cols : source.rows,
                     transposed ? source.rows : source.cols};
    TRY(copies_create(work, k->matrix_bytes(matrix.format, matrix.rows, matrix.cols), copies,
                      error));
    matrix.data = copies->data;
    (transposed ? k->pack_transposed : k->pack)(k, matrix, 0, source);
    copies_spread(work, copies);
    return true;
}

// With one scale for the tensor. Without `copies` there is only one.
static bool cast(Work *work, Tensor source, Format format, bool transposed, Float8Tensor *out,
                 Copies *copies, Error *error) {
    const Kernels *k = &work->k;
    int rows = transposed ? source.cols : source.rows,
        cols = transposed ? source.rows : source.cols;
    Tensor values = {NULL, format, rows, cols, ROUND_UP((size_t)cols, 16)};
    void *largest;
    TRY(work_bytes(work, sizeof(float), &largest, error) &&
        (copies ? copies_create(work, rows * values.stride, copies, error)
                : work_bytes(work, rows * values.stride, &values.data, error)));
    if (copies)
        values.data = copies->data;
    *out = (Float8Tensor){values, largest};
    k->largest_magnitudes(k, out->largest, source, SPAN_TENSOR);
    k->cast_float8(k, *out, source, transposed);
    if (copies)
        copies_spread(work, copies);
    return true;
}

static bool prepare_product(Work *work, Tensor x, Format float8_format, Tensor weight,
                            bool transposed, Product *product, Error *error) {
    product->x = x;
    TRY(work_output(work, true, FORMAT_F32, x.rows, transposed ? weight.cols : weight.rows,
                    &product->out, error));
    if (!work->limits.float8_cores)
        return pack_copies(work, weight, transposed, &product->copies, error);
    return cast(work, x, float8_format, false, &product->cast_x, NULL, error) &&
           cast(work, weight, FORMAT_E4M3, transposed, &product->cast_weight, &product->copies,
                error);
}

static bool prepare_backward(Work *work, Matmul *s, Tensor weight, Error *error) {
    Product *to_weight = &s->to_weight;
    TRY(work_random(work, s->x.format, s->x.rows, weight.rows, &s->gradient, error) &&
        prepare_product(work, s->gradient, FORMAT_E5M2, weight, true, &s->to_input, error) &&
        work_output(work, true, FORMAT_F32, weight.rows, weight.cols, &to_weight->out, error));
    return !work->limits.float8_cores ||
           (cast(work, s->gradient, FORMAT_E5M2, true, &to_weight->cast_x, NULL, error) &&
            cast(work, s->x, FORMAT_E4M3, true, &to_weight->cast_weight, NULL, error));
}

static bool prepare(Work *work, Error *error) {
    int m = work->shape.size[0], n = work->shape.size[1], depth = work->shape.size[2];
    Format format = work->limits.format;
    Matmul *s;
    Tensor weight;
    work->limits.rows = m;
    work->limits.depth = MAX(depth, work->backward ? n : 0);
    TRY(ALLOC(work->arena, s, 1, error) && work_open_kernels(work, error) &&
        work_random(work, format, m, depth, &s->x, error) &&
        work_random(work, FORMAT_F32, n, depth, &weight, error));
    TRY(!work->forward ||
        prepare_product(work, s->x, FORMAT_E4M3, weight, false, &s->forward, error));
    TRY(!work->backward || prepare_backward(work, s, weight, error));
    double size = work->limits.float8_cores ? 1 : (double)format_size(format);
    double xs = (double)m * depth, outs = (double)m * n, weights = (double)n * depth;
    work->flops = 2 * m * weights * (work->forward + 2 * work->backward);
    work->bytes = work->forward * (size * (xs + weights) + 4 * outs) +
                  work->backward * (size * (xs + weights + outs) + 4 * (xs + weights));
    work->state = s;
    return true;
}

static void multiply(const Kernels *k, Product *product, int chain) {
    void *weight = product->cast_weight.values.data = copies_take(&product->copies);
    if (k->limits.float8_cores)
        k->matmul_float8(k, product->out, product->cast_x, product->cast_weight, chain);
    else
        k->matmul(k, product->out, product->x,
                  (Matrix){weight, k->limits.format, product->out.cols, product->x.cols});
}

static bool run(Work *work, Error *error) {
    (void)error;
    const Kernels *k = &work->k;
    Matmul *s = work->state;
    if (work->forward)
        multiply(k, &s->forward, SINGLE_CHAIN);
    if (!work->backward)
        return true;
    multiply(k, &s->to_input, DOT_BLOCK);
    if (k->limits.float8_cores)
        k->matmul_float8(k, s->to_weight.out, s->to_weight.cast_x, s->to_weight.cast_weight,
                         DOT_BLOCK);
    else
        k->weight_gradient(k, s->to_weight.out, s->gradient, s->x, false);
    return true;
}

// A CPU's shapes are those of Llama 3.2 1B, and a GPU's those of Llama 3.1 8B.
static const BenchShape cpu_shapes[] = {
    {{1, 8192, 2048}}, {{1, 2048, 8192}}, {{32, 2048, 2048}}, {{256, 2048, 2048}}, {{0}}};
static const BenchShape gpu_shapes[] = {
    {{1, 6144, 4096}},    {{1, 28672, 4096}},    {{1, 4096, 14336}},    {{64, 28672, 4096}},
    {{2048, 6144, 4096}}, {{2048, 28672, 4096}}, {{2048, 4096, 14336}}, {{0}}};

const Operator matmul_operator = {"matmul",
                                  "(M, N, K)",
                                  3,
                                  {cpu_shapes, gpu_shapes},
                                  .has_backward = true,
                                  .has_products = true,
                                  .prepare = prepare,
                                  .run = run};
