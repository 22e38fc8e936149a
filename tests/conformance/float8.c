// largest_magnitudes, cast_float8 and matmul_float8.
#include "kernels/backends.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/trial.h"

typedef struct {
    int rows, cols, outputs;
    Values values;
    int variant;
} Shape;

// Tensor cores read only aligned rows.
static Tensor output_for(Trial *trial, const char *name, Format format, int rows, int cols) {
    return (trial->k->limits.float8_cores ? output_aligned : output)(trial, name, format, rows,
                                                                     cols);
}

static Float8Tensor cast(Trial *trial, Tensor source, Format format, ScaleSpan span) {
    const Kernels *k = trial->k;
    bool transposed = span == SPAN_COLUMN;
    Float8Tensor out = {.per_row = span != SPAN_TENSOR, .power_of_two = span == SPAN_ROW};
    out.largest = output(trial, "largest", FORMAT_F32, 1, span_count(source, span)).data;
    out.values = output_for(trial, "cast", format, transposed ? source.cols : source.rows,
                            transposed ? source.rows : source.cols);
    k->largest_magnitudes(k, out.largest, source, span);
    k->cast_float8(k, out, source, transposed);
    return out;
}

static void cast_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    Tensor source = (trial->k->limits.float8_cores ? upload_aligned : upload)(
        trial, "source",
        host_tensor(trial, trial->format, shape->rows, shape->cols, shape->values));
    for (Format format = FORMAT_E4M3; format <= FORMAT_E5M2; format++)
        for (ScaleSpan span = SPAN_TENSOR; span <= SPAN_COLUMN; span++)
            cast(trial, source, format, span);
    if (trial->k->limits.float8_cores) // whose limits allow only bf16
        cast(
            trial,
            upload_aligned(trial, "f32",
                           host_tensor(trial, FORMAT_F32, shape->rows, shape->cols, shape->values)),
            FORMAT_E4M3, SPAN_COLUMN);
    Float8Tensor first = cast(trial, source, FORMAT_E4M3, SPAN_TENSOR), again = first;
    again.values = output_for(trial, "copy", FORMAT_E4M3, source.rows, source.cols);
    trial->k->cast_float8(trial->k, again, first.values, false);
    again.values = output_for(trial, "transposed copy", FORMAT_E4M3, source.cols, source.rows);
    trial->k->cast_float8(trial->k, again, first.values, true);
}

// A GPU rounds with an instruction. The scale is 1, so values beyond the format's are clamped.
static void every_value_scenario(Trial *trial, const void *context) {
    (void)context;
    Tensor all = host_tensor(trial, FORMAT_BF16, 256, 256, ORDINARY);
    for (int bits = 0; bits <= UINT16_MAX; bits++)
        *(uint16_t *)tensor_at(all, bits / 256, bits % 256) = (uint16_t)bits;
    Tensor source = upload_aligned(trial, "source", all);
    for (Format format = FORMAT_E4M3; format <= FORMAT_E5M2; format++) {
        float largest = float8_largest(format);
        Float8Tensor out = {.values = output_aligned(trial, "cast", format, 256, 256),
                            .largest = upload_words(trial, "largest", &largest, sizeof largest)};
        trial->k->cast_float8(trial->k, out, source, false);
    }
}

void float8_casts_conform(void **state) {
    static const int sizes[][2] = {{0, 9},    {3, 0},    {1, 1},    {5, 33},
                                   {131, 48}, {3, 1100}, {300, 129}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for (Values values = ORDINARY; values <= SPECIAL; values++) {
            Shape shape = {sizes[i][0], sizes[i][1], 0, values};
            CONFORM_IN_BOTH_FORMATS(*state, kernels_least_limits(), cast_scenario, &shape,
                                    "%d x %d, %s values", shape.rows, shape.cols,
                                    values_names[values]);
        }
    // A GPU's patches.
    static const int aligned[][2] = {{16, 4}, {80, 272}, {144, 36}};
    KernelLimits limits = kernels_least_limits();
    limits.float8_cores = true;
    for (size_t i = 0; i < COUNT_OF(aligned) && uses_warpgroups(*state); i++)
        for (Values values = ORDINARY; values <= SPECIAL; values++)
            conform(
                *state, limits, cast_scenario, &(Shape){aligned[i][0], aligned[i][1], 0, values},
                "aligned, %d x %d, %s values", aligned[i][0], aligned[i][1], values_names[values]);
    if (uses_warpgroups(*state))
        conform(*state, limits, every_value_scenario, NULL, "every bf16 value");
}

static void product_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    Kernels k = *trial->k;
    k.variant = shape->variant;
    Tensor x = input(trial, "x", shape->rows, shape->cols, shape->values);
    Tensor weight = input(trial, "weight", shape->outputs, shape->cols, shape->values);
    for (ScaleSpan span = SPAN_TENSOR; span <= SPAN_ROW; span++) {
        Float8Tensor right = cast(trial, weight, FORMAT_E4M3, span);
        Float8Tensor left = cast(trial, x, span == SPAN_ROW ? FORMAT_E4M3 : FORMAT_E5M2, span);
        for (int chain = SINGLE_CHAIN; chain <= DOT_BLOCK; chain += DOT_BLOCK)
            k.matmul_float8(&k, output(trial, "out", FORMAT_F32, x.rows, weight.rows), left, right,
                            chain);
    }
}

static void check_product(const Backend *backend, Shape shape) {
    KernelLimits limits = kernels_least_limits();
    limits.float8_cores = uses_warpgroups(backend);
    Backend sized = sized_for(backend, (double)shape.rows * shape.cols * shape.outputs);
    conform(&sized, limits, product_scenario, &shape, "%d x %d x %d, %s values", shape.rows,
            shape.cols, shape.outputs, values_names[shape.values]);
}

void matmul_float8_conforms(void **state) {
    static const int sizes[][3] = {{0, 16, 5},  {3, 16, 0},   {2, 0, 3},     {1, 1, 1},
                                   {3, 33, 17}, {66, 131, 9}, {5, 272, 131}, {17, 128, 32}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for (Values values = ORDINARY; values <= SPECIAL; values++)
            check_product(*state, (Shape){sizes[i][0], sizes[i][1], sizes[i][2], values});
    // Laps of the ring, with whole tiles too, and several tiles for a thread block.
    static const int large[][3] = {{2, 900, 3}, {130, 1700, 260}, {2, 130, 40000}};
    for (size_t i = 0; i < COUNT_OF(large) && uses_warpgroups(*state); i++)
        for (int variant = TENSOR_SQUARE_GROUPS; variant <= TENSOR_WIDE_GROUPS; variant++)
            check_product(*state, (Shape){large[i][0], large[i][1], large[i][2], WIDE, variant});
}
