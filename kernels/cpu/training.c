// The backward pass without its products, and the optimizer, as loops that the compiler vectorizes.
#include "kernels/cpu/backend.h"
#include "kernels/cpu/rows.h"

typedef struct {
    Tensor out, pieces;
    int group_size, head_size;
    const Row *rows;
    const float *rotations;
} FoldHeads;

static void sum_group(float *restrict sums, const float *pieces, const FoldHeads *job, int count) {
    for (int i = 0; i < count; i++)
        sums[i] = pieces[i];
    for (size_t member = 1; member < (size_t)job->group_size; member++)
        for (int i = 0; i < count; i++)
            sums[i] += pieces[member * job->head_size + i];
}

static void rotate_back(float *restrict a, float *restrict b, const float *cosines,
                        const float *sines, int count) {
    for (int i = 0; i < count; i++) {
        float first = rotated_first(a[i], b[i], cosines[i], -sines[i]);
        b[i] = rotated_second(a[i], b[i], cosines[i], -sines[i]);
        a[i] = first;
    }
}

static void fold_row(const void *context, int row) {
    const FoldHeads *job = context;
    int size = job->head_size, half = size / 2;
    for (int start = 0; start < job->out.cols; start += size)
        for (int first = 0; first < half; first += DOT_BLOCK) {
            _Alignas(Vector) float a[DOT_BLOCK], b[DOT_BLOCK];
            int count = MIN(DOT_BLOCK, half - first);
            const float *pieces = tensor_at(job->pieces, row, start * job->group_size + first);
            sum_group(a, pieces, job, count);
            sum_group(b, pieces + half, job, count);
            if (job->rotations) {
                const float *cosines = job->rotations + (size_t)job->rows[row].position * size;
                rotate_back(a, b, cosines + first, cosines + half + first, count);
            }
            round_row(tensor_at(job->out, row, start + first), job->out.format, a, count);
            round_row(tensor_at(job->out, row, start + half + first), job->out.format, b, count);
        }
}

void cpu_fold_heads(const Kernels *k, Tensor out, Tensor pieces, int group_size, int head_size,
                    const Row *rows, const float *rotations) {
    for_each_row(k, pieces, fold_row,
                 &(FoldHeads){out, pieces, group_size, head_size, rows, rotations});
}

typedef struct {
    Tensor table, gradient;
    int first_token;
    const Row *rows;
    int tasks;
} EmbedBackward;

// Each task owns some of the table's rows, so that a row's additions stay in order.
static void embed_backward_task(const void *context, int index, int thread) {
    (void)thread;
    const EmbedBackward *job = context;
    for (int row = 0; row < job->gradient.rows; row++) {
        int entry = job->rows[row].token - job->first_token;
        if (entry < 0 || entry >= job->table.rows || entry % job->tasks != index)
            continue;
        float *sum = tensor_at(job->table, entry, 0);
        add_rows(sum, sum, tensor_at(job->gradient, row, 0), job->table.cols);
    }
}

void cpu_embed_backward(const Kernels *k, Tensor table, int first_token, Tensor gradient,
                        const Row *rows) {
    EmbedBackward job = {table, gradient, first_token, rows, threads_count(k->device->threads)};
    threads_run(k->device->threads, job.tasks, embed_backward_task, &job);
}

typedef struct {
    Tensor residual, rounded, gradient, input;
    const float *weight;
    float epsilon;
    bool overwrite;
} NormBackward;

TEMPLATE void norm_gradients(float *restrict residual, float *restrict gradient, const float *input,
                             const NormBackward *job, bool overwrite) {
    const float *weight = job->weight;
    int count = job->input.cols;
    float scale = norm_scale(sum_of_squares(input, count), count, job->epsilon), total;
    ORDERED_SUM(total, i, count, (input[i] * scale) * (gradient[i] * weight[i]));
    float mean = total / (float)count;
    for (int i = 0; i < count; i++) {
        float unit = input[i] * scale;
        float term = norm_gradient(unit, gradient[i] * weight[i], mean, scale);
        residual[i] = overwrite ? term : residual[i] + term;
        gradient[i] *= unit;
    }
}

