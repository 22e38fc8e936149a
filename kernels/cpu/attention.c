// Attention as two products a page.
#include "kernels/cpu/backend.h"
#include "kernels/cpu/rows.h"

_Static_assert(KEY_BLOCK == (int)PRODUCT_WIDTH && KEY_BLOCK == DOT_BLOCK,
               "one product's sums must be the next one's rows");

enum { TASK_QUERIES = 96 }; // a query is one head of one row

size_t cpu_kv_page_bytes(Format format, int head_size) {
    return cpu_matrix_bytes(format, KEY_BLOCK, head_size) +
           cpu_matrix_bytes(format, head_size, KEY_BLOCK);
}

Page find_page(KvPages cache, Heads heads, int sequence, int block, int kv_head) {
    const int32_t *pages = cache.page_table + (size_t)sequence * cache.pages_per_sequence;
    size_t index = (size_t)pages[block] * heads.kv_count + kv_head;
    char *data = (char *)cache.data + index * cpu_kv_page_bytes(cache.format, heads.size);
    Panels keys = panels_at(data, cache.format, KEY_BLOCK, heads.size);
    return (Page){keys, panels_at(data + panels_bytes(keys), cache.format, heads.size, KEY_BLOCK)};
}

typedef struct {
    Tensor queries, qkv;
    KvPages cache;
    Heads heads;
    const Row *rows;
    const float *rotations;
} RopeStore;

// Elements `first` to `first + count` of the rotated head.
static void rotate(float *restrict out, const float *head, int size, const float *rotation,
                   int first, int count) {
    int half = size / 2, end = first + count;
    for (int i = first; i < MIN(half, end); i++)
        out[i - first] = rotated_first(head[i], head[half + i], rotation[i], rotation[half + i]);
    for (int i = MAX(half, first); i < end; i++)
        out[i - first] = rotated_second(head[i - half], head[i], rotation[i - half], rotation[i]);
}

static void rope_store_row(const void *context, int r) {
    const RopeStore *job = context;
    Heads heads = job->heads;
    Row row = job->rows[r];
    const float *rotation = job->rotations + (size_t)row.position * heads.size;
    for (int head = 0; head < heads.query_count + heads.kv_count; head++)
        for (int first = 0; first < heads.size; first += DOT_BLOCK) {
            _Alignas(Vector) float rotated[DOT_BLOCK];
            const float *source = tensor_at(job->qkv, r, head * heads.size);
            int count = MIN(DOT_BLOCK, heads.size - first);
            rotate(rotated, source, heads.size, rotation, first, count);
            if (head < heads.query_count) {
                void *query = tensor_at(job->queries, r, head * heads.size + first);
                STORE_OPERANDS(query, job->queries.format, i, count, rotated[i]);
                continue;
            }
            Page page = find_page(job->cache, heads, row.sequence, row.position / KEY_BLOCK,
                                  head - heads.query_count);
            const float *value = source + (size_t)heads.kv_count * heads.size;
            pack_along(page.keys, row.position % KEY_BLOCK, first, rotated, count);
            pack_across(page.values, first, row.position % KEY_BLOCK, value + first, count);
        }
}

void cpu_rope_store(const Kernels *k, Tensor queries, KvPages cache, Tensor qkv, Heads heads,
                    const Row *rows, const float *rotations) {
    for_each_row(k, qkv, rope_store_row, &(RopeStore){queries, qkv, cache, heads, rows, rotations});
}

// A task takes one segment (neighbouring rows of one page) and some heads of one KV group.
typedef struct {
    const Kernels *k;
    Tensor out, log_sums, queries;
    KvPages cache;
    Heads heads;
    const Row *rows;
    const int *segment_starts;
    int segment_count, heads_per_task, tasks_per_group;
} Attention;

