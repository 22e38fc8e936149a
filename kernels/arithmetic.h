// The scalar arithmetic, written once for C and CUDA. docs/numerics.md describes it. Everything
// here is a fixed sequence of IEEE operations without branches, so loops over it vectorize.
// A change to any result is a new ARITHMETIC_VERSION.
#pragma once

#include "base/tensor.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define ARITHMETIC static __host__ __device__ __forceinline__
#else
#define ARITHMETIC static inline __attribute__((always_inline))
#endif

enum {
    ARITHMETIC_VERSION = 1,
    DOT_BLOCK = 128, // terms in one chain of a dot product
    KEY_BLOCK = 128, // keys in one block of attention, and in one page of the cache
    SUM_LANES = 32,
    SUM_BLOCK = 1024,
};

ARITHMETIC uint32_t bits_of(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

ARITHMETIC float float_of(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

ARITHMETIC float from_bf16(uint16_t bits) {
    return float_of((uint32_t)bits << 16);
}

// For a value that is already a bf16 one.
ARITHMETIC uint16_t bf16_bits(float rounded) {
    return (uint16_t)(bits_of(rounded) >> 16);
}

ARITHMETIC float from_f16(uint16_t bits) {
    uint32_t magnitude = bits & 0x7fffU;
    uint32_t subnormal = bits_of((float)(int32_t)magnitude * 0x1p-24f);
    uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00U ? 224U << 23 : 112U << 23);
    return float_of((magnitude < 0x400U ? subnormal : normal) | (uint32_t)(bits & 0x8000U) << 16);
}

// Magnitudes under 2^-50 become zero, so that no sum of products underflows.
ARITHMETIC float round_f32_operand(float x) {
    uint32_t bits = bits_of(x);
    return float_of((bits & 0x7fffffffU) < (127U - 50U) << 23 ? bits & 0x80000000U : bits);
}

ARITHMETIC float round_bf16_operand(float x) {
    uint32_t bits = bits_of(x);
    uint32_t nearest_even = (bits + 0x7fffU + (bits >> 16 & 1U)) & 0xffff0000U;
    return round_f32_operand(float_of(x == x ? nearest_even : 0x7fc00000U));
}

// The value that a matrix product sees.
ARITHMETIC float round_operand(Format format, float x) {
    return format == FORMAT_BF16 ? round_bf16_operand(x) : round_f32_operand(x);
}

ARITHMETIC float load_element(const void *data, Format format, size_t index) {
    if (format == FORMAT_F32)
        return ((const float *)data)[index];
    uint16_t bits = ((const uint16_t *)data)[index];
    return format == FORMAT_BF16 ? from_bf16(bits) : from_f16(bits);
}

// Rounds to an operand and stores it.
ARITHMETIC void store_operand(void *data, Format format, size_t index, float x) {
    if (format == FORMAT_F32)
        ((float *)data)[index] = round_f32_operand(x);
    else
        ((uint16_t *)data)[index] = bf16_bits(round_bf16_operand(x));
}

// A maximum that starts at -infinity and passes over NaN, so that it has no order.
ARITHMETIC float larger(float so_far, float x) {
    return x > so_far ? x : so_far;
}

#define LEAST_EXPONENT (-86.0f)
// Below this, exp_f32 is zero once it is rounded to a bf16 operand.
#define LEAST_OPERAND_EXPONENT (-0x1.154646p+5f)

// exp_f32 from LEAST_EXPONENT to 88.72, and anything elsewhere.
ARITHMETIC float exp_within_range(float x) {
    const float rounder = 0x1.8p23f; // adding it leaves the nearest integer in the low bits
    float shifted = fmaf(x, 0x1.715476p+0f, rounder);
    float n = shifted - rounder;
    float r = fmaf(n, 0x1.05c61p-29f, fmaf(n, -0x1.62e43p-1f, x));
    float p = 0x1.6a23fp-10f;
    p = fmaf(p, r, 0x1.123a0ap-7f);
    p = fmaf(p, r, 0x1.5558f2p-5f);
    p = fmaf(p, r, 0x1.555492p-3f);
    p = fmaf(p, r, 0x1.fffffcp-2f);
    p = fmaf(p, r, 1.0f);
    p = fmaf(p, r, 1.0f);
    return float_of(bits_of(p) + (bits_of(shifted) << 23));
}

// e^x within 1 ulp; exactly 1 at 0, and 0 below -86, so never subnormal.
ARITHMETIC float exp_f32(float x) {
    float scaled = exp_within_range(x);
    scaled = x < LEAST_EXPONENT ? 0.0f : scaled;
    return x <= 88.72f ? scaled : x + INFINITY;
}

// ln x within 1 ulp, for a positive normal x; infinity and NaN pass through.
ARITHMETIC float log_f32(float x) {
    const uint32_t root_half = 0x3f3504f3U;
    uint32_t offset = bits_of(x) + (0x3f800000U - root_half);
    float exponent = (float)((int32_t)(offset >> 23) - 127);
    float f = float_of((offset & 0x7fffffU) + root_half) - 1.0f;
    float p = -0x1.3830f4p-4f;
    p = fmaf(p, f, 0x1.0848b6p-3f);
    p = fmaf(p, f, -0x1.0f3762p-3f);
    p = fmaf(p, f, 0x1.22718cp-3f);
    p = fmaf(p, f, -0x1.54276cp-3f);
    p = fmaf(p, f, 0x1.99a3f4p-3f);
    p = fmaf(p, f, -0x1.000426p-2f);
    p = fmaf(p, f, 0x1.55555p-2f);
    p = fmaf(p, f, -0x1.fffff8p-2f);
    float result = fmaf(exponent, 0x1.62e43p-1f, fmaf(p * f, f, f));
    return x < INFINITY ? result : x;
}

ARITHMETIC float swiglu_value(float gate, float up) {
    return gate / (1.0f + exp_f32(-gate)) * up;
}

// What RMSNorm multiplies a row by, before its weights.
ARITHMETIC float norm_scale(float sum_of_squares, int count, float epsilon) {
    return 1.0f / sqrtf(sum_of_squares / (float)count + epsilon);
}

// RoPE turns (a, b), which lie half a head apart.
ARITHMETIC float rotated_first(float a, float b, float cosine, float sine) {
    return a * cosine - b * sine;
}

ARITHMETIC float rotated_second(float a, float b, float cosine, float sine) {
    return b * cosine + a * sine;
}

ARITHMETIC float attention_scale(int head_size) {
    return 1.0f / sqrtf((float)head_size);
}

// The first position that a query sees. A window of 0 is none.
ARITHMETIC int window_start(int window, int position) {
    return window > 0 && position >= window ? position + 1 - window : 0;
}

// How many blocks before its own a block of queries can see, in a sequence of `blocks`.
ARITHMETIC int window_reach(int window, int blocks) {
    int reach = (window + KEY_BLOCK - 2) / KEY_BLOCK;
    return window > 0 && reach < blocks ? reach : blocks - 1;
}

// How attention joins the blocks so far with the next one, given each side's largest score.
typedef struct {
    float top, earlier_factor, block_factor;
} BlockMerge;

ARITHMETIC BlockMerge block_merge(float earlier_top, float block_top) {
    float top = larger(earlier_top, block_top);
    BlockMerge merge = {top, exp_f32(earlier_top - top), exp_f32(block_top - top)};
    return merge;
}

ARITHMETIC float merged(BlockMerge merge, float earlier, float block) {
    return fmaf(earlier, merge.earlier_factor, block * merge.block_factor);
}
