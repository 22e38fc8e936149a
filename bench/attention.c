// Causal attention of each sequence's last positions over its paged cache.
#include "base/numbers.h"
#include "bench/operators.h"

enum { MOST_ROWS = 1 << 22, MOST_HEADS = 1024, LARGEST_HEAD = 1024 };

typedef struct {
    int batch, heads, kv_heads, length, kv_length, head_size;
} Sizes;

typedef struct {
    AttentionBackward tensors; // the forward pass uses some of them
    Copies caches;
    void *rows;
    int kv_length;
} Attention;

static bool check_sizes(const Work *work, Sizes z, Error *error) {
    if (z.heads % z.kv_heads != 0 || z.head_size % 2 != 0 || z.length > z.kv_length)
        return BAD_INPUT(error, "needs KVHeads | Heads, an even Dhead and SeqLen <= SeqLen_KV");
    if ((int64_t)z.batch * z.kv_length > MOST_ROWS || z.heads > MOST_HEADS ||
        z.head_size > LARGEST_HEAD)
        return BAD_INPUT(error, "too large");
    return !work->backward || z.length == z.kv_length ||
           BAD_INPUT(error, "bwd needs SeqLen = SeqLen_KV");
}

// The last `length` positions of each sequence.
static bool upload_rows(Work *work, Sizes z, int length, void **memory, Error *error) {
    Row *rows;
    int count = z.batch * length;
    TRY(ALLOC(work->arena, rows, count, error));
    for (int r = 0; r < count; r++)
        rows[r] = (Row){.position = z.kv_length - length + r % length, .sequence = r / length};
    return work_upload(work, rows, count * sizeof *rows, memory, error);
}

// Keys and values are normal variates: the rotations that they go through are by no angle.
static bool fill_cache(Work *work, Sizes z, Attention *s, Error *error) {
    const Kernels *k = &work->k;
    Heads heads = {1, z.kv_heads, z.head_size, z.heads / z.kv_heads};
    Format format = k->limits.format;
    int per_sequence = CEIL_DIV(z.kv_length, KEY_BLOCK), pages = z.batch * per_sequence;
    size_t angles = (size_t)z.kv_length * z.head_size;
    int32_t *table;
    float *rotations;
    void *device_table, *device_rotations, *rows;
    Tensor qkv, unused_queries;
    TRY(ALLOC(work->arena, table, pages, error) && ALLOC(work->arena, rotations, angles, error));
    for (int page = 0; page < pages; page++)
        table[page] = page;
    for (size_t i = 0; i < angles; i++)
        rotations[i] = (int)(i % z.head_size) < z.head_size / 2 ? 1 : 0;
    TRY(work_upload(work, table, pages * sizeof *table, &device_table, error) &&
        work_upload(work, rotations, angles * sizeof *rotations, &device_rotations, error) &&
        upload_rows(work, z, z.kv_length, &rows, error) &&
        work_random(work, FORMAT_F32, k->limits.rows, (1 + 2 * z.kv_heads) * z.head_size, &qkv,
                    error) &&
        work_tensor(work, format, qkv.rows, z.head_size, &unused_queries, error) &&
        copies_create(work, k->kv_page_bytes(format, z.head_size) * pages * z.kv_heads, &s->caches,
                      error));
    s->tensors.cache = (KvPages){s->caches.data, format, device_table, per_sequence};
    k->rope_store(k, unused_queries, s->tensors.cache, qkv, heads, rows, device_rotations);
    copies_spread(work, &s->caches);
    return true;
}

static void attend_and_save(const Kernels *k, const Attention *s) {
    const AttentionBackward *t = &s->tensors;
    k->attention_saving(k, t->output, t->log_sums, t->queries, t->cache, t->heads, s->rows,
                        s->kv_length);
}

static bool prepare_backward(Work *work, Attention *s, Error *error) {
    AttentionBackward *t = &s->tensors;
    int rows = t->queries.rows, cols = t->queries.cols;
    TRY(work_random(work, t->queries.format, rows, cols, &t->output_gradient, error) &&
        work_tensor(work, FORMAT_F32, rows, t->heads.query_count, &t->log_sums, error) &&
        work_output(work, true, FORMAT_F32, rows, cols, &t->query_gradient, error) &&
        work_output(work, true, FORMAT_F32, rows, cols, &t->key_pieces, error) &&
        work_output(work, true, FORMAT_F32, rows, cols, &t->value_pieces, error));
    attend_and_save(&work->k, s);
    return true;
}

static bool prepare_attention(Work *work, Error *error) {
    const int *size = work->shape.size;
    Sizes z = {size[0], size[1], size[2], size[3], size[4], size[5]};
    Format format = work->limits.format;
    Attention *s;
    TRY(check_sizes(work, z, error) && ALLOC(work->arena, s, 1, error));
    int rows = z.batch * z.length, cols = z.heads * z.head_size;
    work->limits.rows = z.batch * z.kv_length;
    work->limits.context = s->kv_length = s->tensors.length = z.kv_length;
    work->limits.heads = s->tensors.heads =
        (Heads){z.heads, z.kv_heads, z.head_size, z.heads / z.kv_heads};
    TRY(work_open_kernels(work, error) && fill_cache(work, z, s, error) &&
        upload_rows(work, z, z.length, &s->rows, error) &&
        work_random(work, format, rows, cols, &s->tensors.queries, error) &&
        work_output(work, work->forward, format, rows, cols, &s->tensors.output, error) &&
        (!work->backward || prepare_backward(work, s, error)));
    double pairs = rows * (z.kv_length - (z.length - 1) / 2.0), queries = (double)rows * cols;
    double cached = 2.0 * work->limits.rows * z.kv_heads * z.head_size;
    double operand = (double)format_size(format);
    work->flops = 4 * pairs * cols * (work->forward + 2.5 * work->backward);
    work->bytes = work->forward * operand * (cached + 2 * queries) +
                  work->backward * (operand * (cached + 3 * queries) + 12 * queries);
    work->state = s;
    return true;
}

static bool run_attention(Work *work, Error *error) {
    (void)error;
    const Kernels *k = &work->k;
    Attention *s = work->state;
    AttentionBackward *t = &s->tensors;
    t->cache.data = copies_take(&s->caches);
    if (!work->backward) {
        k->attention(k, t->output, t->queries, t->cache, t->heads, s->rows, s->kv_length);
        return true;
    }
    if (work->forward)
        attend_and_save(k, s);
    k->attention_backward(k, t);
    return true;
}

static const BenchShape cpu_shapes[] = {{{1, 32, 8, 128, 128, 64}},
                                        {{1, 32, 8, 512, 512, 64}},
                                        {{1, 32, 8, 1, 4096, 64}},
                                        {{32, 32, 8, 1, 512, 64}},
                                        {{0}}};
static const BenchShape gpu_shapes[] = {{{4, 32, 8, 512, 512, 128}},
                                        {{4, 32, 8, 2048, 2048, 128}},
                                        {{1, 32, 8, 1, 4096, 128}},
                                        {{64, 32, 8, 1, 1024, 128}},
                                        {{0}}};

const Operator attention_operator = {"attention",
                                     "(Batch, Heads, KVHeads, SeqLen, SeqLen_KV, Dhead)",
                                     6,
                                     {cpu_shapes, gpu_shapes},
                                     .has_backward = true,
                                     .has_products = true,
                                     .prepare = prepare_attention,
                                     .run = run_attention};
