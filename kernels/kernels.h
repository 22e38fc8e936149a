// The table of operations. reference/ fills it and defines every result; cpu/ and cuda/ give the
// same bits faster.
//
// Every pointer and tensor is in the device's memory, and work is issued in the device's order.
// A tensor may have no rows or no columns, and any stride. An operation writes nothing outside its
// outputs' rows and columns, and allocates nothing. "Operand" means the format of the limits, with
// values rounded by round_operand; other tensors are f32.
#pragma once

#include "device/device.h"
#include "kernels/float8.h"
#include "kernels/gradients.h"
#include "kernels/sampling.h"
#include "kernels/tensor_core.h"

// A weight of shape [outputs, inputs], in whatever layout its back end prefers.
typedef struct {
    void *data;
    Format format;
    int rows, cols;
} Matrix;

// One token of a pass. A sequence's rows are adjacent, at consecutive positions.
typedef struct {
    int32_t token, position, sequence;
} Row;

// The heads that this rank computes. Query head i reads KV head (group_offset + i) / group_size.
typedef struct {
    int query_count, kv_count, size;
    int group_size, group_offset;
    int window; // the positions that a query sees, its own included; 0 for all
} Heads;

// One layer's keys and values, as [page][KV head][kv_page_bytes] with KEY_BLOCK positions a page.
// Positions not yet written hold arbitrary bits.
typedef struct {
    void *data;
    Format format;
    const int32_t *page_table; // [sequence * pages_per_sequence + position / KEY_BLOCK]
    int pages_per_sequence;
} KvPages;

// Element (row, col) is deviation * normal_variate(number first + row * stride + col, coverage).
typedef struct {
    RandomSource source;
    uint64_t first, stride;
    float deviation, coverage;
} NormalFill;

// The largest work that the table will be given; it sizes the workspace.
typedef struct {
    Format format;   // of operands
    int rows;        // in a pass
    int sample_rows; // in one call of `sample`
    int depth;       // columns of a matrix
    int vocabulary;
    int context; // positions in a sequence
    Heads heads;
    bool training;     // whether the training operations will be used
    DotRule dot;       // of every product; but see Kernels.attention_dot
    bool float8_cores; // a GPU computes matmul_float8 on tensor cores, or refuses to open
} KernelLimits;

// Limits that allow next to nothing, for a caller to raise those that it needs.
KernelLimits kernels_least_limits(void);

// What attention_backward reads and writes: the rows of whole sequences, and this rank's query
// heads. Row r is position r % length of sequence r / length.
typedef struct {
    Tensor query_gradient; // f32, still rotated
    // f32, the same shape: what each query head gives to its KV head's gradients
    Tensor key_pieces, value_pieces;
    Tensor output_gradient, output, queries; // operands
    Tensor log_sums;                         // from attention_saving
    KvPages cache;
    Heads heads;
    int length;
} AttentionBackward;

// One way to compute matmul, and the row counts at which it differs from a table's first.
typedef struct {
    const char *name;
    Range rows;
} Variant;

enum { ROW_CLASSES = 5 };

// Row counts near 1, 4, 16 and 64, and those from 128 on.
static inline int row_class(int rows) {
    return (rows >= 2) + (rows >= 8) + (rows >= 32) + (rows >= 128);
}

// What kernels_tune chose for one shape of matrix.
typedef struct TunedShape {
    int outputs, inputs, variants[ROW_CLASSES];
    int longest_timed; // rows; the last class has no choice for fewer than half as many
    const struct TunedShape *next;
} TunedShape;

typedef struct Kernels Kernels;

struct Kernels {
    const char *name; // one of isa_names, "cuda" or "cublas"
    Device *device;
    KernelLimits limits;
    DotRule attention_dot; // that of the limits, unless the table is not exact
    void *workspace;

    const Variant *variants; // a back end may have none
    int variant_count;
    int variant; // for the shapes that are not in the list `tuned`
    const TunedShape *tuned;

    // A matrix needs this many zeroed bytes, aligned to 256, before it is packed.
    size_t (*matrix_bytes)(Format format, int rows, int cols);
    size_t (*kv_page_bytes)(Format format, int head_size);

    // Rounds `source` (any format) to operands, as the rows of `matrix` from `first_row` on.
    void (*pack)(const Kernels *k, Matrix matrix, int first_row, Tensor source);

