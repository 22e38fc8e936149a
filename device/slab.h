// Deals out one allocation, so that huge pages can back it. Lay things out twice: without
// `memory`, to count the bytes, and then with it.
#pragma once

#include "base/numbers.h"
#include "base/tensor.h"

typedef struct {
    char *memory;
    size_t used;
} Slab;

static inline void *slab_take(Slab *slab, size_t bytes) {
    void *taken = slab->memory ? slab->memory + slab->used : NULL;
    slab->used += ROUND_UP(bytes, 256);
    return taken;
}

static inline Tensor slab_tensor(Slab *slab, Format format, int rows, int cols) {
    return tensor_dense(slab_take(slab, format_size(format) * rows * cols), format, rows, cols);
}