static void norm_backward_row(const void *context, int row) {
    const NormBackward *job = context;
    float *residual = tensor_at(job->residual, row, 0);
    float *gradient = tensor_at(job->gradient, row, 0);
    if (job->overwrite)
        norm_gradients(residual, gradient, tensor_at(job->input, row, 0), job, true);
    else
        norm_gradients(residual, gradient, tensor_at(job->input, row, 0), job, false);
    round_row(tensor_at(job->rounded, row, 0), job->rounded.format, residual, job->input.cols);
}

void cpu_norm_backward(const Kernels *k, Tensor residual, Tensor rounded, Tensor gradient,
                       Tensor input, const float *weight, float epsilon, bool overwrite) {
    for_each_row(k, input, norm_backward_row,
                 &(NormBackward){residual, rounded, gradient, input, weight, epsilon, overwrite});
}

typedef struct {
    Tensor gate_gradient, up_gradient, gradient, gate, up;
} SwigluBackward;

TEMPLATE void swiglu_backward_as(const SwigluBackward *job, int row, Format format) {
    void *gate_gradient = tensor_at(job->gate_gradient, row, 0);
    void *up_gradient = tensor_at(job->up_gradient, row, 0);
    const float *gate = tensor_at(job->gate, row, 0), *up = tensor_at(job->up, row, 0);
    const float *gradient = tensor_at(job->gradient, row, 0);
    for (int i = 0, count = job->gate.cols; i < count; i++) {
        SwigluGradients both = swiglu_gradients(gate[i], up[i], gradient[i]);
        store_operand(gate_gradient, format, i, both.gate);
        store_operand(up_gradient, format, i, both.up);
    }
}

static void swiglu_backward_row(const void *context, int row) {
    const SwigluBackward *job = context;
    if (job->gate_gradient.format == FORMAT_BF16)
        swiglu_backward_as(job, row, FORMAT_BF16);
    else
        swiglu_backward_as(job, row, FORMAT_F32);
}

void cpu_swiglu_backward(const Kernels *k, Tensor gate_gradient, Tensor up_gradient,
                         Tensor gradient, Tensor gate, Tensor up) {
    for_each_row(k, gate, swiglu_backward_row,
                 &(SwigluBackward){gate_gradient, up_gradient, gradient, gate, up});
}

typedef struct {
    float *logprobs;
    Tensor gradient, logits;
    const int32_t *targets;
    float scale;
} CrossEntropy;

// Takes each exponential twice, which spares every thread a vocabulary of workspace.
static void cross_entropy_row(const void *context, int row) {
    const CrossEntropy *job = context;
    const float *logits = tensor_at(job->logits, row, 0);
    int count = job->logits.cols, target = job->targets[row];
    Extremes extremes = find_extremes(logits, count);
    float top = value_of_rank(extremes.highest), scale = job->scale, total;
    ORDERED_SUM(total, id, count, exp_f32(logits[id] - top));
    job->logprobs[row] = all_finite(extremes) ? logits[target] - top - log_f32(total) : NAN;
    if (!job->gradient.data)
        return;
    void *gradient = tensor_at(job->gradient, row, 0);
    float inverse_total = 1.0f / total;
    STORE_OPERANDS(gradient, job->gradient.format, id, count,
                   logit_gradient(exp_f32(logits[id] - top), inverse_total, id == target, scale));
}

void cpu_cross_entropy(const Kernels *k, float *logprobs, Tensor gradient, Tensor logits,
                       const int32_t *targets, float scale) {
    for_each_row(k, logits, cross_entropy_row,
                 &(CrossEntropy){logprobs, gradient, logits, targets, scale});
}

typedef struct {
    Tensor out, a, b;
} Operands;

