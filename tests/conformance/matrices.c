// pack, embed and matmul. A packed matrix is opaque, so it is judged by what the others make of it.
#include "tests/conformance/cases.h"
#include "tests/conformance/trial.h"

typedef struct {
    int rows, outputs, depth;
    Values values;
    Format source;
} Shape;

// Packs up to three pieces, the middle one last, so that it must leave both neighbours alone.
static Matrix packed_matrix(Trial *trial, const Shape *shape) {
    const Kernels *k = trial->k;
    int rows = shape->outputs, cols = shape->depth;
    Tensor source =
        upload(trial, "source", host_tensor(trial, shape->source, rows, cols, shape->values));
    void *data = opaque_bytes(trial, "matrix", k->matrix_bytes(trial->format, rows, cols), 0);
    Matrix matrix = {data, trial->format, rows, cols};
    int first = roll_below(&trial->dice, rows + 1);
    int second = first + roll_below(&trial->dice, rows - first + 1);
    k->pack(k, matrix, second, tensor_rows(source, second, rows - second));
    k->pack(k, matrix, 0, tensor_rows(source, 0, first));
    k->pack(k, matrix, first, tensor_rows(source, first, second - first));
    return matrix;
}

// Looks up every token of the table, and the two on each side of it.
static void embed_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    Matrix table = packed_matrix(trial, shape);
    int first_token = 2 + roll_below(&trial->dice, 1000);
    Row *rows = trial_alloc(trial, shape->rows, sizeof *rows);
    for (int r = 0; r < shape->rows; r++)
        rows[r] = (Row){.token = first_token + shape->outputs + 1 - r, .position = r};
    Tensor out = output(trial, "out", FORMAT_F32, shape->rows, shape->depth);
    const Row *device_rows = upload_words(trial, "rows", rows, shape->rows * sizeof *rows);
    trial->k->embed(trial->k, tensor_rows(out, 0, 0), table, first_token, device_rows);
    trial->k->embed(trial->k, out, table, first_token, device_rows);
}

static void matmul_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    Matrix weight = packed_matrix(trial, shape);
    Tensor x =
        upload_aligned(trial, "x", host_operand(trial, shape->rows, shape->depth, shape->values));
    trial->k->matmul(trial->k, output(trial, "out", FORMAT_F32, shape->rows, shape->outputs), x,
                     weight);
}

enum { MOST_VARIANTS = 8 };

// The reference, and a back end that runs out of variants, repeat the first.
static void variants_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    Matrix weight = packed_matrix(trial, shape);
    Tensor x =
        upload_aligned(trial, "x", host_operand(trial, shape->rows, shape->depth, shape->values));
    Kernels k = *trial->k;
    for (int variant = 1; variant < MOST_VARIANTS; variant++) {
        k.variant = variant < k.variant_count ? variant : 0;
        k.matmul(&k, output(trial, "out", FORMAT_F32, shape->rows, shape->outputs), x, weight);
    }
}

static void swiglu_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    Matrix weight = packed_matrix(trial, shape);
    Tensor x =
        upload_aligned(trial, "x", host_operand(trial, shape->rows, shape->depth, shape->values));
    size_t bytes = sizeof(float) * shape->rows * shape->outputs;
    Tensor gate_up = tensor_dense(opaque_bytes(trial, "gate and up", bytes, 0xff), FORMAT_F32,
                                  shape->rows, shape->outputs);
    Kernels k = *trial->k;
    for (int variant = 0; variant < MOST_VARIANTS; variant++) {
        k.variant = variant < k.variant_count ? variant : 0;
        Tensor out = (variant + 1 < MOST_VARIANTS ? output_aligned : output)(
            trial, "out", trial->format, shape->rows, shape->outputs / 2);
        kernels_matmul_swiglu(&k, out, gate_up, x, weight);
    }
}

static void check(const Backend *backend, Scenario scenario, Shape shape) {
    KernelLimits limits = kernels_least_limits();
    limits.rows = MAX(shape.rows, 1);
    limits.depth = MAX(shape.depth, 1);
    limits.vocabulary = MAX(shape.outputs, 1);
    Backend sized = sized_for(backend, (double)shape.rows * shape.outputs * shape.depth);
    CONFORM_IN_BOTH_FORMATS(&sized, limits, scenario, &shape,
                            "%d rows, a matrix of %d x %d, %s values in format %d", shape.rows,
                            shape.outputs, shape.depth, values_names[shape.values], shape.source);
}

