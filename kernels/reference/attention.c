#include "base/numbers.h"
#include "kernels/reference/reference.h"

size_t reference_kv_page_bytes(Format format, int head_size) {
    return (size_t)head_size * 2 * KEY_BLOCK * format_size(format);
}

ReferencePage reference_page(KvPages cache, Heads heads, int sequence, int block, int kv_head) {
    size_t page = (size_t)cache.page_table[(size_t)sequence * cache.pages_per_sequence + block];
    char *data = (char *)cache.data + (page * heads.kv_count + kv_head) *
                                          reference_kv_page_bytes(cache.format, heads.size);
    Tensor both = tensor_dense(data, cache.format, 2 * KEY_BLOCK, heads.size);
    return (ReferencePage){tensor_rows(both, 0, KEY_BLOCK),
                           tensor_rows(both, KEY_BLOCK, KEY_BLOCK)};
}

void reference_norm_heads(const Kernels *k, Tensor qkv, Heads heads, const float *query_weight,
                          const float *key_weight, float epsilon) {
    float *squares = ((ReferenceWorkspace *)k->workspace)->head;
    for (int row = 0; row < qkv.rows; row++, progress_note())
        for (int head = 0; head < heads.query_count + heads.kv_count; head++) {
            const float *weight = head < heads.query_count ? query_weight : key_weight;
            float *values = tensor_at(qkv, row, head * heads.size);
            for (int i = 0; i < heads.size; i++)
                squares[i] = values[i] * values[i];
            float scale = norm_scale(reference_sum(squares, heads.size), heads.size, epsilon);
            for (int i = 0; i < heads.size; i++)
                values[i] = values[i] * scale * weight[i];
        }
}

static void rotate(void *out, Format format, const float *head, int size, const float *rotation) {
    int half = size / 2;
    for (int i = 0; i < half; i++) {
        float a = head[i], b = head[half + i], cosine = rotation[i], sine = rotation[half + i];
        store_operand(out, format, i, rotated_first(a, b, cosine, sine));
        store_operand(out, format, half + i, rotated_second(a, b, cosine, sine));
    }
}

void reference_rope_store(const Kernels *k, Tensor queries, KvPages cache, Tensor qkv, Heads heads,
                          const Row *rows, const float *rotations) {
    (void)k;
    for (int r = 0; r < qkv.rows; r++, progress_note()) {
        const float *rotation = rotations + (size_t)rows[r].position * heads.size;
        for (int head = 0; head < heads.query_count; head++)
            rotate(tensor_at(queries, r, head * heads.size), queries.format,
                   tensor_at(qkv, r, head * heads.size), heads.size, rotation);
        for (int head = 0; head < heads.kv_count; head++) {
            ReferencePage page =
                reference_page(cache, heads, rows[r].sequence, rows[r].position / KEY_BLOCK, head);
            int slot = rows[r].position % KEY_BLOCK;
            const float *key = tensor_at(qkv, r, (heads.query_count + head) * heads.size);
            const float *value = key + (size_t)heads.kv_count * heads.size;
            rotate(tensor_at(page.keys, slot, 0), cache.format, key, heads.size, rotation);
            for (int i = 0; i < heads.size; i++)
                store_operand(tensor_at(page.values, slot, 0), cache.format, i, value[i]);
        }
    }
}

// Fills `weights` up to the last key of a page that the query sees, with +0 before the first, and
// returns the largest score.
static float block_weights(DotRule rule, float *weights, ReferencePage page, const void *query,
                           Range seen) {
    Format format = page.keys.format;
    float top = -INFINITY;
    for (int key = seen.begin; key < seen.end; key++) {
        weights[key] = reference_dot(rule, 0, row_of(page.keys, key), (Strand){query, format, 1},
                                     page.keys.cols) *
                       attention_scale(page.keys.cols);
        top = larger(top, weights[key]);
    }
    for (int key = 0; key < seen.end; key++)
        weights[key] = key < seen.begin ? 0 : round_operand(format, exp_f32(weights[key] - top));
    return top;
}

// Returns the log of the sum of e^score.
static float attend(DotRule rule, float *output, const void *query, KvPages cache, Heads heads,
                    Row row, int kv_head) {
    float top = 0, total = 0;
    int start = window_start(heads.window, row.position), first = start / KEY_BLOCK;
    for (int block = first; block <= row.position / KEY_BLOCK; block++) {
        ReferencePage page = reference_page(cache, heads, row.sequence, block, kv_head);
        int visible = MIN(KEY_BLOCK, row.position + 1 - block * KEY_BLOCK);
        float weights[KEY_BLOCK];
        float block_top = block_weights(rule, weights, page, query,
                                        (Range){MAX(start - block * KEY_BLOCK, 0), visible});
        float block_total = reference_sum(weights, visible);
        BlockMerge merge = block_merge(top, block_top);
        for (int i = 0; i < heads.size; i++) {
            float value = reference_dot(rule, 0, column_of(page.values, i),
                                        (Strand){weights, FORMAT_F32, 1}, visible);
            output[i] = block == first ? value : merged(merge, output[i], value);
        }
        total = block == first ? block_total : merged(merge, total, block_total);
        top = block == first ? block_top : merge.top;
    }
    for (int i = 0; i < heads.size; i++)
        output[i] /= total;
    return top + log_f32(total);
}

void reference_attention_saving(const Kernels *k, Tensor out, Tensor log_sums, Tensor queries,
                                KvPages cache, Heads heads, const Row *rows, int longest) {
    (void)longest;
    float *output = ((ReferenceWorkspace *)k->workspace)->head;
    for (int r = 0; r < out.rows; r++, progress_note())
        for (int head = 0; head < heads.query_count; head++) {
            float log_sum =
                attend(k->limits.dot, output, tensor_at(queries, r, head * heads.size), cache,
                       heads, rows[r], (heads.group_offset + head) / heads.group_size);
            if (log_sums.data)
                set(log_sums, r, head, log_sum);
            for (int i = 0; i < heads.size; i++)
                store_operand(tensor_at(out, r, head * heads.size), out.format, i, output[i]);
        }
}

void reference_attention(const Kernels *k, Tensor out, Tensor queries, KvPages cache, Heads heads,
                         const Row *rows, int longest) {
    reference_attention_saving(k, out, (Tensor){0}, queries, cache, heads, rows, longest);
}