static void add_row(const void *context, int row) {
    const Operands *job = context;
    float *out = tensor_at(job->out, row, 0);
    int count = job->out.cols;
    if (job->a.data && job->b.data)
        add_rows(out, tensor_at(job->a, row, 0), tensor_at(job->b, row, 0), count);
    else if (job->a.data || job->b.data) {
        const float *only = tensor_at(job->a.data ? job->a : job->b, row, 0);
        for (int i = 0; i < count; i++)
            out[i] = only[i] + 0.0f;
    } else
        memset(out, 0, tensor_row_bytes(job->out));
}

void cpu_add(const Kernels *k, Tensor out, Tensor a, Tensor b) {
    for_each_row(k, out, add_row, &(Operands){out, a, b});
}

static void round_task(const void *context, int row) {
    const Operands *job = context;
    round_row(tensor_at(job->out, row, 0), job->out.format, tensor_at(job->a, row, 0),
              job->out.cols);
}

void cpu_round(const Kernels *k, Tensor out, Tensor source) {
    for_each_row(k, out, round_task, &(Operands){out, source});
}

enum { SUM_COLUMNS = 64 }; // in one task

typedef struct {
    float *sums;
    Tensor source;
} Sums;

static void add_column_block(float *totals, Tensor block) {
    _Alignas(Vector) float lanes[SUM_LANES][SUM_COLUMNS] = {0};
    for (int row = 0; row < block.rows; row++) {
        float *lane = lanes[row % SUM_LANES];
        add_rows(lane, lane, tensor_at(block, row, 0), block.cols);
    }
    for (int half = SUM_LANES / 2; half > 0; half /= 2)
        for (int lane = 0; lane < half; lane++)
            add_rows(lanes[lane], lanes[lane], lanes[lane + half], SUM_COLUMNS);
    add_rows(totals, totals, lanes[0], block.cols);
}

static void column_sums_task(const void *context, int index, int thread) {
    (void)thread;
    const Sums *job = context;
    int first = index * SUM_COLUMNS;
    Tensor strip = tensor_cols(job->source, first, MIN(SUM_COLUMNS, job->source.cols - first));
    memset(job->sums + first, 0, tensor_row_bytes(strip));
    for (int row = 0; row < strip.rows; row += SUM_BLOCK)
        add_column_block(job->sums + first,
                         tensor_rows(strip, row, MIN(SUM_BLOCK, strip.rows - row)));
}

void cpu_column_sums(const Kernels *k, float *sums, Tensor source) {
    threads_run(k->device->threads, CEIL_DIV(source.cols, SUM_COLUMNS), column_sums_task,
                &(Sums){sums, source});
}

static void square_row(const void *context, int row) {
    const Sums *job = context;
    job->sums[row] = sum_of_squares(tensor_at(job->source, row, 0), job->source.cols);
}

void cpu_row_squares(const Kernels *k, float *sums, Tensor source) {
    Tensor shape = {.rows = source.rows, .cols = MAX(source.cols, 1)}; // an empty row has a sum too
    for_each_row(k, shape, square_row, &(Sums){sums, source});
}

enum { ADAM_ELEMENTS = 1 << 15 }; // in one task

typedef struct {
    float *weights, *means, *mean_squares;
    const float *gradients;
    size_t count;
    AdamStep step;
} Adam;

static void adam_task(const void *context, int index, int thread) {
    (void)thread;
    Adam job = *(const Adam *)context;
    size_t first = (size_t)index * ADAM_ELEMENTS, end = MIN(first + ADAM_ELEMENTS, job.count);
    for (size_t i = first; i < end; i++) {
        AdamState old = {job.weights[i], job.means[i], job.mean_squares[i]};
        AdamState state = adam_update(job.step, old, job.gradients[i]);
        job.weights[i] = state.weight;
        job.means[i] = state.mean;
        job.mean_squares[i] = state.mean_square;
    }
}

void cpu_adam(const Kernels *k, float *weights, float *means, float *mean_squares,
              const float *gradients, size_t count, AdamStep step) {
    threads_run(k->device->threads, (int)CEIL_DIV(count, ADAM_ELEMENTS), adam_task,
                &(Adam){weights, means, mean_squares, gradients, count, step});
}
