// Scaled float8 tensors, with torchao's scales and casts. Part of ARITHMETIC_VERSION.
#pragma once

#include "kernels/tensor_core.h"

// Row r stands for its values divided by float8_row_scale.
typedef struct {
    Tensor values;  // FORMAT_E4M3 or FORMAT_E5M2
    float *largest; // magnitude before the cast: of each row, or else of all that shares the scale
    bool per_row, power_of_two;
} Float8Tensor;

// What shares one largest magnitude.
typedef enum { SPAN_TENSOR, SPAN_ROW, SPAN_COLUMN } ScaleSpan;

enum { SINGLE_CHAIN = 0 }; // a DotRule's `chain`, for torchao's fast accumulation

ARITHMETIC int span_count(Tensor tensor, ScaleSpan span) {
    return span == SPAN_ROW ? tensor.rows : span == SPAN_COLUMN ? tensor.cols : 1;
}

ARITHMETIC int span_index(ScaleSpan span, int row, int col) {
    return span == SPAN_ROW ? row : span == SPAN_COLUMN ? col : 0;
}

ARITHMETIC bool is_float8(Format format) {
    return format == FORMAT_E4M3 || format == FORMAT_E5M2;
}

ARITHMETIC float float8_largest(Format format) {
    return format == FORMAT_E4M3 ? 448.0f : 57344.0f;
}

ARITHMETIC int float8_lowest_exponent(Format format) {
    return format == FORMAT_E4M3 ? E4M3_LOWEST_EXPONENT : E5M2_LOWEST_EXPONENT;
}

// Clamps, and rounds to nearest even.
ARITHMETIC uint8_t to_float8(Format format, float x) {
    int fraction_bits = format == FORMAT_E4M3 ? 3 : 2, lowest = float8_lowest_exponent(format);
    float magnitude = fabsf(x) < float8_largest(format) ? fabsf(x) : float8_largest(format);
    int exponent = exponent_of(magnitude, lowest);
    // Adding it leaves the rounded significand in the low bits.
    uint32_t rounder = (uint32_t)(exponent - fraction_bits + 150) << 23;
    uint32_t significand = bits_of(magnitude + float_of(rounder)) - rounder;
    uint32_t code = ((uint32_t)(exponent - lowest) << fraction_bits) + significand;
    return (uint8_t)(x == x ? code | (bits_of(x) >> 24 & 0x80U) : 0x7fU);
}

ARITHMETIC float from_float8(Format format, uint8_t bits) {
    if (format == FORMAT_E5M2)
        return from_f16((uint16_t)(bits << 8));
    float value = 256 * from_f16((uint16_t)((bits & 0x80U) << 8 | (bits & 0x7fU) << 7));
    return (bits & 0x7fU) == 0x7fU ? float_of(0x7fc00000U) : value;
}

// An integer in the order of the magnitudes of bf16 operands, with NaN above all.
ARITHMETIC uint32_t magnitude_rank(float x) {
    return bits_of(round_bf16_operand(x)) & 0x7fffffffU;
}

ARITHMETIC float float8_row_scale(Float8Tensor tensor, int row) {
    double largest = tensor.largest[tensor.per_row ? row : 0];
    float scale =
        (float)(float8_largest(tensor.values.format) / (largest < 1e-12 ? 1e-12 : largest));
    return tensor.power_of_two && scale == scale ? float_of(bits_of(scale) & 0xff800000U) : scale;
}

ARITHMETIC uint8_t float8_cast_value(Format format, float x, float scale) {
    return to_float8(format, round_bf16_operand(x) * scale);
}

ARITHMETIC uint8_t *float8_at(Tensor tensor, int row, int col) {
    return (uint8_t *)tensor.data + (size_t)row * tensor.stride + col;
}

// What cast_float8 makes of one element. A float8 one has been cast already.
ARITHMETIC uint8_t float8_cast_element(Format format, Tensor source, int row, int col,
                                       float scale) {
    if (is_float8(source.format))
        return *float8_at(source, row, col);
    return float8_cast_value(
        format, load_element(source.data, source.format, (size_t)row * source.stride + col), scale);
}

ARITHMETIC DotRule float8_product_rule(Float8Tensor x, Float8Tensor weight, int chain) {
    return float8_rule(float8_lowest_exponent(x.values.format),
                       float8_lowest_exponent(weight.values.format), chain);
}

ARITHMETIC float float8_unscaled(float dot, float x_scale, float weight_scale) {
    return dot * ((1 / x_scale) * (1 / weight_scale));
}

// One element of matmul_float8.
ARITHMETIC float float8_dot(Float8Tensor x, int row, Float8Tensor weight, int output, int chain) {
    float total = 0;
    for (int first = 0; first < x.values.cols; first += DOT_BLOCK) {
        float left[DOT_BLOCK], right[DOT_BLOCK];
        int count = x.values.cols - first < DOT_BLOCK ? x.values.cols - first : DOT_BLOCK;
        for (int i = 0; i < count; i++) {
            left[i] = from_float8(x.values.format, *float8_at(x.values, row, first + i));
            right[i] =
                from_float8(weight.values.format, *float8_at(weight.values, output, first + i));
        }
        total = tensor_core_block(float8_product_rule(x, weight, chain), total, left, right, count);
    }
    return float8_unscaled(total, float8_row_scale(x, row), float8_row_scale(weight, output));
}
