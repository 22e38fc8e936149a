// The backward pass, attention aside, and the optimizer.
#include "kernels/reference/reference.h"

enum { ELEMENTS_PER_NOTE = 4096 };

static float *scratch_row(const Kernels *k) {
    return ((ReferenceWorkspace *)k->workspace)->row;
}

static void pack_transposed(const Kernels *k, Matrix matrix, int first_col, Tensor source) {
    (void)k;
    for (int col = 0; col < source.cols; col++, progress_note())
        for (int row = 0; row < source.rows; row++)
            set_operand(as_tensor(matrix), col, first_col + row, get(source, row, col));
}

static void weight_gradient(const Kernels *k, Tensor out, Tensor gradient, Tensor x, bool resume) {
    for (int row = 0; row < out.rows; row++, progress_note())
        for (int col = 0; col < out.cols; col++)
            set(out, row, col,
                reference_dot(k->limits.dot, resume ? get(out, row, col) : 0,
                              column_of(gradient, row), column_of(x, col), x.rows));
}

static void embed_backward(const Kernels *k, Tensor table, int first_token, Tensor gradient,
                           const Row *rows) {
    (void)k;
    for (int row = 0; row < gradient.rows; row++, progress_note()) {
        int index = rows[row].token - first_token;
        for (int col = 0; col < table.cols && index >= 0 && index < table.rows; col++)
            set(table, index, col, get(table, index, col) + get(gradient, row, col));
    }
}

static float sum_of_squares(const Kernels *k, Tensor source, int row) {
    for (int col = 0; col < source.cols; col++)
        scratch_row(k)[col] = get(source, row, col) * get(source, row, col);
    return reference_sum(scratch_row(k), source.cols);
}

static void norm_backward(const Kernels *k, Tensor residual, Tensor rounded, Tensor gradient,
                          Tensor input, const float *weight, float epsilon, bool overwrite) {
    for (int row = 0; row < input.rows; row++, progress_note()) {
        float scale = norm_scale(sum_of_squares(k, input, row), input.cols, epsilon);
        for (int col = 0; col < input.cols; col++)
            scratch_row(k)[col] =
                (get(input, row, col) * scale) * (get(gradient, row, col) * weight[col]);
        float mean = reference_sum(scratch_row(k), input.cols) / (float)input.cols;
        for (int col = 0; col < input.cols; col++) {
            float unit = get(input, row, col) * scale, given = get(gradient, row, col);
            float sum = norm_gradient(unit, given * weight[col], mean, scale);
            if (!overwrite)
                sum = get(residual, row, col) + sum;
            set(residual, row, col, sum);
            set_operand(rounded, row, col, sum);
            set(gradient, row, col, given * unit);
        }
    }
}

static void swiglu_backward(const Kernels *k, Tensor gate_gradient, Tensor up_gradient,
                            Tensor gradient, Tensor gate, Tensor up) {
    (void)k;
    for (int row = 0; row < gate.rows; row++, progress_note())
        for (int col = 0; col < gate.cols; col++) {
            SwigluGradients both =
                swiglu_gradients(get(gate, row, col), get(up, row, col), get(gradient, row, col));
            set_operand(gate_gradient, row, col, both.gate);
            set_operand(up_gradient, row, col, both.up);
        }
}

static void cross_entropy(const Kernels *k, float *logprobs, Tensor gradient, Tensor logits,
                          const int32_t *targets, float scale) {
    float *weights = scratch_row(k);
    for (int row = 0; row < logits.rows; row++, progress_note()) {
        float top = -INFINITY;
        bool finite = true;
        for (int id = 0; id < logits.cols; id++) {
            top = larger(top, get(logits, row, id) + 0.0f);
            finite &= isfinite(get(logits, row, id)) != 0;
        }
        for (int id = 0; id < logits.cols; id++)
            weights[id] = exp_f32(get(logits, row, id) - top);
        float total = reference_sum(weights, logits.cols);
        logprobs[row] = finite ? get(logits, row, targets[row]) - top - log_f32(total) : NAN;
        for (int id = 0; id < logits.cols && gradient.data; id++)
            set_operand(gradient, row, id,
                        logit_gradient(weights[id], 1.0f / total, id == targets[row], scale));
    }
}

static void add(const Kernels *k, Tensor out, Tensor a, Tensor b) {
    (void)k;
    for (int row = 0; row < out.rows; row++, progress_note())
        for (int col = 0; col < out.cols; col++)
            set(out, row, col, (a.data ? get(a, row, col) : 0) + (b.data ? get(b, row, col) : 0));
}

static void round_rows(const Kernels *k, Tensor out, Tensor source) {
    (void)k;
    for (int row = 0; row < out.rows; row++, progress_note())
        for (int col = 0; col < out.cols; col++)
            set_operand(out, row, col, get(source, row, col));
}

static void column_sums(const Kernels *k, float *sums, Tensor source) {
    for (int col = 0; col < source.cols; col++, progress_note()) {
        for (int row = 0; row < source.rows; row++)
            scratch_row(k)[row] = get(source, row, col);
        sums[col] = reference_sum(scratch_row(k), source.rows);
    }
}

static void row_squares(const Kernels *k, float *sums, Tensor source) {
    for (int row = 0; row < source.rows; row++, progress_note())
        sums[row] = sum_of_squares(k, source, row);
}

static void adam(const Kernels *k, float *weights, float *means, float *mean_squares,
                 const float *gradients, size_t count, AdamStep step) {
    (void)k;
    for (size_t i = 0; i < count; i++) {
        AdamState state =
            adam_update(step, (AdamState){weights[i], means[i], mean_squares[i]}, gradients[i]);
        weights[i] = state.weight;
        means[i] = state.mean;
        mean_squares[i] = state.mean_square;
        if (i % ELEMENTS_PER_NOTE == 0)
            progress_note();
    }
}

void reference_add_training(Kernels *kernels) {
    kernels->pack_transposed = pack_transposed;
    kernels->weight_gradient = weight_gradient;
    kernels->embed_backward = embed_backward;
    kernels->norm_backward = norm_backward;
    kernels->swiglu_backward = swiglu_backward;
    kernels->cross_entropy = cross_entropy;
    kernels->add = add;
    kernels->round = round_rows;
    kernels->column_sums = column_sums;
    kernels->row_squares = row_squares;
    kernels->adam = adam;
}
