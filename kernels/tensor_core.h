// The dot product of Hopper's tensor cores, in bf16 and in fp8. docs/numerics.md describes it.
// It is part of ARITHMETIC_VERSION.
#pragma once

#include "kernels/arithmetic.h"

#include <stdbool.h>

enum {
    BF16_STEP = 16,
    FLOAT8_STEP = 32,
    // The exponent of each format's smallest normal value, which its subnormals have too.
    F32_LOWEST_EXPONENT = -126,
    E4M3_LOWEST_EXPONENT = -6,
    E5M2_LOWEST_EXPONENT = -14,
};

// How a product adds its terms. All zeros is `ieee`; the others take operands with bf16 values.
typedef struct {
    int step;        // products that are added at once
    int term_bits;   // that a term keeps below the step's largest exponent
    int result_bits; // fraction bits of a step's result
    int chain;       // 0 for one chain, or DOT_BLOCK for chains of that length that add in fp32
    // The lowest exponents of the operands that give the result its rows and its columns.
    int row_lowest, col_lowest;
} DotRule;

ARITHMETIC bool uses_tensor_cores(DotRule rule) {
    return rule.step > 0;
}

ARITHMETIC DotRule sm90_rule(void) {
    DotRule rule = {BF16_STEP, 25, 23, 0, F32_LOWEST_EXPONENT, F32_LOWEST_EXPONENT};
    return rule;
}

ARITHMETIC DotRule float8_rule(int row_lowest, int col_lowest, int chain) {
    DotRule rule = {FLOAT8_STEP, 13, 13, chain, row_lowest, col_lowest};
    return rule;
}

ARITHMETIC int exponent_of(float x, int lowest) {
    int exponent = (int)(bits_of(x) >> 23 & 0xffU) - 127;
    return exponent > lowest ? exponent : lowest;
}

ARITHMETIC double power_of_two(int exponent) {
    uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

// Toward zero. A magnitude of 2^128 or more becomes infinite.
ARITHMETIC float cut_fraction(double x, int fraction_bits) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits &= UINT64_MAX << (52 - fraction_bits);
    memcpy(&x, &bits, sizeof x);
    return (float)x;
}

// Adds up to rule.step products to a chain. Only the casts to int64_t and cut_fraction lose bits.
ARITHMETIC float tensor_core_step(DotRule rule, float chain, const float *row, const float *col,
                                  int count) {
    int top = chain != 0 ? exponent_of(chain, F32_LOWEST_EXPONENT) : 2 * F32_LOWEST_EXPONENT;
    double plain = chain; // cannot overflow, so it finds the infinities and NaN
    for (int i = 0; i < count; i++) {
        double product = (double)row[i] * col[i];
        int exponent = exponent_of(row[i], rule.row_lowest) + exponent_of(col[i], rule.col_lowest);
        top = product != 0 && exponent > top ? exponent : top;
        plain += product;
    }
    if (!isfinite(plain))
        return (float)plain;
    double scale = power_of_two(rule.term_bits - top);
    int64_t units = (int64_t)(chain * scale);
    for (int i = 0; i < count; i++)
        units += (int64_t)((double)row[i] * col[i] * scale);
    return cut_fraction((double)units * power_of_two(top - rule.term_bits), rule.result_bits);
}

// Continues a dot product by its next block of at most DOT_BLOCK terms.
ARITHMETIC float tensor_core_block(DotRule rule, float total, const float *row, const float *col,
                                   int count) {
    float chain = rule.chain ? 0 : total;
    for (int i = 0; i < count; i += rule.step)
        chain = tensor_core_step(rule, chain, row + i, col + i,
                                 count - i < rule.step ? count - i : rule.step);
    return rule.chain ? total + chain : chain;
}
