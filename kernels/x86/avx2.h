// AVX2 with FMA, as kernels/cpu/vector.h wants it.
#pragma once

#include <immintrin.h>

#define ISA_NAME "avx2"
#define ISA_OPEN avx2_open

enum { LANES = 8, TILE_ROWS = 6 };

typedef __m256 Vector;

#define vector_broadcast _mm256_set1_ps
#define vector_truncate _mm256_cvttps_epi32
#define vector_max_shorts(a, b) _mm256_max_epi16((__m256i)(a), (__m256i)(b))
#define vector_multiply_halves(a, b) _mm256_mul_epu32((__m256i)(a), (__m256i)(b))

#include "kernels/x86/fma.h"
