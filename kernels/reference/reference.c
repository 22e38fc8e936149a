#include "kernels/reference/reference.h"

#include "base/numbers.h"
#include "kernels/backends.h"

ARITHMETIC float add_term(float chain, Strand w, Strand x, size_t i) {
    return fmaf(load_element(w.data, w.format, i * w.step),
                load_element(x.data, x.format, i * x.step), chain);
}

ARITHMETIC float dot(float total, Strand w, Strand x, int count) {
    for (int block = 0; block < count; block += DOT_BLOCK) {
        float chain = 0;
        int even = block, end = MIN(block + DOT_BLOCK, count);
        for (; even + 1 < end; even += 2)
            chain = add_term(add_term(chain, w, x, even + 1), w, x, even); // odd before even
        total += even < end ? add_term(chain, w, x, even) : chain;
    }
    return total;
}

#ifdef __x86_64__
// The same code, several times quicker: fmaf is an instruction, and the usual formats are
// constants.
__attribute__((target("fma"))) static float dot_with_fma(float total, Strand w, Strand x,
                                                         int count) {
    if (w.format == FORMAT_BF16 && x.format == FORMAT_BF16)
        return dot(total, (Strand){w.data, FORMAT_BF16, w.step},
                   (Strand){x.data, FORMAT_BF16, x.step}, count);
    return dot(total, w, x, count);
}
#endif

static void load_strand(float *values, Strand strand, int first, int count) {
    for (int i = 0; i < count; i++)
        values[i] = load_element(strand.data, strand.format, (size_t)(first + i) * strand.step);
}

static float tensor_core_dot(DotRule rule, float total, Strand row, Strand col, int count) {
    for (int block = 0; block < count; block += DOT_BLOCK) {
        float row_values[DOT_BLOCK], col_values[DOT_BLOCK];
        int length = MIN(DOT_BLOCK, count - block);
        load_strand(row_values, row, block, length);
        load_strand(col_values, col, block, length);
        total = tensor_core_block(rule, total, row_values, col_values, length);
    }
    return total;
}

float reference_dot(DotRule rule, float total, Strand row, Strand col, int count) {
    if (uses_tensor_cores(rule))
        return tensor_core_dot(rule, total, row, col, count);
#ifdef __x86_64__
    if (__builtin_cpu_supports("fma"))
        return dot_with_fma(total, row, col, count);
#endif
    return dot(total, row, col, count);
}

float reference_sum(const float *values, int count) {
    float total = 0;
    for (int block = 0; block < count; block += SUM_BLOCK) {
        float lanes[SUM_LANES] = {0};
        for (int i = block; i < MIN(block + SUM_BLOCK, count); i++)
            lanes[i % SUM_LANES] += values[i];
        for (int half = SUM_LANES / 2; half > 0; half /= 2)
            for (int lane = 0; lane < half; lane++)
                lanes[lane] += lanes[lane + half];
        total += lanes[0];
    }
    return total;
}

static size_t matrix_bytes(Format format, int rows, int cols) {
    return (size_t)rows * (size_t)cols * format_size(format);
}

static void pack(const Kernels *k, Matrix matrix, int first_row, Tensor source) {
    (void)k;
    for (int row = 0; row < source.rows; row++, progress_note())
        for (int col = 0; col < source.cols; col++)
            set_operand(as_tensor(matrix), first_row + row, col, get(source, row, col));
}

static void fill_normal(const Kernels *k, Tensor out, NormalFill fill) {
    (void)k;
    for (int row = 0; row < out.rows; row++, progress_note())
        for (int col = 0; col < out.cols; col++) {
            uint64_t number = fill.first + (uint64_t)row * fill.stride + (uint64_t)col;
            uint32_t word = random_block(fill.source, number / 4).word[number % 4];
            set(out, row, col, fill.deviation * normal_variate(word, fill.coverage));
        }
}

static void embed(const Kernels *k, Tensor out, Matrix table, int first_token, const Row *rows) {
    (void)k;
    for (int row = 0; row < out.rows; row++, progress_note()) {
        int index = rows[row].token - first_token;
        bool held = index >= 0 && index < table.rows;
        for (int col = 0; col < out.cols; col++)
            set(out, row, col, held ? get(as_tensor(table), index, col) + 0.0f : 0.0f);
    }
}

static void add_norm(const Kernels *k, Tensor normed, Tensor sum, Tensor residual, Tensor branch,
                     const float *weight, float epsilon) {
    float *squares = ((ReferenceWorkspace *)k->workspace)->row;
    Tensor input = branch.data ? sum : residual;
    for (int row = 0; row < normed.rows; row++, progress_note()) {
        for (int col = 0; col < normed.cols; col++) {
            if (branch.data)
                set(sum, row, col, get(residual, row, col) + get(branch, row, col));
            squares[col] = get(input, row, col) * get(input, row, col);
        }
        float scale = norm_scale(reference_sum(squares, normed.cols), normed.cols, epsilon);
        for (int col = 0; col < normed.cols; col++)
            set_operand(normed, row, col, get(input, row, col) * scale * weight[col]);
    }
}

static void matmul(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    for (int col = 0; col < out.cols; col++, progress_note())
        for (int row = 0; row < out.rows; row++) {
            set(out, row, col,
                reference_dot(k->limits.dot, 0, row_of(x, row), row_of(as_tensor(weight), col),
                              x.cols));
            if (col == 0) // first touches all of the output's pages, which can take seconds
                progress_note();
        }
}

static void swiglu(const Kernels *k, Tensor out, Tensor gate, Tensor up) {
    (void)k;
    for (int row = 0; row < out.rows; row++, progress_note())
        for (int col = 0; col < out.cols; col++)
            set_operand(out, row, col, swiglu_value(get(gate, row, col), get(up, row, col)));
}

static void select_rows(const Kernels *k, Tensor out, Tensor source, const int32_t *indices) {
    (void)k;
    for (int row = 0; row < out.rows; row++, progress_note())
        memcpy(tensor_at(out, row, 0), tensor_at(source, indices[row], 0), tensor_row_bytes(out));
}

bool reference_open(Arena *arena, Kernels *kernels, Error *error) {
    KernelLimits limits = kernels->limits;
    ReferenceWorkspace *workspace;
    TRY(ALLOC(arena, workspace, 1, error) &&
        ALLOC(arena, workspace->row, MAX(MAX(limits.depth, limits.vocabulary), limits.rows),
              error) &&
        ALLOC(arena, workspace->order, limits.vocabulary, error) &&
        ALLOC(arena, workspace->head, limits.heads.size, error));
    *kernels = (Kernels){.name = "scalar",
                         .device = kernels->device,
                         .limits = limits,
                         .attention_dot = limits.dot,
                         .workspace = workspace,
                         .matrix_bytes = matrix_bytes,
                         .kv_page_bytes = reference_kv_page_bytes,
                         .pack = pack,
                         .fill_normal = fill_normal,
                         .embed = embed,
                         .add_norm = add_norm,
                         .matmul = matmul,
                         .norm_heads = reference_norm_heads,
                         .rope_store = reference_rope_store,
                         .attention = reference_attention,
                         .swiglu = swiglu,
                         .select_rows = select_rows,
                         .sample = reference_sample};
    reference_add_training(kernels);
    reference_add_float8(kernels);
    reference_add_attention_backward(kernels);
    return true;
}
