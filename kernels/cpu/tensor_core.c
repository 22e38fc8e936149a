// The products of kernels/tensor_core.h on vectors. A step first finds its largest exponent in
// 16-bit lanes, two inputs at once, and then scales and truncates each product to a 32-bit integer.
// A lane that comes near the end of fp32's range turns NaN, and is done again by the scalar rule.
#include "kernels/cpu/product.h"

enum {
    GROUP_ROWS = 16, // that share the unpacking of the weights
    HALVES = PANEL / LANES,
    // Exponents that keep a zero's products from counting, and make those of infinity and NaN stand
    // out even beside a zero.
    ZERO_EXPONENT = -1000,
    NOT_FINITE_EXPONENT = 4000,
    // Between these, a step's scale and its inverse are normal and its result is finite. Operands
    // are at least 2^-50, so no term has a bit that the lower one would cut.
    LOWEST_TOP = -101,
    HIGHEST_TOP = 118,
    // No input up to this lifts a zero weight's exponent, -127, above LOWEST_TOP.
    MODEST_EXPONENT = LOWEST_TOP + 127,
    EXPONENT_FIELD = 0x7f80, // of a bf16
};

typedef int32_t Ints __attribute__((vector_size(sizeof(Vector))));
typedef uint16_t Bf16s __attribute__((vector_size(sizeof(Vector))));

// One block of a row, with zeros after its last input.
typedef struct {
    _Alignas(Vector) float values[DOT_BLOCK];
    int16_t exponents[DOT_BLOCK];
} RowBlock;

// One step of a panel, likewise. A lane of the exponents holds a pair's.
typedef struct {
    Vector values[FLOAT8_STEP][HALVES];
    VectorShorts exponents[FLOAT8_STEP / 2][HALVES];
} PanelStep;

typedef struct {
    RowBlock rows[GROUP_ROWS];
    _Alignas(Vector) float totals[GROUP_ROWS][PRODUCT_WIDTH];
    float chains[GROUP_ROWS][PRODUCT_WIDTH]; // if the rule has more than one
} Group;

TEMPLATE VectorShorts all_shorts(int value) {
    return (VectorShorts){0} + (int16_t)value;
}

TEMPLATE VectorShorts exponents_of(Bf16s values, int lowest) {
    VectorShorts field = (VectorShorts)(values >> 7 & 0xff);
    return vector_larger_shorts(field - 127, all_shorts(lowest)) +
           ((field == 0) & (int16_t)ZERO_EXPONENT) + ((field == 0xff) & NOT_FINITE_EXPONENT);
}

static void load_row_block(RowBlock *to, const float *from, int count, int lowest) {
    memcpy(to->values, from, count * sizeof *from);
    memset(to->values + count, 0, (DOT_BLOCK - count) * sizeof *from);
    for (int i = 0; i < DOT_BLOCK; i++)
        to->exponents[i] = (int16_t)bf16_bits(to->values[i]);
    for (int i = 0; i < DOT_BLOCK; i += 2 * LANES)
        vector_store(to->exponents + i,
                     (Vector)exponents_of((Bf16s)vector_load(to->exponents + i), lowest));
}

// As bf16, with the even input in the low half of each lane.
TEMPLATE VectorBits load_pair(const char *pair, Format format, size_t half) {
    VectorBits first = (VectorBits)vector_load(pair + half * sizeof(Vector));
    if (format == FORMAT_BF16)
        return first;
    VectorBits odd = (VectorBits)vector_load(pair + (HALVES + half) * sizeof(Vector));
    return first >> 16 | (odd & 0xffff0000U);
}

// Into the second cache: the next block of all panels would fill the first.
TEMPLATE void prefetch_next_block(const char *pair, Format format) {
    for (size_t line = 0; line < pair_bytes(format); line += CACHE_LINE)
        __builtin_prefetch(pair + DOT_BLOCK / 2 * pair_bytes(format) + line, 0, 2);
}

TEMPLATE void load_panel_step(PanelStep *to, const char *w, Format format, int step, int count,
                              int lowest) {
    for (int even = 0; even < step; even += 2, w += pair_bytes(format)) {
        prefetch_next_block(w, format);
        UNROLLED for (size_t half = 0; half < HALVES; half++) {
            VectorBits both = even < count ? load_pair(w, format, half) : (VectorBits){0};
            if (even + 1 == count)
                both &= 0xffffU;
            to->values[even][half] = (Vector)(both << 16);
            to->values[even + 1][half] = (Vector)(both & 0xffff0000U);
            to->exponents[even / 2][half] = exponents_of((Bf16s)both, lowest);
        }
    }
}

// The largest of the chain's exponent and the two in each lane of `pairs`.
TEMPLATE Ints top_exponent(VectorShorts pairs, Vector chain) {
    Ints of_chain = (Ints)((VectorBits)chain >> 23 & 0xffU) - 127;
    pairs = vector_larger_shorts(pairs, (VectorShorts)((VectorBits)pairs << 16));
    pairs = vector_larger_shorts(pairs, (VectorShorts)((VectorBits)of_chain << 16));
    return (Ints)pairs >> 16;
}

