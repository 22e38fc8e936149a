// Attention's gradients as five products for each pair of a block of keys and a block of queries.
// Masked pairs are zeros, which change no chain, so the products leave out most of them.
#include "kernels/cpu/backend.h"
#include "kernels/cpu/rows.h"

enum {
    BLOCK_FLOATS = KEY_BLOCK * KEY_BLOCK,
    STAIR = 32, // the mask is followed in steps of this many positions
};

_Static_assert(STAIR % PANEL == 0, "a step must start a panel");

typedef struct {
    float scores[BLOCK_FLOATS];          // [query][key]; then the sums of the queries' gradient
    float score_gradients[BLOCK_FLOATS]; // [query][key]; first the values' dot products
    float probability_panels[BLOCK_FLOATS], gradient_panels[BLOCK_FLOATS]; // keys across lanes
    float heads[];
} Scratch;

// Some of the work on one head of one sequence. The tensors are [position][head size].
typedef struct {
    Tensor query_gradient, key_pieces, value_pieces, output_gradient, output, queries, log_sums;
    bool for_queries, for_keys; // whose gradients this task makes; the values go with the keys
    int window;
    Scratch *scratch;
    DotRule rule;
    Panels keys, values;          // of the current page, with its positions across lanes
    Panels key_columns;           // the keys with the head across lanes
    float *key_sums, *value_sums; // [head size][key]
    float *wide;                  // the broadcast operand of the current product
} Head;

static size_t head_block_floats(int head_size) {
    return KEY_BLOCK * ROUND_UP((size_t)head_size, DOT_BLOCK);
}

size_t attention_backward_scratch_bytes(int head_size) {
    return sizeof(Scratch) + 6 * head_block_floats(head_size) * sizeof(float);
}

// Both are f32 and have room for whole squares.
static void transpose_panels(Panels to, Panels from) {
    for (int output = 0; output < from.outputs; output += PANEL)
        for (int input = 0; input < from.inputs; input += PANEL)
            transpose(panels_element(to, input, output), PANEL,
                      tensor_dense(panels_element(from, output, input), FORMAT_F32, PANEL, PANEL));
}

static Panels square_panels(float *data, int outputs, int inputs) {
    Panels panels = panels_at(data, FORMAT_F32, outputs, ROUND_UP(inputs, PANEL));
    panels.inputs = inputs;
    return panels;
}

static void load_page(const Head *head, Page page, int key_count) {
    Panels value_columns = head->key_columns; // borrowed
    widen_panels(value_columns, page.values);
    transpose_panels(head->values, value_columns);
    widen_panels(head->keys, page.keys);
    transpose_panels(head->key_columns, head->keys);
    for (int i = 0; i < page.keys.inputs && key_count % 2; i++)
        *(float *)panels_element(head->key_columns, i, key_count) = 0;
}

// The stair of keys that the queries up to `end` of a block see.
static int keys_seen(int end, bool diagonal) {
    return diagonal ? end : KEY_BLOCK;
}

static void multiply_with_keys(const Head *head, float *sums, Tensor x, Panels w, bool diagonal) {
    WideRows wide = wide_rows_at(head->wide, x.rows);
    for (int row = 0; row < x.rows; row++)
        widen_row(wide, row, tensor_at(x, row, 0), x.format, x.cols);
    for (int first = 0, step = diagonal ? STAIR : KEY_BLOCK; first < x.rows; first += step) {
        int count = MIN(step, x.rows - first);
        product(head->rule, sums + (size_t)first * PRODUCT_WIDTH,
                wide_rows_slice(wide, first, count),
                panels_slice(w, 0, keys_seen(first + count, diagonal)));
    }
}

TEMPLATE float output_dot(const void *output, const void *gradient, Format format, int size) {
    float total;
    ORDERED_SUM(total, i, size,
                load_element(output, format, i) * load_element(gradient, format, i));
    return total;
}

