// attention_saving, attention_backward and fold_heads.
#include "tests/conformance/cases.h"
#include "tests/conformance/trial.h"

typedef struct {
    Heads heads;
    int sequences, length;
    Values values;
    int context; // of the limits, if it is above the length
} Shape;

static const Row *whole_sequences(Trial *trial, const Shape *shape) {
    int count = shape->sequences * shape->length;
    Row *rows = trial_alloc(trial, count, sizeof *rows);
    for (int r = 0; r < count; r++)
        rows[r] = (Row){.position = r % shape->length, .sequence = r / shape->length};
    return upload_words(trial, "rows", rows, count * sizeof *rows);
}

static const float *random_rotations(Trial *trial, const Shape *shape) {
    Tensor host = host_tensor(trial, FORMAT_F32, 1, shape->length * shape->heads.size, ORDINARY);
    return upload_aligned(trial, "rotations", host).data;
}

static void backward_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    const Kernels *k = trial->k;
    Heads heads = shape->heads;
    int count = shape->sequences * shape->length, cols = heads.query_count * heads.size;
    const Row *rows = whole_sequences(trial, shape);
    const float *rotations = random_rotations(trial, shape);
    Tensor qkv = input(trial, "qkv", count, cols + 2 * heads.kv_count * heads.size, shape->values);
    AttentionBackward work = {.heads = heads, .length = shape->length};
    work.cache = shuffled_cache(trial, heads, shape->sequences, shape->length);
    work.queries = output(trial, "queries", trial->format, count, cols);
    work.output = output(trial, "output", trial->format, count, cols);
    work.log_sums = output(trial, "log sums", FORMAT_F32, count, heads.query_count);
    work.output_gradient =
        upload(trial, "output gradient", host_operand(trial, count, cols, shape->values));
    work.query_gradient = output(trial, "query gradient", FORMAT_F32, count, cols);
    work.key_pieces = output(trial, "key pieces", FORMAT_F32, count, cols);
    work.value_pieces = output(trial, "value pieces", FORMAT_F32, count, cols);
    k->rope_store(k, work.queries, work.cache, qkv, heads, rows, rotations);
    k->attention_saving(k, work.output, work.log_sums, work.queries, work.cache, heads, rows,
                        shape->length);
    k->attention_backward(k, &work);
}

static void check(const Backend *backend, Scenario scenario, Shape shape) {
    Heads heads = shape.heads;
    KernelLimits limits = kernels_least_limits();
    limits.rows = MAX(shape.sequences * shape.length, 1);
    limits.context = MAX(shape.length, shape.context);
    limits.heads = heads;
    limits.training = true;
    if (backend->rule == RULE_SM90 && backend->devices[0]->kind == DEVICE_CUDA && heads.size > 128)
        return; // it is refused
    CONFORM_IN_BOTH_FORMATS(backend, limits, scenario, &shape,
                            "%d/%d heads of %d in groups of %d from %d, %d sequences of %d, "
                            "%s values, window %d",
                            heads.query_count, heads.kv_count, heads.size, heads.group_size,
                            heads.group_offset, shape.sequences, shape.length,
                            values_names[shape.values], heads.window);
}

void attention_backward_conforms_for_every_head_layout(void **state) {
    static const Heads layouts[] = {{0, 0, 64, 3, 0},  {1, 1, 2, 1, 0},   {6, 2, 6, 3, 0},
                                    {3, 2, 10, 3, 2},  {9, 2, 16, 8, 3},  {2, 2, 34, 4, 3},
                                    {3, 1, 64, 3, 0},  {2, 2, 80, 2, 1},  {2, 1, 128, 4, 0},
                                    {1, 1, 130, 7, 4}, {1, 1, 256, 2, 0}, {2, 1, 32, 2, 0}};
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        check(*state, backward_scenario, (Shape){layouts[i], 2, 19, WIDE});
        check(*state, backward_scenario, (Shape){layouts[i], 1, 139, ORDINARY});
    }
}

void attention_backward_follows(void **state) {
    static const Shape shapes[] = {{{3, 2, 10, 3, 2}, 2, 19, WIDE},
                                   {{1, 1, 130, 7, 4}, 1, 35, ORDINARY},
                                   {{2, 1, 18, 2, 0}, 1, 139, ORDINARY},
                                   {{1, 1, 6, 1, 0}, 1, 289, ORDINARY},
                                   {{1, 1, 6, 1, 0, 37}, 1, 289, ORDINARY}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        check(*state, backward_scenario, shapes[i]);
}

void attention_backward_conforms_for_every_length(void **state) {
    static const int batches[][2] = {{0, 5},   {3, 1},   {2, 2},   {5, 7},   {3, 31},  {2, 32},
                                     {2, 33},  {2, 63},  {2, 64},  {3, 65},  {1, 127}, {2, 128},
                                     {2, 129}, {1, 192}, {2, 256}, {1, 257}, {1, 421}};
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        int sequences = batches[i][0], length = batches[i][1];
        check(*state, backward_scenario, (Shape){{1, 1, 64, 2, 1}, sequences, length, ORDINARY});
        check(*state, backward_scenario,
              (Shape){{2, 2, 6, 3, 2}, sequences, length, i % 2 ? WIDE : ORDINARY});
    }
    if (uses_warpgroups(*state)) // whose workspace then holds two sequences at a time
        check(*state, backward_scenario, (Shape){{2, 1, 16, 2, 0}, 5, 7, ORDINARY, 100});
}

void attention_backward_conforms_with_a_window(void **state) {
    static const int windows[] = {1, 2, 20, 128, 129, 130, 258, 5000};
    for (size_t w = 0; w < COUNT_OF(windows); w++) {
        check(*state, backward_scenario, (Shape){{1, 1, 32, 2, 1, windows[w]}, 1, 421, ORDINARY});
        check(*state, backward_scenario, (Shape){{2, 2, 6, 3, 2, windows[w]}, 2, 257, WIDE});
    }
}

static void fold_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    const Kernels *k = trial->k;
    Heads heads = shape->heads;
    int count = shape->sequences * shape->length, cols = heads.kv_count * heads.size;
    const Row *rows = whole_sequences(trial, shape);
    const float *rotations = random_rotations(trial, shape);
    Tensor pieces = input(trial, "pieces", count, cols * heads.group_size, shape->values);
    k->fold_heads(k, output(trial, "rotated", trial->format, count, cols), pieces, heads.group_size,
                  heads.size, rows, rotations);
    k->fold_heads(k, output(trial, "plain", trial->format, count, cols), pieces, heads.group_size,
                  heads.size, rows, NULL);
    k->fold_heads(k, output(trial, "f32", FORMAT_F32, count, cols), pieces, heads.group_size,
                  heads.size, rows, rotations);
}

void fold_heads_conforms(void **state) {
    static const Heads layouts[] = {{0, 0, 64, 3, 0},  {1, 1, 2, 1, 0},   {6, 2, 6, 3, 0},
                                    {9, 9, 64, 1, 0},  {8, 2, 34, 4, 0},  {9, 3, 64, 3, 0},
                                    {7, 1, 130, 7, 0}, {10, 5, 256, 2, 0}};
    static const int batches[][2] = {{0, 4}, {1, 1}, {3, 45}};
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        for (size_t b = 0; b < COUNT_OF(batches); b++)
            for (Values values = ORDINARY; values <= WIDE; values++)
                check(*state, fold_scenario,
                      (Shape){layouts[i], batches[b][0], batches[b][1], values});
}