// A task's queries, in the order of their rows.
typedef struct {
    float weights[TASK_QUERIES * KEY_BLOCK];
    float block_values[TASK_QUERIES * PRODUCT_WIDTH];
    float top[TASK_QUERIES], total[TASK_QUERIES];
    BlockMerge merge[TASK_QUERIES];
    // Counted from the current page's first key: the end of what a query sees, and its start, which
    // is negative after the query's first page.
    int visible[TASK_QUERIES], start[TASK_QUERIES];
    float wide[]; // the queries, and then as much again for their outputs
} Scratch;

static size_t wide_floats(int head_size) {
    return TASK_QUERIES * ROUND_UP((size_t)head_size, DOT_BLOCK);
}

size_t attention_scratch_bytes(int head_size) {
    return sizeof(Scratch) + 2 * wide_floats(head_size) * sizeof(float);
}

// Turns the first `count` products into weights, and returns the largest score.
TEMPLATE float weigh_keys(float *weights, int count, float scale, Format format) {
    int32_t top_rank = rank_of(-INFINITY);
    for (int key = 0; key < count; key++) {
        int32_t rank = rank_of(larger(-INFINITY, weights[key] * scale));
        top_rank = MAX(top_rank, rank);
    }
    float top = value_of_rank(top_rank);
    for (int key = 0; key < count; key++)
        weights[key] = round_operand(format, exp_f32(weights[key] * scale - top));
    return top;
}

static void weigh_query(Scratch *scratch, int query, Panels keys) {
    float *weights = scratch->weights + (size_t)query * KEY_BLOCK;
    // Masked scores become -infinity, whose weight is +0, so that the loops have no remainder.
    int visible = scratch->visible[query], count = ROUND_UP(visible, SUM_LANES);
    for (int key = count - SUM_LANES; key < count && visible < count; key++)
        weights[key] = key < visible ? weights[key] : -INFINITY;
    for (int key = 0; key < scratch->start[query]; key++)
        weights[key] = -INFINITY;
    float scale = attention_scale(keys.inputs);
    float top = keys.format == FORMAT_BF16 ? weigh_keys(weights, count, scale, FORMAT_BF16)
                                           : weigh_keys(weights, count, scale, FORMAT_F32);
    float total = sum_block(weights, count);
    if (scratch->start[query] < 0) {
        BlockMerge merge = scratch->merge[query] = block_merge(scratch->top[query], top);
        total = merged(merge, scratch->total[query], total);
        top = merge.top;
    }
    scratch->top[query] = top;
    scratch->total[query] = total;
}

static void merge_values(float *restrict output, const float *restrict values, int count,
                         BlockMerge merge) {
    for (int i = 0; i < count; i++)
        output[i] = merged(merge, output[i], values[i]);
}

static void attend_page(DotRule rule, Scratch *scratch, WideRows queries, Tensor outputs,
                        Page page) {
    product(rule, scratch->weights, queries,
            panels_slice(page.keys, 0, scratch->visible[queries.rows - 1]));
    for (int query = 0; query < queries.rows; query++)
        weigh_query(scratch, query, page.keys);
    for (int first = 0; first < outputs.cols; first += PRODUCT_WIDTH) {
        int count = MIN(PRODUCT_WIDTH, outputs.cols - first);
        product_ragged(rule, scratch->block_values, wide_rows_at(scratch->weights, queries.rows),
                       panels_slice(page.values, first, count), scratch->visible);
        for (int query = 0; query < queries.rows; query++) {
            const float *values = scratch->block_values + (size_t)query * PRODUCT_WIDTH;
            if (scratch->start[query] >= 0)
                memcpy(tensor_at(outputs, query, first), values, count * sizeof *values);
            else
                merge_values(tensor_at(outputs, query, first), values, count,
                             scratch->merge[query]);
        }
    }
}

static void *query_at(Tensor tensor, Range rows, Range heads, int size, int query) {
    return tensor_at(tensor, rows.begin + query / range_size(heads),
                     (heads.begin + query % range_size(heads)) * size);
}

