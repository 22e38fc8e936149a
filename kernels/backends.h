// What kernels_open chooses among. Each finds `device` and `limits` set, and fills the rest.
#pragma once

#include "kernels/kernels.h"

bool reference_open(Arena *arena, Kernels *kernels, Error *error);
bool avx2_open(Arena *arena, Kernels *kernels, Error *error);
bool avx512_open(Arena *arena, Kernels *kernels, Error *error);
bool avx512bf16_open(Arena *arena, Kernels *kernels, Error *error);
bool neon_open(Arena *arena, Kernels *kernels, Error *error);
bool cuda_open(Arena *arena, bool exact, Kernels *kernels, Error *error);

// The variants of a GPU's products on tensor cores: the tiles of single warps, and of warpgroups.
enum {
    TENSOR_USUAL,
    TENSOR_SMALL_WARPS,
    TENSOR_LARGE_WARPS,
    TENSOR_NARROW_GROUPS,
    TENSOR_BROAD_GROUPS,
    TENSOR_SQUARE_GROUPS,
    TENSOR_WIDE_GROUPS,
    TENSOR_VARIANT_COUNT
};

bool processor_has_avx512bf16(void);
bool avx512bf16_is_faster(void); // than avx512, on this processor