void pack_and_embed_conform(void **state) {
    static const int sizes[][2] = {{0, 5},    {5, 0},    {1, 1},    {15, 7},    {16, 128},
                                   {33, 129}, {64, 254}, {259, 48}, {130, 1031}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for (Format source = FORMAT_BF16; source <= FORMAT_F16; source++)
            for (Values values = WIDE; values <= SPECIAL; values++)
                check(*state, embed_scenario,
                      (Shape){sizes[i][0] + 4, sizes[i][0], sizes[i][1], values, source});
}

// cuBLAS may add in any order, so it gets sums that have only one value.
static void check_matmul(const Backend *backend, int rows, int outputs, int depth, Values values) {
    Format source = (Format)((rows + outputs + depth) % 3);
    check(backend, matmul_scenario,
          (Shape){rows, outputs, depth, backend->exact ? values : INTEGERS, source});
}

void matmul_conforms_at_every_edge(void **state) {
    static const int rows[] = {23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 127, 128, 129, 257};
    static const int outputs[] = {0,  1,  7,  8,  9,  15,  16,  17,  31,  32,  33,
                                  48, 63, 64, 65, 80, 112, 127, 128, 129, 255, 257};
    static const int depths[] = {0,  1,   2,   3,   7,   8,   9,   15,  16,  17,  31,   33,  63,
                                 64, 126, 127, 128, 129, 130, 255, 256, 257, 576, 1023, 1025};
    static const int batches[] = {1, 3, 37};
    for (int count = 0; count <= 18; count++)
        for (Values values = ORDINARY; values <= SPECIAL; values++)
            check_matmul(*state, count, 150 + count, 259, values);
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        check_matmul(*state, rows[i], 70, 141, (Values)(i % 3));
    for (size_t b = 0; b < COUNT_OF(batches); b++) {
        for (size_t i = 0; i < COUNT_OF(outputs); i++)
            check_matmul(*state, batches[b], outputs[i], 131, (Values)((i + b) % 3));
        for (size_t i = 0; i < COUNT_OF(depths); i++)
            check_matmul(*state, batches[b], 41, depths[i], (Values)((i + b) % 3));
    }
}

void matmul_conforms_on_large_shapes(void **state) {
    static const int shapes[][3] = {{1, 4099, 300},  {1, 100, 8321},    {2, 40, 14336},
                                    {8, 520, 2048},  {5, 2100, 130},    {20, 50, 4229},
                                    {301, 270, 258}, {600, 33, 140},    {333, 450, 259},
                                    {700, 830, 260}, {1403, 1530, 131}, {520, 17, 4229}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        check_matmul(*state, shapes[i][0], shapes[i][1], shapes[i][2], ORDINARY);
    if (((const Backend *)*state)->devices[0]->kind == DEVICE_CUDA) // its light strips
        check_matmul(*state, 1, 4300, 4229, ORDINARY);
}

void matmul_conforms_in_every_variant(void **state) {
    static const int shapes[][2] = {{1, 230}, {4, 70}, {7, 37}, {13, 37}, {49, 33}};
    const Backend *backend = *state;
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        check(backend, variants_scenario,
              (Shape){shapes[i][0], shapes[i][1], 141, backend->exact ? ORDINARY : INTEGERS});
    if (!uses_warpgroups(backend))
        return;
    // Laps of the ring, whole tiles, and several tiles for a thread block; in small cases too.
    check(backend, variants_scenario, (Shape){2, 9, 1100, WIDE});
    check(backend, variants_scenario, (Shape){130, 260, 29, WIDE});
    check(backend, variants_scenario, (Shape){1, 4300, 3, WIDE});
    check(backend, variants_scenario, (Shape){130, 260, 1100, WIDE});
    for (int rows = 1; rows <= 2; rows++) { // one row has a kernel of its own
        check_matmul(backend, rows, 9, 6500, WIDE);
        check_matmul(backend, rows, 6000, 3, WIDE); // the widths that no variant asks for
        check_matmul(backend, rows, 8000, 3, WIDE);
    }
    check_matmul(backend, 1, 3, 32768, WIDE); // the deepest row that it takes, and the next
    check_matmul(backend, 1, 3, 32769, WIDE);
    // Several stages, and then several tiles, at its widths of 48 and 32.
    check_matmul(backend, 1, 4300, 200, WIDE);
    check_matmul(backend, 1, 18000, 1100, WIDE);
    check_matmul(backend, 1, 12500, 4229, WIDE);
    check(backend, variants_scenario, (Shape){2, 40000, 130, SPECIAL});
}

void matmul_swiglu_conforms(void **state) {
    static const int shapes[][3] = {{0, 16, 9},       {1, 0, 9},    {2, 16, 0},   {1, 16, 4229},
                                    {1, 80, 141},     {2, 30, 141}, {3, 272, 70}, {4, 48, 259},
                                    {9, 48, 33},      {70, 272, 9}, {1, 5008, 3}, {1, 8208, 3},
                                    {300, 2064, 130}, {1, 32, 4229}};
    const Backend *backend = *state;
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        check(backend, swiglu_scenario,
              (Shape){shapes[i][0], shapes[i][1], shapes[i][2],
                      backend->exact ? (Values)(i % 4 == 3 ? SPECIAL : ORDINARY) : INTEGERS});
    if (!uses_warpgroups(backend))
        return;
    check(backend, swiglu_scenario, (Shape){2, 5008, 3, ORDINARY}); // the strips of other widths
    check(backend, swiglu_scenario, (Shape){2, 8208, 3, ORDINARY});
}

void matmul_follows(void **state) {
    static const int shapes[][3] = {{0, 5, 9},    {3, 0, 9},    {2, 9, 0},     {1, 1, 1},
                                    {1, 131, 15}, {2, 33, 16},  {15, 17, 17},  {16, 31, 31},
                                    {17, 32, 33}, {5, 47, 127}, {3, 129, 128}, {33, 9, 129},
                                    {1, 70, 577}, {4, 260, 290}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        for (Values values = ORDINARY; values <= SPECIAL; values++)
            check_matmul(*state, shapes[i][0], shapes[i][1], shapes[i][2], values);
    check_matmul(*state, 520, 3, 4229, ORDINARY); // the depth comes in pieces
    check_matmul(*state, 270, 140, 130, WIDE);
}