TEMPLATE Vector powers_of_two(Ints exponents) {
    return (Vector)((VectorBits)(exponents + 127) << 23);
}

// a + b, which may need 33 bits, cut toward zero to the bits of `mask`.
TEMPLATE Vector cut_sum(VectorBits a, VectorBits b, uint32_t mask) {
    VectorBits wrapped = a + b;
    VectorBits negative = (VectorBits)((Ints)((a & b) | (wrapped & (a | b))) >> 31);
    VectorBits magnitude = (wrapped ^ negative) - negative;
    magnitude &= ~(magnitude >> 24); // without its 25th bit, the conversion rounds down
    VectorBits bits = (VectorBits) __builtin_convertvector(magnitude, Vector);
    return (Vector)((bits & mask) | negative << 31);
}

TEMPLATE VectorShorts broadcast_pair(const int16_t *pair) {
    uint32_t both;
    memcpy(&both, pair, sizeof both);
    return (VectorShorts)((VectorBits){0} + both);
}

// `pairs` has the largest exponents of the step's even and odd products.
TEMPLATE void add_products(float *chains, const VectorShorts *pairs, const float *x, const char *w,
                           Format format, int step, DotRule rule) {
    Vector scale[HALVES];
    VectorBits units[HALVES];
    Ints top[HALVES];
    UNROLLED for (size_t half = 0; half < HALVES; half++) {
        top[half] = top_exponent(pairs[half], vector_load(chains + half * LANES));
        scale[half] = powers_of_two(rule.term_bits - top[half]);
        units[half] = (VectorBits){0};
    }
    UNROLLED for (int i = 0; i < step; i++) {
        Vector input = vector_broadcast(x[i]);
        UNROLLED for (size_t half = 0; half < HALVES; half++) {
            Vector weights = load_weights(format, w + i / 2 * pair_bytes(format), half, i % 2);
            units[half] += (VectorBits)vector_truncate(weights * input * scale[half]);
        }
    }
    UNROLLED for (size_t half = 0; half < HALVES; half++) {
        Vector chain = vector_load(chains + half * LANES) * scale[half];
        chain = cut_sum(units[half], (VectorBits)vector_truncate(chain),
                        UINT32_MAX << (23 - rule.result_bits)) *
                powers_of_two(top[half] - rule.term_bits);
        vector_store(chains + half * LANES, (Vector)((Ints)chain | (top[half] > HIGHEST_TOP)));
    }
}

TEMPLATE void add_step(float *chains, const RowBlock *row, int input, const PanelStep *w, int step,
                       DotRule rule) {
    VectorShorts pairs[HALVES];
    UNROLLED for (size_t half = 0; half < HALVES; half++) pairs[half] = all_shorts(LOWEST_TOP);
    UNROLLED for (size_t pair = 0; pair < (size_t)step / 2; pair++) {
        VectorShorts x = broadcast_pair(row->exponents + input + 2 * pair);
        UNROLLED for (size_t half = 0; half < HALVES; half++) {
            pairs[half] = vector_larger_shorts(pairs[half], w->exponents[pair][half] + x);
        }
    }
    add_products(chains, pairs, row->values + input, (const char *)w->values, FORMAT_F32, step,
                 rule);
}

// The same in sm90 without unpacking. A weight's exponent field stays in place, and its input's
// offset makes it the product's distance from LOWEST_TOP.
TEMPLATE void add_packed_step(float *chains, const float *x, const int16_t *offsets,
                              const char *w) {
    VectorShorts pairs[HALVES] = {0}, fields[HALVES] = {0};
    UNROLLED for (size_t pair = 0; pair < BF16_STEP / 2; pair++) {
        const char *from = w + pair * pair_bytes(FORMAT_BF16);
        prefetch_next_block(from, FORMAT_BF16);
        VectorShorts offset = broadcast_pair(offsets + 2 * pair);
        UNROLLED for (size_t half = 0; half < HALVES; half++) {
            VectorShorts field = (VectorShorts)load_pair(from, FORMAT_BF16, half) & EXPONENT_FIELD;
            fields[half] = vector_larger_shorts(fields[half], field);
            pairs[half] = vector_larger_shorts(pairs[half], field + offset);
        }
    }
    UNROLLED for (size_t half = 0; half < HALVES; half++) {
        pairs[half] = (pairs[half] >> 7) + (int16_t)LOWEST_TOP +
                      ((fields[half] == EXPONENT_FIELD) & NOT_FINITE_EXPONENT);
    }
    __asm__ volatile("" : "+r"(w)); // there are no registers to keep the weights in
    add_products(chains, pairs, x, w, FORMAT_BF16, BF16_STEP, sm90_rule());
}

