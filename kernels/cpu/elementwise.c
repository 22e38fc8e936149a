// The operations that take a row at a time, as plain loops that the compiler vectorizes.
#include "kernels/cpu/backend.h"
#include "kernels/cpu/rows.h"

enum { TASK_ELEMENTS = 1 << 15 };

typedef struct {
    RowTask task;
    const void *context;
    int rows, rows_per_task;
} RowLoop;

static void run_rows(const void *context, int index, int thread) {
    (void)thread;
    const RowLoop *loop = context;
    int first = index * loop->rows_per_task;
    for (int row = first; row < MIN(first + loop->rows_per_task, loop->rows); row++)
        loop->task(loop->context, row);
}

void for_each_row(const Kernels *k, Tensor shape, RowTask task, const void *context) {
    if (shape.cols == 0)
        return;
    RowLoop loop = {task, context, shape.rows, CEIL_DIV(TASK_ELEMENTS, shape.cols)};
    threads_run(k->device->threads, CEIL_DIV(shape.rows, loop.rows_per_task), run_rows, &loop);
}

typedef struct {
    Tensor normed, sum, residual, branch;
    const float *weight;
    float epsilon;
} AddNorm;

static void add_norm_row(const void *context, int row) {
    const AddNorm *job = context;
    int count = job->normed.cols;
    const float *input = tensor_at(job->residual, row, 0), *weight = job->weight;
    if (job->branch.data) {
        float *sum = tensor_at(job->sum, row, 0);
        add_rows(sum, input, tensor_at(job->branch, row, 0), count);
        input = sum;
    }
    float scale = norm_scale(sum_of_squares(input, count), count, job->epsilon);
    void *normed = tensor_at(job->normed, row, 0);
    STORE_OPERANDS(normed, job->normed.format, i, count, input[i] * scale * weight[i]);
}

void cpu_add_norm(const Kernels *k, Tensor normed, Tensor sum, Tensor residual, Tensor branch,
                  const float *weight, float epsilon) {
    for_each_row(k, normed, add_norm_row,
                 &(AddNorm){normed, sum, residual, branch, weight, epsilon});
}

typedef struct {
    Tensor qkv;
    Heads heads;
    const float *query_weight, *key_weight;
    float epsilon;
} NormHeads;

static void norm_heads_row(const void *context, int row) {
    const NormHeads *job = context;
    int size = job->heads.size;
    for (int head = 0; head < job->heads.query_count + job->heads.kv_count; head++) {
        const float *weight = head < job->heads.query_count ? job->query_weight : job->key_weight;
        float *values = tensor_at(job->qkv, row, head * size);
        float scale = norm_scale(sum_of_squares(values, size), size, job->epsilon);
        for (int i = 0; i < size; i++)
            values[i] = values[i] * scale * weight[i];
    }
}

void cpu_norm_heads(const Kernels *k, Tensor qkv, Heads heads, const float *query_weight,
                    const float *key_weight, float epsilon) {
    for_each_row(k, qkv, norm_heads_row,
                 &(NormHeads){qkv, heads, query_weight, key_weight, epsilon});
}

typedef struct {
    Tensor out, gate, up;
} Swiglu;

static void swiglu_row(const void *context, int row) {
    const Swiglu *job = context;
    const float *gate = tensor_at(job->gate, row, 0), *up = tensor_at(job->up, row, 0);
    void *out = tensor_at(job->out, row, 0);
    int count = job->out.cols;
    STORE_OPERANDS(out, job->out.format, i, count, swiglu_value(gate[i], up[i]));
}

void cpu_swiglu(const Kernels *k, Tensor out, Tensor gate, Tensor up) {
    for_each_row(k, out, swiglu_row, &(Swiglu){out, gate, up});
}

typedef struct {
    Tensor out, source;
    const int32_t *indices;
} Selection;

static void select_row(const void *context, int row) {
    const Selection *job = context;
    memcpy(tensor_at(job->out, row, 0), tensor_at(job->source, job->indices[row], 0),
           tensor_row_bytes(job->out));
}

void cpu_select_rows(const Kernels *k, Tensor out, Tensor source, const int32_t *indices) {
    for_each_row(k, out, select_row, &(Selection){out, source, indices});
}