    void (*fill_normal)(const Kernels *k, Tensor out, NormalFill fill);

    // out[r] = table[rows[r].token - first_token] + 0, or +0 where the table lacks that token.
    void (*embed)(const Kernels *k, Tensor out, Matrix table, int first_token, const Row *rows);

    // sum = residual + branch, and the operand `normed` is its RMSNorm. `sum` may be `residual`.
    // If branch.data is NULL, `residual` itself is normed and `sum` is left alone.
    void (*add_norm)(const Kernels *k, Tensor normed, Tensor sum, Tensor residual, Tensor branch,
                     const float *weight, float epsilon);

    // out[r][n] = dot(weight[n], x[r]), which is +0 if there are no inputs. The operand x has rows
    // aligned to 16 bytes, each followed by arbitrary bits up to the next such boundary.
    void (*matmul)(const Kernels *k, Tensor out, Tensor x, Matrix weight);

    // A row of `qkv` is query heads, key heads, value heads. Puts each of the first two kinds
    // through an RMSNorm, in place and without rounding.
    void (*norm_heads)(const Kernels *k, Tensor qkv, Heads heads, const float *query_weight,
                       const float *key_weight, float epsilon);

    // Rotates the queries of `qkv` into the operand `queries`, and stores rotated keys and the
    // values in the cache. `rotations` holds, for each position, heads.size / 2 cosines and then as
    // many sines.
    void (*rope_store)(const Kernels *k, Tensor queries, KvPages cache, Tensor qkv, Heads heads,
                       const Row *rows, const float *rotations);

    // Causal attention of each row over its sequence, into the operand `out`. No row's position
    // reaches `longest`, which is at most limits.context.
    void (*attention)(const Kernels *k, Tensor out, Tensor queries, KvPages cache, Heads heads,
                      const Row *rows, int longest);

    // The operand out = silu(gate) * up.
    void (*swiglu)(const Kernels *k, Tensor out, Tensor gate, Tensor up);

    // out[r] = source[indices[r]], in either format. The two do not overlap.
    void (*select_rows)(const Kernels *k, Tensor out, Tensor source, const int32_t *indices);

    // Chooses or scores one token for each row of logits.
    void (*sample)(const Kernels *k, SampleResult *results, Tensor logits,
                   const SampleRequest *requests);

    // Fusions, which a back end may lack, or decline by doing nothing and returning false. The
    // functions below the table say what they do.
    bool (*matmul_swiglu)(const Kernels *k, Tensor out, Tensor x, Matrix weight);
    bool (*rope_attention)(const Kernels *k, Tensor out, Tensor queries, KvPages cache, Tensor qkv,
                           Heads heads, const Row *rows, const float *rotations, int longest);

    // The operations below serve training. They give the reference's bits for finite inputs, and
    // non-finite inputs spread at least as far as they must. In training, `depth` of the limits
    // covers the vocabulary.

    // As `attention`. It also keeps, for each row and query head, the largest score plus the log of
    // the softmax denominator.
    void (*attention_saving)(const Kernels *k, Tensor out, Tensor log_sums, Tensor queries,
                             KvPages cache, Heads heads, const Row *rows, int longest);

    void (*attention_backward)(const Kernels *k, const AttentionBackward *work);

    // Each head of `out` (an operand, or f32) is the sum, in order, of `group_size` heads of
    // `pieces`. Unless `rotations` is NULL, the sum is then rotated back.
    void (*fold_heads)(const Kernels *k, Tensor out, Tensor pieces, int group_size, int head_size,
                       const Row *rows, const float *rotations);

    // matrix[c][first_col + r] = source[r][c], rounded; `source` is f32 or bf16. `first_col` is
    // even, and so is source.rows unless they reach the matrix's last column.
    void (*pack_transposed)(const Kernels *k, Matrix matrix, int first_col, Tensor source);

    // out[n][c] = dot(column n of the operand `gradient`, column c of the operand `x`). With
    // `resume`, the dot's total starts from `out` and not +0, so the rows can come in pieces of
    // whole DOT_BLOCKs. `x` is aligned as for matmul; `gradient` may start at any column.
    void (*weight_gradient)(const Kernels *k, Tensor out, Tensor gradient, Tensor x, bool resume);