// Turns one query's two rows of dot products into probabilities and their scores' gradients.
TEMPLATE void differentiate_query(const Head *head, int position, Range seen, Format format) {
    size_t query = position % KEY_BLOCK;
    int visible = seen.end;
    int size = head->queries.cols;
    float scale = attention_scale(size), log_sum = *(float *)tensor_at(head->log_sums, position, 0);
    float delta = output_dot(tensor_at(head->output, position, 0),
                             tensor_at(head->output_gradient, position, 0), format, size);
    Scratch *scratch = head->scratch;
    float *scores = scratch->scores + query * KEY_BLOCK;
    float *gradients = scratch->score_gradients + query * KEY_BLOCK;
    int count = ROUND_UP(visible, STAIR);
    for (int key = 0; key < count; key++) {
        float probability = attention_probability(scores[key], scale, log_sum);
        scores[key] = round_operand(format, probability);
        gradients[key] =
            round_operand(format, score_gradient(probability, gradients[key], delta, scale));
    }
    for (int key = count - STAIR; key < count && visible < count; key++) {
        scores[key] = key < visible ? scores[key] : 0;
        gradients[key] = key < visible ? gradients[key] : 0;
    }
    for (int key = 0; key < MIN(seen.begin, count); key++)
        scores[key] = gradients[key] = 0;
    for (size_t key = 0; key < (size_t)count; key += PANEL) {
        size_t offset = key * KEY_BLOCK + query * PANEL;
        memcpy(scratch->probability_panels + offset, scores + key, sizeof(float[PANEL]));
        memcpy(scratch->gradient_panels + offset, gradients + key, sizeof(float[PANEL]));
    }
}

static void differentiate_block(const Head *head, int first_key, int first, int count) {
    for (int query = 0; query < count; query++) {
        Range seen = {window_start(head->window, first + query) - first_key,
                      keys_seen(query + 1, first_key == first)};
        if (head->queries.format == FORMAT_BF16)
            differentiate_query(head, first + query, seen, FORMAT_BF16);
        else
            differentiate_query(head, first + query, seen, FORMAT_F32);
    }
}

// sums[i][key] += dot(column i of x, the key's column of `weights`).
static void add_to_keys(const Head *head, float *sums, Tensor x, float *weights, bool diagonal) {
    Panels all = panels_at(weights, FORMAT_F32, KEY_BLOCK, KEY_BLOCK);
    widen_columns(head->wide, x);
    for (int key = 0; key < KEY_BLOCK && x.rows % 2; key += PANEL)
        memset(panels_element(all, key, x.rows), 0, sizeof(float[PANEL]));
    for (int first = 0, step = diagonal ? STAIR : KEY_BLOCK; first < x.rows; first += step) {
        Panels stair = panels_inputs(panels_slice(all, first, step), first, x.rows - first);
        product_onto(head->rule, sums + first, wide_rows_at(head->wide + first, x.cols), stair);
    }
}

static void add_to_queries(const Head *head, Tensor out, bool diagonal, bool resume) {
    WideRows gradients = wide_rows_at(head->scratch->score_gradients, out.rows);
    for (int first = 0, step = diagonal ? STAIR : KEY_BLOCK; first < out.rows; first += step) {
        int count = MIN(step, out.rows - first);
        Panels keys = panels_inputs(head->key_columns, 0, keys_seen(first + count, diagonal));
        product_into(head->rule, usual_tiling(), tensor_rows(out, first, count),
                     head->scratch->scores, wide_rows_slice(gradients, first, count), keys, resume);
    }
}

static void block_pair(const Head *head, int first_key, int first_query) {
    Scratch *scratch = head->scratch;
    int count = MIN(KEY_BLOCK, head->queries.rows - first_query);
    bool diagonal = first_key == first_query;
    Tensor queries = tensor_rows(head->queries, first_query, count);
    Tensor output_gradient = tensor_rows(head->output_gradient, first_query, count);
    multiply_with_keys(head, scratch->scores, queries, head->keys, diagonal);
    multiply_with_keys(head, scratch->score_gradients, output_gradient, head->values, diagonal);
    differentiate_block(head, first_key, first_query, count);
    if (head->for_queries)
        add_to_queries(head, tensor_rows(head->query_gradient, first_query, count), diagonal,
                       first_key > window_start(head->window, first_query));
    if (head->for_keys) {
        add_to_keys(head, head->value_sums, output_gradient, scratch->probability_panels, diagonal);
        add_to_keys(head, head->key_sums, queries, scratch->gradient_panels, diagonal);
    }
}

