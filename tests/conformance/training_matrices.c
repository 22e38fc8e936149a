// pack_transposed, weight_gradient and embed_backward.
#include "kernels/backends.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/trial.h"

// The result is `rows` x `cols`, and `tokens` rows are added into it.
typedef struct {
    int rows, cols, tokens;
    Values values;
} Shape;

static void check(const Backend *backend, Scenario scenario, Shape shape) {
    KernelLimits limits = kernels_least_limits();
    limits.rows = MAX(shape.tokens, 1);
    limits.depth = MAX(MAX(shape.rows, shape.cols), 1);
    limits.vocabulary = MAX(shape.rows, 1);
    limits.training = true;
    Backend sized = sized_for(backend, 2.0 * shape.rows * shape.cols * shape.tokens);
    CONFORM_IN_BOTH_FORMATS(&sized, limits, scenario, &shape, "%d x %d, %d tokens, %s values",
                            shape.rows, shape.cols, shape.tokens, values_names[shape.values]);
}

// cuBLAS may add in any order, so it gets sums that have only one value.
static void check_product(const Backend *backend, Scenario scenario, Shape shape) {
    shape.values = backend->exact ? shape.values : INTEGERS;
    check(backend, scenario, shape);
}

// Packs up to three pieces, the middle one last, so that it must leave both neighbours alone.
static void pack_in_pieces(Trial *trial, Matrix matrix, Format format, Values values) {
    const Kernels *k = trial->k;
    Tensor source =
        upload(trial, "source", host_tensor(trial, format, matrix.cols, matrix.rows, values));
    int first = roll_below(&trial->dice, matrix.cols + 1) & ~1;
    int second = first + (roll_below(&trial->dice, matrix.cols - first + 1) & ~1);
    k->pack_transposed(k, matrix, second, tensor_rows(source, second, matrix.cols - second));
    k->pack_transposed(k, matrix, 0, tensor_rows(source, 0, first));
    k->pack_transposed(k, matrix, first, tensor_rows(source, first, second - first));
}

// The matrix is packed twice, as it is after each step of the optimizer, and read back whole.
static void pack_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    const Kernels *k = trial->k;
    size_t bytes = k->matrix_bytes(trial->format, shape->rows, shape->cols);
    Matrix matrix = {opaque_bytes(trial, "matrix", bytes, 0), trial->format, shape->rows,
                     shape->cols};
    Row *host_rows = trial_alloc(trial, shape->rows, sizeof *host_rows);
    for (int r = 0; r < shape->rows; r++)
        host_rows[r].token = r;
    const Row *rows = upload_words(trial, "rows", host_rows, shape->rows * sizeof *rows);
    Tensor x = upload_aligned(trial, "x", host_operand(trial, 3, shape->cols, shape->values));
    for (Format source = FORMAT_BF16; source <= FORMAT_F32; source++) {
        Tensor product = output(trial, "product", FORMAT_F32, x.rows, shape->rows);
        Tensor elements = output(trial, "elements", FORMAT_F32, shape->rows, shape->cols);
        pack_in_pieces(trial, matrix, source, shape->values);
        k->matmul(k, product, x, matrix);
        k->embed(k, elements, matrix, 0, rows);
    }
}

void pack_transposed_conforms(void **state) {
    static const int sizes[][2] = {{0, 5},   {5, 0},    {1, 1},    {15, 7},   {16, 128},  {32, 64},
                                   {65, 66}, {33, 129}, {64, 254}, {259, 48}, {130, 1031}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for (Values values = ORDINARY; values <= WIDE; values++)
            check_product(*state, pack_scenario,
                          (Shape){sizes[i][0], sizes[i][1], sizes[i][0] + 3, values});
}

static void gradient_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    const Kernels *k = trial->k;
    int tokens = shape->tokens;
    Tensor gradient =
        upload(trial, "gradient", host_operand(trial, tokens, shape->rows, shape->values));
    Tensor x = upload_aligned(trial, "x", host_operand(trial, tokens, shape->cols, shape->values));
    k->weight_gradient(k, output(trial, "out", FORMAT_F32, shape->rows, shape->cols), gradient, x,
                       false);
    Tensor resumed = input(trial, "resumed", shape->rows, shape->cols, shape->values);
    int cut = DOT_BLOCK * roll_below(&trial->dice, tokens / DOT_BLOCK + 1);
    k->weight_gradient(k, resumed, tensor_rows(gradient, 0, cut), tensor_rows(x, 0, cut), true);
    k->weight_gradient(k, resumed, tensor_rows(gradient, cut, tokens - cut),
                       tensor_rows(x, cut, tokens - cut), true);
}

