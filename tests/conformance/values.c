#include "tests/conformance/values.h"

#include "base/numbers.h"
#include "kernels/arithmetic.h"

const char *const values_names[] = {"ordinary", "wide", "special", "integer"};

// A linear congruential generator with its better half folded onto the other.
uint64_t roll(Dice *dice) {
    dice->state = dice->state * 6364136223846793005U + 1442695040888963407U;
    return dice->state ^ dice->state >> 32;
}

int roll_below(Dice *dice, int limit) {
    return (int)((roll(dice) >> 32) * (uint64_t)limit >> 32);
}

static float extreme_value(Dice *dice) {
    static const uint32_t bits[] = {0x7f800000, 0xff800000, 0x7fc00000, 0x7fffffff,
                                    0xff800001, 0x7f7fffff, 0x80000001, 0x80000000,
                                    0x267fffff, 0x3f808000, 0x3f818000, 0xc2b00000};
    return float_of(bits[roll_below(dice, COUNT_OF(bits))]);
}

static float random_value(Dice *dice, Values values, int cols) {
    if (values == INTEGERS)
        return (float)(roll_below(dice, 15) - 7);
    if (values == SPECIAL && roll_below(dice, 2 * cols) == 0)
        return extreme_value(dice);
    uint32_t word = (uint32_t)roll(dice);
    if (values != WIDE)
        return (float)(int32_t)word * 0x1p-30f;
    if (roll_below(dice, 8) == 0)
        return float_of(word & 0x80000000U);
    return float_of((word & 0x807fffffU) | (uint32_t)(127 - 60 + roll_below(dice, 100)) << 23);
}

// Halves have few exponents, so WIDE takes all the finite ones.
static uint16_t half_bits(Dice *dice, Values values, float value) {
    uint32_t bits = bits_of(value), sign = bits >> 16 & 0x8000U;
    int exponent = (int)(bits >> 23 & 0xffU) - 112;
    if (values == WIDE)
        exponent = roll_below(dice, 31);
    if (exponent < 0)
        return (uint16_t)sign;
    return (uint16_t)(sign | (uint32_t)MIN(exponent, 31) << 10 | (bits >> 13 & 0x3ffU));
}

void fill_values(Dice *dice, Tensor tensor, Values values) {
    for (int row = 0; row < tensor.rows; row++)
        for (int col = 0; col < tensor.cols; col++) {
            float value = random_value(dice, values, tensor.cols);
            void *element = tensor_at(tensor, row, col);
            if (tensor.format == FORMAT_F32)
                *(float *)element = value;
            else if (tensor.format == FORMAT_BF16)
                *(uint16_t *)element = bf16_bits(value);
            else
                *(uint16_t *)element = half_bits(dice, values, value);
        }
}