static void store_sums(Tensor piece, int first_key, float *sums) {
    Tensor columns = tensor_dense(sums, FORMAT_F32, piece.cols, KEY_BLOCK);
    transpose(tensor_at(piece, first_key, 0), piece.stride,
              tensor_cols(columns, 0, MIN(KEY_BLOCK, piece.rows - first_key)));
}

static void page_backward(const Head *head, Page page, int first_key, Range query_blocks) {
    size_t sums_bytes = sizeof(float[KEY_BLOCK]) * head->queries.cols;
    load_page(head, page, MIN(KEY_BLOCK, head->queries.rows - first_key));
    memset(head->key_sums, 0, sums_bytes);
    memset(head->value_sums, 0, sums_bytes);
    for (int block = query_blocks.begin; block < query_blocks.end; block++)
        block_pair(head, first_key, block * KEY_BLOCK);
    if (head->for_keys) {
        store_sums(head->key_pieces, first_key, head->key_sums);
        store_sums(head->value_pieces, first_key, head->value_sums);
    }
}

static Head find_head(const AttentionBackward *work, int sequence, int index, Scratch *scratch) {
    int size = work->heads.size, length = work->length;
    size_t floats = head_block_floats(size);
#define SLICE(name, width)                                                                         \
    .name = tensor_cols(tensor_rows(work->name, sequence * length, length), index * (width), width)
    return (Head){SLICE(query_gradient, size),
                  SLICE(key_pieces, size),
                  SLICE(value_pieces, size),
                  SLICE(output_gradient, size),
                  SLICE(output, size),
                  SLICE(queries, size),
                  SLICE(log_sums, 1),
                  .window = work->heads.window,
                  .scratch = scratch,
                  .keys = square_panels(scratch->heads, KEY_BLOCK, size),
                  .values = square_panels(scratch->heads + floats, KEY_BLOCK, size),
                  .key_columns = square_panels(scratch->heads + 2 * floats, size, KEY_BLOCK),
                  .key_sums = scratch->heads + 3 * floats,
                  .value_sums = scratch->heads + 4 * floats,
                  .wide = scratch->heads + 5 * floats};
#undef SLICE
}

// A head of a sequence is one task. Those that are left over when all threads have had as many
// are split into a task for each block's keys and one for its queries, which repeats two products.
typedef struct {
    const Kernels *k;
    const AttentionBackward *work;
    int blocks, whole_heads, split_heads;
} Job;

static void run_task(const void *context, int index, int thread) {
    const Job *job = context;
    Heads heads = job->work->heads;
    Range keys = {0, job->blocks}, queries = keys;
    bool for_keys = true, for_queries = true;
    if (index >= job->whole_heads) {
        int part = (index - job->whole_heads) / job->split_heads, block = part / 2; // longest first
        index = job->whole_heads + (index - job->whole_heads) % job->split_heads;
        for_keys = part % 2 == 0;
        for_queries = !for_keys;
        if (for_keys)
            keys = (Range){block, block + 1};
        else
            queries = (Range){job->blocks - 1 - block, job->blocks - block};
    }
    int sequence = index / heads.query_count, query_head = index % heads.query_count;
    int kv_head = (heads.group_offset + query_head) / heads.group_size;
    Head head = find_head(job->work, sequence, query_head, thread_scratch(job->k, thread));
    head.rule = job->k->limits.dot;
    head.for_keys = for_keys;
    head.for_queries = for_queries;
    int reach = window_reach(heads.window, job->blocks);
    for (int block = MAX(keys.begin, queries.begin - reach); block < MIN(keys.end, queries.end);
         block++)
        page_backward(&head, find_page(job->work->cache, heads, sequence, block, kv_head),
                      block * KEY_BLOCK,
                      (Range){MAX(block, queries.begin), MIN(block + reach + 1, queries.end)});
}

void cpu_attention_backward(const Kernels *k, const AttentionBackward *work) {
    int threads = threads_count(k->device->threads);
    int heads = work->queries.rows / work->length * work->heads.query_count, left = heads % threads;
    int split = 3 * left <= 2 * threads ? left : 0; // splitting makes half as much work again
    Job job = {k, work, CEIL_DIV(work->length, KEY_BLOCK), heads - split, split};
    threads_run(k->device->threads, job.whole_heads + 2 * job.blocks * split, run_task, &job);
}
