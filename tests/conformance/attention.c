// norm_heads, rope_store and attention. The cache is opaque, so it is judged by what attention
// makes of it.
#include "tests/conformance/cases.h"
#include "tests/conformance/trial.h"

enum { MOST_RUNS = 8 };

// A sequence's rows in the pass; it has `first` positions in the cache already.
typedef struct {
    int first, count;
} Run;

typedef struct {
    Run runs[MOST_RUNS]; // up to the first without rows
} Batch;

typedef struct {
    Heads heads;
    Batch batch;
    Values values;
    int spoiled_row; // if positive, this row of the pass has keys and values that are not finite
    bool decodes;    // each run has one row
    bool clean;      // unwritten positions are finite, so that tiles keep their own results
} Shape;

// Lists the rows of the pass and then those of the past, and returns how many there are in all.
static int list_rows(Row *rows, const Batch *batch) {
    int count = 0;
    for (int past = 0; past < 2; past++)
        for (int i = 0; i < MOST_RUNS; i++) {
            Run run = batch->runs[i];
            for (int r = 0; r < (past ? run.first : run.count); r++)
                rows[count++] = (Row){0, past ? r : run.first + r, (5 * i + 3) % MOST_RUNS};
        }
    return count;
}

static int batch_rows(const Batch *batch) {
    int count = 0;
    for (int i = 0; i < MOST_RUNS; i++)
        count += batch->runs[i].count;
    return count;
}

static int batch_longest(const Batch *batch) {
    int longest = 1;
    for (int i = 0; i < MOST_RUNS; i++)
        longest = MAX(longest, batch->runs[i].first + batch->runs[i].count);
    return longest;
}

static Tensor projections(Trial *trial, const Shape *shape, int rows) {
    int query_cols = shape->heads.query_count * shape->heads.size;
    int cols = query_cols + 2 * shape->heads.kv_count * shape->heads.size;
    Tensor qkv = host_tensor(trial, FORMAT_F32, rows, cols, shape->values);
    for (int col = query_cols; col < cols && shape->spoiled_row > 0; col++)
        *(float *)tensor_at(qkv, shape->spoiled_row, col) = col % 3 ? INFINITY : NAN;
    return upload(trial, "qkv", qkv);
}

static void attention_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    const Kernels *k = trial->k;
    Heads heads = shape->heads;
    int positions = k->limits.context, cols = heads.query_count * heads.size;
    Row *host_rows = trial_alloc(trial, (size_t)MOST_RUNS * positions, sizeof *host_rows);
    int total = list_rows(host_rows, &shape->batch), pass = batch_rows(&shape->batch);
    const Row *rows = upload_words(trial, "rows", host_rows, total * sizeof *rows);
    const float *rotations =
        upload_aligned(trial, "rotations",
                       host_tensor(trial, FORMAT_F32, 1, positions * heads.size, ORDINARY))
            .data;
    KvPages cache = shuffled_cache(trial, heads, MOST_RUNS, positions);
    if (shape->clean)
        k->add(k,
               tensor_dense(cache.data, FORMAT_F32,
                            MOST_RUNS * cache.pages_per_sequence * heads.kv_count,
                            (int)(k->kv_page_bytes(trial->format, heads.size) / sizeof(float))),
               (Tensor){0}, (Tensor){0});
    Tensor qkv = projections(trial, shape, total);
    Tensor queries = output(trial, "queries", trial->format, total, cols);
    for (int first = pass; first < total; first += k->limits.rows) {
        int count = MIN(k->limits.rows, total - first);
        k->rope_store(k, tensor_rows(queries, first, count), cache, tensor_rows(qkv, first, count),
                      heads, rows + first, rotations);
    }
    queries.rows = qkv.rows = pass;
    Tensor out = output(trial, "out", trial->format, pass, cols);
    int longest = batch_longest(&shape->batch);
    if (shape->decodes) {
        kernels_rope_attention(k, out, queries, cache, qkv, heads, rows, rotations, longest);
    } else {
        k->rope_store(k, queries, cache, qkv, heads, rows, rotations);
        k->attention(k, out, queries, cache, heads, rows, longest);
    }
    k->attention(k, output(trial, "out, loosely bounded", trial->format, MIN(pass, 2), cols),
                 tensor_rows(queries, 0, MIN(pass, 2)), cache, heads, rows, positions);
}