static void attend(const Attention *job, Scratch *scratch, Range rows, Range heads, int kv_head) {
    int size = job->heads.size, count = range_size(rows) * range_size(heads);
    WideRows queries = wide_rows_at(scratch->wide, count);
    Tensor outputs = tensor_dense(scratch->wide + wide_floats(size), FORMAT_F32, count, size);
    for (int query = 0; query < count; query++)
        widen_row(queries, query, query_at(job->queries, rows, heads, size, query),
                  job->queries.format, size);
    Row first = job->rows[rows.begin];
    int window = job->heads.window;
    for (int block = window_start(window, first.position) / KEY_BLOCK;
         block <= first.position / KEY_BLOCK; block++) {
        for (queries.rows = 0; queries.rows < count; queries.rows++) {
            int position = first.position + queries.rows / range_size(heads);
            scratch->visible[queries.rows] = MIN(KEY_BLOCK, position + 1 - block * KEY_BLOCK);
            scratch->start[queries.rows] = window_start(window, position) - block * KEY_BLOCK;
            if (scratch->start[queries.rows] >= KEY_BLOCK) // this query and the rest start later
                break;
        }
        attend_page(job->k->limits.dot, scratch, queries, outputs,
                    find_page(job->cache, job->heads, first.sequence, block, kv_head));
    }
    for (int query = 0; query < count; query++) {
        const float *output = tensor_at(outputs, query, 0);
        void *out = query_at(job->out, rows, heads, size, query);
        float total = scratch->total[query];
        STORE_OPERANDS(out, job->out.format, i, size, output[i] / total);
        if (job->log_sums.data)
            *(float *)query_at(job->log_sums, rows, heads, 1, query) =
                scratch->top[query] + log_f32(total);
    }
}

// A head's segments follow each other, to find its pages in the cache, and the longest goes first.
static void attention_task(const void *context, int index, int thread) {
    const Attention *job = context;
    int segment = job->segment_count - 1 - index % job->segment_count;
    int part = index / job->segment_count % job->tasks_per_group;
    int kv_head = index / job->segment_count / job->tasks_per_group;
    int group_begin = kv_head * job->heads.group_size - job->heads.group_offset;
    int group_end = MIN(group_begin + job->heads.group_size, job->heads.query_count);
    int begin = MAX(group_begin, 0) + part * job->heads_per_task;
    Range rows = {job->segment_starts[segment], job->segment_starts[segment + 1]};
    if (begin < group_end)
        attend(job, thread_scratch(job->k, thread), rows,
               (Range){begin, MIN(begin + job->heads_per_task, group_end)}, kv_head);
}

static int find_segments(int *starts, const Row *rows, int count, int most_rows) {
    int segments = 0;
    for (int r = 0; r < count; r++)
        if (r == 0 || rows[r].sequence != rows[r - 1].sequence ||
            rows[r].position % KEY_BLOCK == 0 || r - starts[segments - 1] == most_rows)
            starts[segments++] = r;
    starts[segments] = count;
    return segments;
}

void cpu_attention_saving(const Kernels *k, Tensor out, Tensor log_sums, Tensor queries,
                          KvPages cache, Heads heads, const Row *rows, int longest) {
    (void)longest;
    if (heads.query_count == 0 || out.rows == 0)
        return;
    int *starts = ((Workspace *)k->workspace)->segment_starts;
    int group = MIN(heads.group_size, heads.query_count);
    // A group is split only if it is too large, or if threads would otherwise have no task.
    int parts = MAX(1, threads_count(k->device->threads) / (heads.kv_count * out.rows));
    Attention job = {k, out, log_sums, queries, cache, heads, rows, starts};
    job.heads_per_task = MIN(CEIL_DIV(group, parts), TASK_QUERIES);
    job.tasks_per_group = CEIL_DIV(group, job.heads_per_task);
    job.segment_count = find_segments(starts, rows, out.rows, TASK_QUERIES / job.heads_per_task);
    threads_run(k->device->threads, job.segment_count * job.tasks_per_group * heads.kv_count,
                attention_task, &job);
}

void cpu_attention(const Kernels *k, Tensor out, Tensor queries, KvPages cache, Heads heads,
                   const Row *rows, int longest) {
    cpu_attention_saving(k, out, (Tensor){0}, queries, cache, heads, rows, longest);
}
