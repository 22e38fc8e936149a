// The reference kernels: the specification of every operation, on one thread. Matrices are
// row-major, and a page is its keys and then its values, each [position][head size].
#pragma once

#include "kernels/kernels.h"

typedef struct {
    float *row;      // the widest of a matrix row and the logits
    uint64_t *order; // a key for each token
    float *head;     // one head's running output
} ReferenceWorkspace;

// The dot product of `count` operands from each side, `w_step` elements apart in `w`.
float reference_dot(const void *w, Format w_format, size_t w_step, const void *x, Format x_format,
                    int count);

// Every sum that is not a dot product.
float reference_sum(const float *values, int count);

void reference_rope_store(const Kernels *k, Tensor queries, KvPages cache, Tensor qkv, Heads heads,
                          const Row *rows, const float *rotations);
void reference_attention(const Kernels *k, Tensor out, Tensor queries, KvPages cache, Heads heads,
                         const Row *rows, int longest);
size_t reference_kv_page_bytes(Format format, int head_size);
void reference_sample(const Kernels *k, SampleResult *results, Tensor logits,
                      const SampleRequest *requests);