// For a row that shares its weights with no other. False, with nothing done, if an input is too
// large. Panels are innermost, so that their chains overlap.
static bool add_packed_steps(float *chains, const RowBlock *row, Panels w) {
    int16_t offsets[DOT_BLOCK], largest = 0;
    for (int i = 0; i < DOT_BLOCK; i++) {
        largest = MAX(largest, row->exponents[i]);
        offsets[i] = (int16_t)(MAX(row->exponents[i] - MODEST_EXPONENT, -256) * 128);
    }
    if (largest > MODEST_EXPONENT)
        return false;
    for (int input = 0; input < w.inputs; input += BF16_STEP)
        for (int output = 0; output < w.outputs; output += PANEL)
            add_packed_step(chains + output, row->values + input, offsets + input,
                            panels_element(w, output, input));
    return true;
}

// `w` is one block. Rows are innermost, so that their chains overlap in the processor.
TEMPLATE void add_steps(float (*chains)[PRODUCT_WIDTH], const RowBlock *rows, int row_count,
                        Panels w, int step, DotRule rule) {
    PanelStep unpacked;
    for (int output = 0; output < w.outputs; output += PANEL)
        for (int input = 0; input < w.inputs; input += step) {
            const char *from = panels_element(w, output, input);
            if (w.format == FORMAT_BF16 && w.inputs - input >= step)
                load_panel_step(&unpacked, from, FORMAT_BF16, step, step, rule.col_lowest);
            else
                load_panel_step(&unpacked, from, w.format, step, w.inputs - input, rule.col_lowest);
            for (int row = 0; row < row_count; row++) {
                __asm__ volatile("" ::: "memory"); // or gcc copies the weights out of this loop
                add_step(chains[row] + output, &rows[row], input, &unpacked, step, rule);
            }
        }
}

static void add_block(Group *group, int rows, Panels w, DotRule rule) {
    float(*chains)[PRODUCT_WIDTH] = rule.chain ? group->chains : group->totals;
    if (rule.chain)
        memset(chains, 0, rows * sizeof *chains);
    bool alone = rows == 1 && w.format == FORMAT_BF16 && w.inputs % BF16_STEP == 0;
    if (rule.step == FLOAT8_STEP)
        add_steps(chains, group->rows, rows, w, FLOAT8_STEP, rule);
    else if (!alone || !add_packed_steps(chains[0], group->rows, w))
        add_steps(chains, group->rows, rows, w, BF16_STEP, rule);
    for (int row = 0; row < rows && rule.chain; row++)
        for (int output = 0; output < w.outputs; output++)
            group->totals[row][output] += chains[row][output];
}

static const float *row_block(WideRows x, int row, int input) {
    return wide_rows_slice(x, row, 1).data + input / DOT_BLOCK * x.block_stride;
}

static float scalar_dot(DotRule rule, float total, WideRows x, int row, Panels w, int output) {
    for (int input = 0; input < w.inputs && !isnan(total); input += DOT_BLOCK) {
        float weights[DOT_BLOCK];
        int count = MIN(DOT_BLOCK, w.inputs - input);
        for (int i = 0; i < count; i++)
            weights[i] = load_element(panels_element(w, output, input + i), w.format, 0);
        total = tensor_core_block(rule, total, row_block(x, row, input), weights, count);
    }
    return total;
}

static void multiply_group(DotRule rule, Tensor out, WideRows x, Panels w, bool resume,
                           const int *depths) {
    Group group;
    if (depths)
        w.inputs = depths[x.rows - 1];
    memset(group.totals, 0, x.rows * sizeof *group.totals);
    for (int row = 0; row < x.rows && resume; row++)
        memcpy(group.totals[row], tensor_at(out, row, 0), tensor_row_bytes(out));
    for (int input = 0; input < w.inputs; input += DOT_BLOCK) {
        Panels block = panels_inputs(w, input, MIN(DOT_BLOCK, w.inputs - input));
        for (int row = 0; row < x.rows; row++)
            load_row_block(&group.rows[row], row_block(x, row, input),
                           depths ? depths[row] : block.inputs, rule.row_lowest);
        add_block(&group, x.rows, block, rule);
    }
    for (int row = 0; row < x.rows; row++) {
        float *results = tensor_at(out, row, 0), *totals = group.totals[row];
        int failures = 0;
        for (int output = 0; output < out.cols; output++)
            failures += totals[output] != totals[output];
        for (int output = 0; output < out.cols && failures; output++)
            if (isnan(totals[output]))
                totals[output] = scalar_dot(rule, resume ? results[output] : 0, x, row,
                                            depths ? panels_inputs(w, 0, depths[row]) : w, output);
        memcpy(results, totals, tensor_row_bytes(out));
    }
}

void tensor_core_product(DotRule rule, Tensor out, WideRows x, Panels w, bool resume,
                         const int *depths) {
    for (int col = 0; col < out.cols; col += PRODUCT_WIDTH)
        for (int row = 0; row < x.rows; row += GROUP_ROWS) {
            int rows = MIN(GROUP_ROWS, x.rows - row), cols = MIN(PRODUCT_WIDTH, out.cols - col);
            multiply_group(rule, tensor_cols(tensor_rows(out, row, rows), col, cols),
                           wide_rows_slice(x, row, rows), panels_slice(w, col, cols), resume,
                           depths ? depths + row : NULL);
        }
}