static void check_scenario(const Backend *backend, Scenario scenario, Shape shape) {
    Heads heads = shape.heads;
    KernelLimits limits = kernels_least_limits();
    limits.rows = MAX(batch_rows(&shape.batch), 1);
    limits.context = batch_longest(&shape.batch) + 130;
    limits.heads = heads;
    CONFORM_IN_BOTH_FORMATS(backend, limits, scenario, &shape,
                            "%d/%d heads of %d in groups of %d from %d, %d rows from position %d, "
                            "%s values, spoiled %d, window %d",
                            heads.query_count, heads.kv_count, heads.size, heads.group_size,
                            heads.group_offset, batch_rows(&shape.batch), shape.batch.runs[0].first,
                            values_names[shape.values], shape.spoiled_row, heads.window);
}

static void check(const Backend *backend, Shape shape) {
    check_scenario(backend, attention_scenario, shape);
}

void attention_conforms_for_every_head_layout(void **state) {
    static const Heads layouts[] = {
        {0, 0, 64, 3, 0},  {1, 1, 2, 1, 0},   {6, 2, 6, 3, 0},   {3, 2, 10, 3, 2},
        {3, 3, 16, 1, 0},  {35, 1, 8, 35, 0}, {9, 2, 32, 8, 3},  {2, 2, 34, 4, 3},
        {8, 2, 64, 4, 0},  {1, 1, 64, 3, 1},  {5, 3, 80, 2, 1},  {2, 1, 96, 2, 0},
        {4, 1, 128, 4, 0}, {2, 1, 130, 7, 4}, {2, 1, 256, 2, 0}, {1, 1, 322, 1, 0}};
    static const Batch batches[] = {
        {{{133, 1}}}, {{{0, 1}, {119, 19}, {40, 1}, {0, 5}}}, {{{110, 70}}}};
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        for (size_t b = 0; b < COUNT_OF(batches); b++)
            check(*state, (Shape){layouts[i], batches[b], ORDINARY});
}

void attention_conforms_for_every_batch(void **state) {
    static const Batch batches[] = {
        {{{0, 0}}},
        {{{0, 1}}},
        {{{1100, 1}}},
        {{{4400, 1}}},
        {{{126, 1}, {127, 1}, {128, 1}, {129, 1}, {255, 1}, {256, 1}, {1, 1}, {2, 1}}},
        {{{5, 1}, {6, 1}, {7, 2}, {9, 3}}}, // consecutive positions, but of different sequences
        {{{0, 33}}},
        {{{0, 128}}},
        {{{127, 2}, {300, 1}, {0, 65}, {17, 1}, {250, 16}}},
        {{{3, 290}}}};
    for (size_t b = 0; b < COUNT_OF(batches); b++) {
        check(*state, (Shape){{2, 1, 64, 2, 0}, batches[b], ORDINARY});
        for (Values values = ORDINARY; values <= SPECIAL; values++)
            check(*state, (Shape){{4, 2, 6, 3, 1}, batches[b], values});
    }
}

void attention_follows(void **state) {
    static const Heads layouts[] = {{4, 2, 6, 3, 1}, {2, 1, 34, 2, 0, 37}, {1, 1, 130, 7, 4}};
    static const Batch batches[] = {{{{300, 1}}}, {{{0, 1}, {119, 19}, {40, 1}, {0, 5}}}};
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        for (size_t b = 0; b < COUNT_OF(batches); b++)
            for (Values values = ORDINARY; values <= (i == 0 ? SPECIAL : ORDINARY); values++)
                check(*state, (Shape){layouts[i], batches[b], values});
    for (int spoiled_row = 1; spoiled_row < 40; spoiled_row += 13)
        check(*state, (Shape){layouts[0], {{{101, 40}}}, ORDINARY, spoiled_row});
}

