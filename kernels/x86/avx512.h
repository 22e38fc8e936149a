// AVX-512 (F, BW, DQ and VL), as kernels/cpu/vector.h wants it.
#pragma once

#include <immintrin.h>

#ifndef ISA_NAME // of a set that extends this one
#define ISA_NAME "avx512"
#define ISA_OPEN avx512_open
#endif

enum { LANES = 16, TILE_ROWS = 12 };

typedef __m512 Vector;

#define vector_broadcast _mm512_set1_ps
#define vector_truncate _mm512_cvttps_epi32
#define vector_max_shorts(a, b) _mm512_max_epi16((__m512i)(a), (__m512i)(b))
#define vector_multiply_halves(a, b) _mm512_mul_epu32((__m512i)(a), (__m512i)(b))

#include "kernels/x86/fma.h"
