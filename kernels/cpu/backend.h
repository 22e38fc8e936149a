// What the files of the CPU back end share.
#pragma once

#include "kernels/cpu/product.h"
#include "kernels/kernels.h"

enum {
    MATMUL_ROWS = 256,    // in one task
    RANDOM_BATCH = LANES, // blocks that are drawn together
};

typedef struct {
    float *wide; // a piece of a product's broadcast operand
    size_t wide_floats;
    float *x_panels; // a piece of weight_gradient's x
    char *scratch;   // for each thread, scratch_bytes that any task may use
    size_t scratch_bytes;
    int *segment_starts; // attention's: one for each row, and one more
    float *weights;      // sample's: a vocabulary for each of `sample_tasks`
    int32_t *candidates; // the same
    int sample_tasks;
} Workspace;

static inline void *thread_scratch(const Kernels *k, int thread) {
    const Workspace *workspace = k->workspace;
    return workspace->scratch + thread * workspace->scratch_bytes;
}

static inline Panels matrix_panels(Matrix matrix) {
    return panels_at(matrix.data, matrix.format, matrix.rows, matrix.cols);
}

// Calls `task` for each row of `shape`, on several threads if there is enough to do.
typedef void (*RowTask)(const void *context, int row);
void for_each_row(const Kernels *k, Tensor shape, RowTask task, const void *context)
    PER_ISA(for_each_row);

// The four words of each of `count` blocks, from block `first` on, in whole batches.
void random_words(uint32_t *words, RandomSource source, uint64_t first, int count)
    PER_ISA(random_words);

// Makes the rows of `to` from the columns of the operand `source`.
void widen_transposed(const Kernels *k, WideRows to, Tensor source) PER_ISA(widen_transposed);

// Keys are Panels of KEY_BLOCK outputs, and values are Panels of KEY_BLOCK inputs.
typedef struct {
    Panels keys, values;
} Page;

Page find_page(KvPages cache, Heads heads, int sequence, int block, int kv_head) PER_ISA(find_page);

void offer_variants(Kernels *kernels) PER_ISA(offer_variants);

size_t attention_scratch_bytes(int head_size) PER_ISA(attention_scratch_bytes);
size_t attention_backward_scratch_bytes(int head_size) PER_ISA(attention_backward_scratch_bytes);
size_t wide_operand_floats(KernelLimits limits) PER_ISA(wide_operand_floats);
size_t x_panels_floats(KernelLimits limits) PER_ISA(x_panels_floats);

// Declares cpu_NAME as the table's entry NAME.
#define OPERATION(name) __typeof__(*((Kernels *)0)->name) cpu_##name PER_ISA(name)
OPERATION(matrix_bytes);
OPERATION(kv_page_bytes);
OPERATION(pack);
OPERATION(fill_normal);
OPERATION(embed);
OPERATION(add_norm);
OPERATION(matmul);
OPERATION(norm_heads);
OPERATION(rope_store);
OPERATION(attention);
OPERATION(swiglu);
OPERATION(select_rows);
OPERATION(sample);
OPERATION(attention_saving);
OPERATION(attention_backward);
OPERATION(fold_heads);
OPERATION(pack_transposed);
OPERATION(weight_gradient);
OPERATION(embed_backward);
OPERATION(norm_backward);
OPERATION(swiglu_backward);
OPERATION(cross_entropy);
OPERATION(add);
OPERATION(round);
OPERATION(column_sums);
OPERATION(row_squares);
OPERATION(adam);
OPERATION(largest_magnitudes);
OPERATION(cast_float8);
OPERATION(matmul_float8);
#undef OPERATION
