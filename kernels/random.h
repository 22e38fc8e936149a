// Random numbers as pure functions of a counter, for C and CUDA.
#pragma once

#include "kernels/arithmetic.h"

// One of the 2^64 independent sequences that a seed has.
typedef struct {
    uint64_t seed, stream;
} RandomSource;

typedef struct {
    uint32_t word[4];
} RandomWords;

#define PHILOX_FIRST_FACTOR 0xd2511f53U
#define PHILOX_SECOND_FACTOR 0xcd9e8d57U
#define PHILOX_LOW_KEY_STEP 0x9e3779b9U
#define PHILOX_HIGH_KEY_STEP 0xbb67ae85U

// Philox 4x32-10 with the seed as its key. Number i of a sequence is word i % 4 of block i / 4.
ARITHMETIC RandomWords random_block(RandomSource source, uint64_t block) {
    uint32_t a = (uint32_t)block, b = (uint32_t)(block >> 32);
    uint32_t c = (uint32_t)source.stream, d = (uint32_t)(source.stream >> 32);
    uint32_t key_low = (uint32_t)source.seed, key_high = (uint32_t)(source.seed >> 32);
#ifndef __CUDACC__
#pragma GCC unroll 10
#endif
    for (int turn = 0; turn < 10; turn++) {
        uint64_t first = (uint64_t)PHILOX_FIRST_FACTOR * a;
        uint64_t second = (uint64_t)PHILOX_SECOND_FACTOR * c;
        a = (uint32_t)(second >> 32) ^ b ^ key_low;
        b = (uint32_t)second;
        c = (uint32_t)(first >> 32) ^ d ^ key_high;
        d = (uint32_t)first;
        key_low += PHILOX_LOW_KEY_STEP;
        key_high += PHILOX_HIGH_KEY_STEP;
    }
    RandomWords words = {{a, b, c, d}};
    return words;
}

// An Exp(1) variate, positive and finite for every word. Small values decide which unlikely token
// wins a draw, so they keep all 31 bits through a series for -ln(1 - v).
ARITHMETIC float exponential_variate(uint32_t word) {
    float v = ((float)(int32_t)(word >> 1) + 0.5f) * 0x1p-31f;
    v = v < 0x1.fffffep-1f ? v : 0x1.fffffep-1f;
    float series = v * fmaf(v, fmaf(v, 0x1.555556p-2f, 0.5f), 1.0f);
    float direct = -log_f32(1.0f - v);
    return v < 0x1p-7f ? series : direct;
}

// A standard normal variate, through the inverse distribution function (to 3e-5). It is cut to
// the central `coverage` of the probability: 1 for all of it, 0.9973002 for three deviations.
ARITHMETIC float normal_variate(uint32_t word, float coverage) {
    float u = (float)((int32_t)(word >> 8 | 1U) - (1 << 23)) * 0x1p-23f * coverage;
    float t = sqrtf(4.0f - log_f32((1.0f - u) * (1.0f + u))) - 3.0f;
    float p = -0x1.01b85ep-9f;
    p = fmaf(p, t, 0x1.adb8f4p-7f);
    p = fmaf(p, t, -0x1.2000c8p-6f);
    p = fmaf(p, t, -0x1.05b2p-5f);
    p = fmaf(p, t, 0x1.aef616p-4f);
    p = fmaf(p, t, -0x1.6b0a8ep-4f);
    p = fmaf(p, t, -0x1.13aap-4f);
    p = fmaf(p, t, 0x1.d0581cp+0f);
    p = fmaf(p, t, 0x1.787c64p+1f);
    return p * u;
}
