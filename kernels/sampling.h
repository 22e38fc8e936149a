// The steps of choosing a token that every back end shares. reference/sample.c puts them together.
#pragma once

#include "kernels/random.h"

#include <stdbool.h>

enum {
    LARGEST_VOCABULARY = 1 << 22, // keeps the total of the fixed-point masses below 2^63
    CHOOSE_TOKEN = -1,            // SampleRequest.given_token when a token is to be drawn
    NOT_FINITE = -1,              // SampleResult.token when a logit is infinite or NaN
};

typedef struct {
    RandomSource source;
    int32_t position;    // of the token being chosen
    int32_t given_token; // score this token (with the model's own log-probability) instead
    float temperature;   // 0 is greedy
    int32_t top_k;       // 0 keeps all
    float top_p;         // 1 keeps all
    bool processed;      // report the log-probability after temperature and filters
} SampleRequest;

typedef struct {
    int32_t token;
    float logprob;
} SampleResult;

// Larger keys come first: by value with the zeros equal, then by lowest id.
ARITHMETIC uint64_t order_key(float value, int32_t id) {
    uint32_t bits = bits_of(value + 0.0f);
    uint32_t ascending = bits >> 31 ? ~bits : bits | 0x80000000U;
    return (uint64_t)ascending << 32 | ~(uint32_t)id;
}

ARITHMETIC int32_t order_key_id(uint64_t key) {
    return (int32_t) ~(uint32_t)key;
}

ARITHMETIC float tempered(float logit, float top, float temperature) {
    return (logit - top) / temperature;
}

// A weight from 0 to 1 in fixed point. Integer sums have no order.
ARITHMETIC uint64_t weight_mass(float weight) {
    return (uint64_t)(int64_t)(weight * 0x1p40f);
}

// The mass that top-p (below 1) must keep: floor(total * top_p), and never nothing.
ARITHMETIC uint64_t nucleus_mass(uint64_t total, float top_p) {
    uint64_t fraction = (uint64_t)(int64_t)(top_p * 0x1p32f);
    uint64_t mass = (total >> 32) * fraction + ((total & 0xffffffffU) * fraction >> 32);
    return mass > 0 ? mass : 1;
}

// The block of random words whose word id % 4 belongs to token `id`.
ARITHMETIC uint64_t draw_block(int32_t position, int32_t id) {
    return (uint64_t)position << 32 | (uint32_t)id / 4;
}

// The token with the largest score wins, which it does in proportion to its weight.
ARITHMETIC float race_score(float weight, uint32_t word) {
    return weight / exponential_variate(word);
}