    // table[rows[r].token - first_token] += gradient[r], for r in order, where the table has it.
    void (*embed_backward)(const Kernels *k, Tensor table, int first_token, Tensor gradient,
                           const Row *rows);

    // `gradient` is that of RMSNorm's output for `input`. Adds the input's gradient to `residual`
    // (or with `overwrite` stores it), copies the result to the operand `rounded`, and leaves each
    // row's term of the weights' gradient in `gradient`. The rows may be heads, beyond the limits.
    void (*norm_backward)(const Kernels *k, Tensor residual, Tensor rounded, Tensor gradient,
                          Tensor input, const float *weight, float epsilon, bool overwrite);

    // The first two are operands.
    void (*swiglu_backward)(const Kernels *k, Tensor gate_gradient, Tensor up_gradient,
                            Tensor gradient, Tensor gate, Tensor up);

    // logprobs[r] is that of targets[r], with the bits that `sample` gives, or NaN if a logit of
    // the row is not finite. Unless its data is NULL, the operand `gradient` gets the gradient of
    // -scale * logprob.
    void (*cross_entropy)(const Kernels *k, float *logprobs, Tensor gradient, Tensor logits,
                          const int32_t *targets, float scale);

    // out = a + b; `out` may be `a`. Where a.data is NULL, out = +0 + b, and where both are, +0.
    // Inference uses it too, for biases.
    void (*add)(const Kernels *k, Tensor out, Tensor a, Tensor b);

    // The operand `out` is `source`, rounded.
    void (*round)(const Kernels *k, Tensor out, Tensor source);

    // The ordered sum (reference_sum) of each column, or of the squares in each row.
    void (*column_sums)(const Kernels *k, float *sums, Tensor source);
    void (*row_squares)(const Kernels *k, float *sums, Tensor source);

    // adam_update on `count` elements.
    void (*adam)(const Kernels *k, float *weights, float *means, float *mean_squares,
                 const float *gradients, size_t count, AdamStep step);

    // For each span of `source` (f32 or bf16), the largest magnitude_rank, as a float's bits.
    void (*largest_magnitudes)(const Kernels *k, float *largest, Tensor source, ScaleSpan span);

    // Fills out.values from `source` or its transpose, by the scales that out.largest gives.
    void (*cast_float8)(const Kernels *k, Float8Tensor out, Tensor source, bool transposed);

    // out[r][n] = float8_dot of x[r] and weight[n], whatever limits.dot is.
    void (*matmul_float8)(const Kernels *k, Tensor out, Float8Tensor x, Float8Tensor weight,
                          int chain);
};

// matmul into `gate_up`, and then swiglu of its halves into `out`; but `gate_up` may stay
// unwritten.
void kernels_matmul_swiglu(const Kernels *k, Tensor out, Tensor gate_up, Tensor x, Matrix weight);

// rope_store and then attention, for rows that are each the only one of their sequence. No kernel
// has written `rows` or the page table.
void kernels_rope_attention(const Kernels *k, Tensor out, Tensor queries, KvPages cache, Tensor qkv,
                            Heads heads, const Row *rows, const float *rotations, int longest);

static inline const TunedShape *kernels_tuned_shape(const Kernels *k, Matrix weight) {
    const TunedShape *shape = k->tuned;
    while (shape && (shape->outputs != weight.rows || shape->inputs != weight.cols))
        shape = shape->next;
    return shape;
}

static inline int kernels_variant(const Kernels *k, int rows, Matrix weight) {
    const TunedShape *shape = kernels_tuned_shape(k, weight);
    if (!shape || (row_class(rows) == ROW_CLASSES - 1 && 2 * rows < shape->longest_timed))
        return k->variant;
    return shape->variants[row_class(rows)];
}

typedef enum { ISA_AUTO, ISA_SCALAR, ISA_AVX2, ISA_AVX512, ISA_AVX512_BF16, ISA_NEON } Isa;

// In the order of Isa, then NULL.
extern const char *const isa_names[];

// Whether this build has kernels for the instruction set and this processor can run them.
bool isa_available(Isa isa);

// Fills the table for a device; `isa` matters on a CPU only. With `exact` false, a GPU may use
// cuBLAS, whose bits depend on the shapes.
bool kernels_open(Arena *arena, Device *device, Isa isa, bool exact, KernelLimits limits,
                  Kernels *kernels, Error *error);
