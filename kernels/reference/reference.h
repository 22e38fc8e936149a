// The reference kernels: the specification of every operation, on one thread. Matrices are
// row-major, and a page is its keys and then its values, each [position][head size].
#pragma once

#include "base/progress.h"
#include "kernels/kernels.h"

typedef struct {
    float *row;      // the longest of a matrix row, the logits and a pass's column
    uint64_t *order; // a key for each token
    float *head;     // one head's running output
} ReferenceWorkspace;

static inline float get(Tensor tensor, int row, int col) {
    return load_element(tensor_at(tensor, row, col), tensor.format, 0);
}

static inline void set(Tensor tensor, int row, int col, float value) {
    *(float *)tensor_at(tensor, row, col) = value;
}

static inline void set_operand(Tensor tensor, int row, int col, float value) {
    store_operand(tensor_at(tensor, row, col), tensor.format, 0, value);
}

static inline Tensor as_tensor(Matrix matrix) {
    return tensor_dense(matrix.data, matrix.format, matrix.rows, matrix.cols);
}

// Operands that lie `step` elements apart.
typedef struct {
    const void *data;
    Format format;
    size_t step;
} Strand;

static inline Strand row_of(Tensor tensor, int row) {
    return (Strand){tensor_at(tensor, row, 0), tensor.format, 1};
}

static inline Strand column_of(Tensor tensor, int col) {
    return (Strand){tensor_at(tensor, 0, col), tensor.format, tensor.stride};
}

// The dot product, whose total starts from `total`: +0 unless it continues an earlier one.
// `row` and `col` are of the operands that give the result its rows and its columns.
float reference_dot(DotRule rule, float total, Strand row, Strand col, int count);

// Every sum that is not a dot product.
float reference_sum(const float *values, int count);

void reference_norm_heads(const Kernels *k, Tensor qkv, Heads heads, const float *query_weight,
                          const float *key_weight, float epsilon);
void reference_rope_store(const Kernels *k, Tensor queries, KvPages cache, Tensor qkv, Heads heads,
                          const Row *rows, const float *rotations);
void reference_attention(const Kernels *k, Tensor out, Tensor queries, KvPages cache, Heads heads,
                         const Row *rows, int longest);
size_t reference_kv_page_bytes(Format format, int head_size);
void reference_sample(const Kernels *k, SampleResult *results, Tensor logits,
                      const SampleRequest *requests);

// Each fills its slots of the table.
void reference_add_training(Kernels *kernels);
void reference_add_float8(Kernels *kernels);
void reference_add_attention_backward(Kernels *kernels);

typedef struct {
    Tensor keys, values;
} ReferencePage;

ReferencePage reference_page(KvPages cache, Heads heads, int sequence, int block, int kv_head);
void reference_attention_saving(const Kernels *k, Tensor out, Tensor log_sums, Tensor queries,
                                KvPages cache, Heads heads, const Row *rows, int longest);
