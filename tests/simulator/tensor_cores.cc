#include "tests/simulator/tensor_cores.hh"

#include "kernels/float8.h"
#include "tests/simulator/block.hh"
#include "tests/simulator/tma.hh"

#include <algorithm>

namespace simulator {
namespace {

// One step's terms of a row or a column.
struct Line {
    float terms[FLOAT8_STEP] = {};
    bool is_zero = true, is_finite = true;

    void set(unsigned i, float term) {
        terms[i] = term;
        is_zero &= term == 0;
        is_finite &= isfinite(term);
    }

    void set_pair(unsigned i, unsigned pair) {
        set(i, from_bf16(pair));
        set(i + 1, from_bf16(pair >> 16));
    }
};

// Most of a small test's tile is padding, whose sums stay zero.
float add_step(DotRule rule, float sum, const Line &row, const Line &col) {
    if (sum == 0 && ((row.is_zero && col.is_finite) || (col.is_zero && row.is_finite)))
        return 0;
    return tensor_core_step(rule, sum, row.terms, col.terms, rule.step);
}

struct Descriptor {
    unsigned start, leading, stride, swizzle;

    explicit Descriptor(uint64_t bits)
        : start(field(bits, 0)), leading(field(bits, 16)), stride(field(bits, 32)),
          swizzle(bits >> 62) {
        require(swizzle <= 1, "only the 128-byte swizzle is simulated");
    }

    static unsigned field(uint64_t bits, int first) {
        return (bits >> first & 0x3fff) << 4;
    }

    unsigned along_terms(unsigned line, unsigned byte) const {
        unsigned eight_lines = start + line / 8 * stride;
        return swizzle ? swizzled(eight_lines + line % 8 * 128 + byte)
                       : eight_lines + line % 8 * 16 + byte / 16 * leading + byte % 16;
    }

    unsigned along_lines(unsigned line, unsigned term) const {
        if (!swizzle)
            return start + line / 8 * stride + line % 8 * 2 + term / 8 * leading + term % 8 * 16;
        return swizzled(start + line / 64 * leading + line % 64 * 2 + term / 8 * stride +
                        term % 8 * 128);
    }

    Line read(unsigned index, Format format, bool transposed) const {
        Line line;
        if (is_float8(format))
            for (unsigned i = 0; i < FLOAT8_STEP; i++)
                line.set(i, from_float8(format, *shared_at(along_terms(index, i))));
        else
            for (unsigned i = 0; i < BF16_STEP; i++) {
                unsigned address = transposed ? along_lines(index, i) : along_terms(index, 2 * i);
                line.set(i, load_element(shared_at(address), format, 0));
            }
        return line;
    }
};

} // namespace

void multiply_in_warp(WarpStep own) {
    meet(Team::WARP, own, [](WarpStep *const *lanes) {
        Line rows[16], cols[8];
        for (unsigned lane = 0; lane < LANES; lane++) {
            unsigned line = lane / 4, term = lane % 4 * 2;
            for (unsigned i = 0; i < 4; i++)
                rows[line + i % 2 * 8].set_pair(term + i / 2 * 8, lanes[lane]->left[i]);
            for (unsigned i = 0; i < 2; i++)
                cols[line].set_pair(term + i * 8, lanes[lane]->right[i]);
        }
        for (unsigned lane = 0; lane < LANES; lane++)
            for (unsigned i = 0; i < 4; i++) {
                float &sum = lanes[lane]->sums[i];
                sum = add_step(sm90_rule(), sum, rows[lane / 4 + i / 2 * 8],
                               cols[lane % 4 * 2 + i % 2]);
            }
    });
}

void GroupStep::hold_left(const unsigned (&pairs)[4]) {
    holds_left = true;
    std::copy_n(pairs, 4, held[threadIdx.x % 4]);
    meet(Team::WARP, *this, [](GroupStep *const *lanes) {
        for (unsigned lane = 0; lane < LANES; lane++)
            for (unsigned other = 0; other < 4; other++)
                if (other != lane % 4)
                    std::copy_n(lanes[lane / 4 * 4 + other]->held[other], 4,
                                lanes[lane]->held[other]);
    });
}

void GroupStep::operator()() const {
    DotRule rule = is_float8(left_format)
                       ? float8_rule(float8_lowest_exponent(left_format),
                                     float8_lowest_exponent(right_format), SINGLE_CHAIN)
                       : sm90_rule();
    unsigned lane = threadIdx.x % LANES, top = threadIdx.x / LANES % 4 * 16 + lane / 4;
    Line rows[2];
    for (unsigned i = 0; i < 16 && holds_left; i++)
        rows[i % 2].set_pair(i / 4 * 2 + i % 4 / 2 * 8, held[i / 4][i % 4]);
    for (unsigned lower = 0; lower < 2 && !holds_left; lower++)
        rows[lower] = Descriptor(left).read(top + 8 * lower, left_format, transposed);
    for (int eighth = 0; eighth < cols / 8; eighth++)
        for (unsigned odd = 0; odd < 2; odd++) {
            Line col =
                Descriptor(right).read(eighth * 8 + lane % 4 * 2 + odd, right_format, transposed);
            for (unsigned lower = 0; lower < 2; lower++) {
                float &sum = sums[eighth][lower * 2 + odd];
                sum = add_step(rule, continues ? sum : 0, rows[lower], col);
            }
        }
}

} // namespace simulator
