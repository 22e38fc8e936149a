// Each gradient is one dot product along the whole sequence, in which masked pairs are zeros. It
// is taken a block of keys and a block of queries at a time, and wholly masked blocks add nothing.
#include "base/numbers.h"
#include "kernels/reference/reference.h"

// One head of one sequence; each tensor is [position][head size].
typedef struct {
    Tensor query_gradient, key_piece, value_piece, output_gradient, output, queries;
    Tensor log_sums; // one column
    int window;
} Head;

static Tensor slice(Tensor tensor, int sequence, int length, int head, int size) {
    return tensor_cols(tensor_rows(tensor, sequence * length, length), head * size, size);
}

// Adds to each row of `out` the dot products of one strand of weights with the columns of `x`.
static void accumulate(DotRule rule, Tensor out, Tensor weights, bool transposed, Tensor x) {
    for (int row = 0; row < out.rows; row++, progress_note())
        for (int col = 0; col < out.cols; col++)
            set(out, row, col,
                reference_dot(rule, get(out, row, col),
                              transposed ? column_of(weights, row) : row_of(weights, row),
                              column_of(x, col), x.rows));
}

static void block_pair(DotRule rule, float *products, Head head, ReferencePage page, Range queries,
                       Range keys) {
    static _Thread_local float probability_block[KEY_BLOCK * KEY_BLOCK],
        gradient_block[KEY_BLOCK * KEY_BLOCK];
    int rows = range_size(queries), cols = range_size(keys), size = head.queries.cols;
    Tensor probabilities = tensor_dense(probability_block, FORMAT_F32, rows, cols);
    Tensor gradients = tensor_dense(gradient_block, FORMAT_F32, rows, cols);
    Format format = head.queries.format;
    float scale = attention_scale(size);
    for (int row = 0, query = queries.begin; row < rows; row++, query++) {
        for (int i = 0; i < size; i++)
            products[i] = get(head.output, query, i) * get(head.output_gradient, query, i);
        float delta = reference_sum(products, size);
        for (int col = 0; col < cols; col++) {
            float p = 0, gradient = 0;
            if (keys.begin + col <= query && keys.begin + col >= window_start(head.window, query)) {
                p = attention_probability(reference_dot(rule, 0, row_of(page.keys, col),
                                                        row_of(head.queries, query), size),
                                          scale, get(head.log_sums, query, 0));
                gradient = score_gradient(p,
                                          reference_dot(rule, 0, row_of(page.values, col),
                                                        row_of(head.output_gradient, query), size),
                                          delta, scale);
            }
            set(probabilities, row, col, round_operand(format, p));
            set(gradients, row, col, round_operand(format, gradient));
        }
    }
    accumulate(rule, tensor_rows(head.value_piece, keys.begin, cols), probabilities, true,
               tensor_rows(head.output_gradient, queries.begin, rows));
    accumulate(rule, tensor_rows(head.key_piece, keys.begin, cols), gradients, true,
               tensor_rows(head.queries, queries.begin, rows));
    accumulate(rule, tensor_rows(head.query_gradient, queries.begin, rows), gradients, false,
               tensor_rows(page.keys, 0, cols));
}

static void head_backward(const Kernels *k, const AttentionBackward *work, int sequence,
                          int index) {
    int length = work->length, size = work->heads.size;
    Head head = {slice(work->query_gradient, sequence, length, index, size),
                 slice(work->key_pieces, sequence, length, index, size),
                 slice(work->value_pieces, sequence, length, index, size),
                 slice(work->output_gradient, sequence, length, index, size),
                 slice(work->output, sequence, length, index, size),
                 slice(work->queries, sequence, length, index, size),
                 slice(work->log_sums, sequence, length, index, 1),
                 work->heads.window};
    int kv_head = (work->heads.group_offset + index) / work->heads.group_size;
    for (int key = 0; key < length; key += KEY_BLOCK)
        for (int query = key; query < length && window_start(head.window, query) < key + KEY_BLOCK;
             query += KEY_BLOCK)
            block_pair(k->limits.dot, ((ReferenceWorkspace *)k->workspace)->head, head,
                       reference_page(work->cache, work->heads, sequence, key / KEY_BLOCK, kv_head),
                       (Range){query, MIN(query + KEY_BLOCK, length)},
                       (Range){key, MIN(key + KEY_BLOCK, length)});
}

static void attention_backward(const Kernels *k, const AttentionBackward *work) {
    const Tensor none = {0};
    k->add(k, work->query_gradient, none, none);
    k->add(k, work->key_pieces, none, none);
    k->add(k, work->value_pieces, none, none);
    for (int sequence = 0; sequence < work->queries.rows / work->length; sequence++)
        for (int head = 0; head < work->heads.query_count; head++)
            head_backward(k, work, sequence, head);
}

static float group_sum(Tensor pieces, int row, int first_col, int group_size, int head_size) {
    float sum = get(pieces, row, first_col);
    for (int member = 1; member < group_size; member++)
        sum += get(pieces, row, first_col + member * head_size);
    return sum;
}

static void fold_heads(const Kernels *k, Tensor out, Tensor pieces, int group_size, int head_size,
                       const Row *rows, const float *rotations) {
    (void)k;
    int half = head_size / 2;
    for (int row = 0; row < out.rows; row++, progress_note())
        for (int start = 0; start < out.cols; start += head_size)
            for (int i = 0; i < half; i++) {
                float a = group_sum(pieces, row, start * group_size + i, group_size, head_size);
                float b =
                    group_sum(pieces, row, start * group_size + half + i, group_size, head_size);
                if (rotations) {
                    const float *rotation = rotations + (size_t)rows[row].position * head_size;
                    float first = rotated_first(a, b, rotation[i], -rotation[half + i]);
                    b = rotated_second(a, b, rotation[i], -rotation[half + i]);
                    a = first;
                }
                set_operand(out, row, start + i, a);
                set_operand(out, row, start + half + i, b);
            }
}

void reference_add_attention_backward(Kernels *kernels) {
    kernels->attention_saving = reference_attention_saving;
    kernels->attention_backward = attention_backward;
    kernels->fold_heads = fold_heads;
}