// The reference's earlier rows are finite, so a masked weight multiplied by zero would show.
void attention_hides_later_positions(void **state) {
    static const int spoiled_rows[] = {1, 2, 7, 16, 27, 28, 39};
    static const Heads layouts[] = {{1, 1, 10, 1, 0}, {3, 1, 64, 3, 0}, {2, 1, 128, 2, 0}};
    for (size_t i = 0; i < COUNT_OF(spoiled_rows); i++)
        for (size_t h = 0; h < COUNT_OF(layouts); h++)
            check(*state,
                  (Shape){layouts[h], {{{i % 2 ? 0 : 101, 70}}}, ORDINARY, spoiled_rows[i]});
}

void attention_conforms_with_a_window(void **state) {
    static const int windows[] = {1, 2, 20, 127, 128, 129, 130, 257, 5000};
    static const Batch batches[] = {
        {{{700, 1}, {127, 1}, {128, 1}, {256, 1}, {3, 1}}}, {{{0, 290}}}, {{{119, 70}, {380, 5}}}};
    for (size_t w = 0; w < COUNT_OF(windows); w++)
        for (size_t b = 0; b < COUNT_OF(batches); b++) {
            check(*state, (Shape){{1, 1, 64, 2, 1, windows[w]}, batches[b], ORDINARY});
            check(*state, (Shape){{4, 2, 6, 3, 1, windows[w]}, batches[b], WIDE});
        }
}

void attention_conforms_in_decoding(void **state) {
    static const Heads layouts[] = {{0, 0, 64, 3, 0},  {3, 2, 10, 3, 2},  {9, 2, 32, 8, 3},
                                    {4, 1, 128, 4, 0}, {2, 1, 130, 7, 4}, {2, 1, 16, 2, 0, 130}};
    static const Batch batches[] = {
        {{{0, 1}}}, {{{1300, 1}}}, {{{126, 1}, {127, 1}, {128, 1}, {129, 1}, {256, 1}, {1, 1}}}};
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        for (size_t b = 0; b < COUNT_OF(batches); b++)
            check(*state, (Shape){layouts[i], batches[b], (Values)((i + b) % 3), .decodes = true});
}

void attention_conforms_in_a_clean_cache(void **state) {
    static const Heads layouts[] = {{3, 2, 8, 3, 2},   {1, 1, 64, 1, 0},     {1, 1, 80, 1, 0},
                                    {1, 1, 128, 1, 0}, {1, 1, 16, 1, 0, 20}, {1, 1, 16, 1, 0, 150}};
    static const Batch batches[] = {{{{0, 32}, {250, 64}, {7, 1}, {100, 70}}}, {{{530, 210}}}};
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        for (size_t b = 0; b < COUNT_OF(batches); b++)
            check(*state, (Shape){layouts[i], batches[b], ORDINARY, .clean = true});
    for (Values values = WIDE; values <= SPECIAL; values++)
        check(*state, (Shape){layouts[0], batches[0], values, .clean = true});
    check(*state, (Shape){layouts[0], batches[1], ORDINARY, 45, .clean = true});
}

static void norm_heads_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    int size = shape->heads.size;
    const float *query_weight = input(trial, "query weight", 1, size, shape->values).data;
    const float *key_weight = input(trial, "key weight", 1, size, shape->values).data;
    trial->k->norm_heads(trial->k, projections(trial, shape, batch_rows(&shape->batch)),
                         shape->heads, query_weight, key_weight, 1e-6f);
}

void norm_heads_conforms(void **state) {
    static const Heads layouts[] = {{0, 0, 64, 3}, {1, 1, 2, 1},   {6, 2, 14, 3},
                                    {3, 3, 34, 1}, {8, 1, 128, 8}, {2, 1, 1030, 2}};
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        for (Values values = ORDINARY; values <= SPECIAL; values++)
            check_scenario(*state, norm_heads_scenario,
                           (Shape){layouts[i], {{{0, 1 + 20 * (int)values}}}, values});
}