void weight_gradient_conforms_at_every_edge(void **state) {
    static const int sides[] = {0,  1,  2,  3,  5,  6,  7,  8,  9,   15,  16,  17, 31,
                                32, 33, 47, 48, 49, 63, 64, 65, 127, 128, 129, 257};
    static const int tokens[] = {0,  1,   2,   3,   7,   8,   15,  16,  17,  33,
                                 64, 126, 127, 128, 129, 130, 255, 256, 257, 1025};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        check_product(*state, gradient_scenario, (Shape){sides[i], 37, 141, (Values)(i % 2)});
        check_product(*state, gradient_scenario, (Shape){24, sides[i], 133, (Values)(i / 2 % 2)});
    }
    for (size_t i = 0; i < COUNT_OF(tokens); i++)
        for (Values values = ORDINARY; values <= WIDE; values++)
            check_product(*state, gradient_scenario, (Shape){19, 42, tokens[i], values});
}

void weight_gradient_conforms_on_large_shapes(void **state) {
    static const int shapes[][3] = {{20, 24, 8321}, {192, 136, 600}, {4099, 30, 140},
                                    {9, 2100, 258}, {700, 830, 260}, {1403, 1530, 131}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        check_product(*state, gradient_scenario,
                      (Shape){shapes[i][0], shapes[i][1], shapes[i][2], ORDINARY});
}

static void variants_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    Kernels k = *trial->k;
    Tensor gradient = upload_aligned(
        trial, "gradient", host_operand(trial, shape->tokens, shape->rows, shape->values));
    Tensor x =
        upload_aligned(trial, "x", host_operand(trial, shape->tokens, shape->cols, shape->values));
    for (k.variant = TENSOR_SMALL_WARPS; k.variant <= TENSOR_WIDE_GROUPS; k.variant++) {
        Tensor out = output_aligned(trial, "out", FORMAT_F32, shape->rows, shape->cols);
        k.weight_gradient(&k, out, gradient, x, false);
        k.weight_gradient(&k, out, gradient, x, true);
    }
}

void weight_gradient_follows(void **state) {
    static const int shapes[][3] = {{3, 5, 0},    {1, 1, 1},     {17, 33, 15}, {9, 130, 33},
                                    {33, 9, 128}, {20, 41, 257}, {5, 7, 2100}, {260, 140, 150}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        for (Values values = ORDINARY; values <= WIDE; values++)
            check_product(*state, gradient_scenario,
                          (Shape){shapes[i][0], shapes[i][1], shapes[i][2], values});
    if (!uses_warpgroups(*state))
        return;
    // Laps of the ring, with whole tiles too, and several tiles for a thread block.
    check(*state, variants_scenario, (Shape){8, 9, 500, WIDE});
    check(*state, variants_scenario, (Shape){130, 260, 14, WIDE});
    check(*state, variants_scenario, (Shape){130, 260, 500, WIDE});
    check(*state, variants_scenario, (Shape){3, 40000, 70, WIDE});
}

// Some tokens lie on each side of the table, and about a third are one and the same.
static void embed_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    int first_token = 2 + roll_below(&trial->dice, 1000);
    Row *rows = trial_alloc(trial, shape->tokens, sizeof *rows);
    for (int r = 0; r < shape->tokens; r++) {
        bool common = roll_below(&trial->dice, 3) == 0;
        int entry = common ? shape->rows / 2 : roll_below(&trial->dice, shape->rows + 4) - 2;
        rows[r] = (Row){.token = first_token + entry, .position = r};
    }
    Tensor table = input(trial, "table", shape->rows, shape->cols, shape->values);
    Tensor gradient = input(trial, "gradient", shape->tokens, shape->cols, shape->values);
    trial->k->embed_backward(trial->k, table, first_token, gradient,
                             upload_words(trial, "rows", rows, shape->tokens * sizeof *rows));
}

void embed_backward_conforms(void **state) {
    static const int shapes[][3] = {{0, 9, 4},      {4, 0, 3},      {5, 9, 0},      {1, 1, 1},
                                    {3, 7, 33},     {50, 33, 257},  {700, 65, 300}, {9, 576, 64},
                                    {20, 1031, 70}, {300, 17, 4200}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        for (Values values = ORDINARY; values <= WIDE; values++)
            check(*state, embed_scenario,
                  (Shape){shapes[i][0], shapes[i][1], shapes[i][2], values});
}
