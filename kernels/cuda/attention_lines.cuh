// The products of attention for one row. A thread block has up to KEY_BLOCK lines, which are keys
// or elements of the values, and a thread ends with one line's dot products. Each arithmetic has:
//   a constructor         starts to load `terms` of the first `lines`
//   add_block(block, x)   adds the terms from `block` on, whose other sides are in `x`
//   dot(head)             the result
#pragma once

#include "kernels/cuda/runs.cuh"
#include "kernels/cuda/tensor_core.cuh"

constexpr int ROW_HEADS = KEY_BLOCK / WARP; // a warp weighs a head

using HeadTerms = float[ROW_HEADS][KEY_BLOCK + 4];

template <Format F> struct Line {
    static constexpr int HELD = 16; // pieces in registers
    const Piece *first;
    int stride, depth;
    Piece held[HELD];
    float totals[ROW_HEADS] = {};

    __device__ Line(const Piece *pieces, int piece_stride, int lines, int terms)
        : first(pieces + threadIdx.x), stride(piece_stride),
          depth(threadIdx.x < lines ? terms : 0) {
        load(0);
    }

    __device__ void load(int start) {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            held[i] =
                start + i * PIECE<F> < depth ? first[(start / PIECE<F> + i) * stride] : Piece{};
    }

    __device__ void clear_tail(int start) {
        Piece mask = keep_first<F>({~0U, ~0U, ~0U, ~0U}, depth % PIECE<F>);
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (start / PIECE<F> + i >= depth / PIECE<F>) // with ==, `held` would move to memory
                held[i] = {held[i].x & mask.x, held[i].y & mask.y, held[i].z & mask.z,
                           held[i].w & mask.w};
    }

    __device__ void add_block(int block, const HeadTerms &x) {
        float chains[ROW_HEADS] = {};
#pragma unroll 1
        for (int start = 0; start < DOT_BLOCK; start += HELD * PIECE<F>) {
            if (block + start > 0)
                load(block + start);
            if (depth % PIECE<F> != 0)
                clear_tail(block + start);
#pragma unroll
            for (int i = 0; i < HELD; i++) {
                if (i % 4 == 0 && block + start + i * PIECE<F> >= depth)
                    break;
                float terms[PIECE<F>];
                unpack<F>(held[i], terms);
#pragma unroll
                for (int j = 0; j < PIECE<F>; j++)
#pragma unroll
                    for (int head = 0; head < ROW_HEADS; head++)
                        chains[head] =
                            fmaf(terms[term_at(j)], x[head][start + i * PIECE<F> + term_at(j)],
                                 chains[head]);
            }
        }
#pragma unroll
        for (int head = 0; head < ROW_HEADS; head++)
            totals[head] += chains[head];
    }

    __device__ float dot(int head) const {
        return totals[head];
    }
};

// In sm90, a warp's lines go straight from memory into two left operands, and the columns are the
// heads, twice over. The order of a step's terms is free, so a lane takes four neighbours.
struct TensorLine {
    static constexpr int STEPS = DOT_BLOCK / BF16_STEP, OWN_TERMS = 4, EIGHTS = WARP / 8;
    const uint2 *first;
    int stride, count, depth; // `count` lines remain from this lane's first
    uint2 held[STEPS][EIGHTS];
    float chains[WARP / STEP_ROWS][4] = {};

    __device__ TensorLine(const Piece *pieces, int piece_stride, int lines, int terms)
        : stride(piece_stride), depth(terms) {
        int line = threadIdx.x / WARP * WARP + cell_row(0);
        first = reinterpret_cast<const uint2 *>(pieces + own_term() / OPERANDS * stride + line) +
                threadIdx.x % 2;
        count = lines - line;
        load(0);
    }

    static __device__ int own_term() {
        return threadIdx.x % 4 * OWN_TERMS;
    }

    __device__ void load(int block) {
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            int term = block + step * BF16_STEP;
            const uint2 *from = first + 2 * (term / OPERANDS * stride);
#pragma unroll
            for (int i = 0; i < EIGHTS; i++)
                held[step][i] =
                    term + own_term() < depth && 8 * i < count ? from[2 * 8 * i] : uint2{};
        }
    }

    __device__ void add_block(int block, const HeadTerms &x) {
        if (block > 0)
            load(block);
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            int term = step * BF16_STEP + own_term();
            Piece mask = keep_first<FORMAT_BF16>({~0U, ~0U}, depth - block - term);
            auto other = run_at<OWN_TERMS>(&x[cell_row(0) % ROW_HEADS][term]);
#pragma unroll
            for (int i = 0; i < EIGHTS; i += 2) {
                uint2 upper = held[step][i], lower = held[step][i + 1];
                multiply_step(
                    chains[i / 2],
                    {{upper.x & mask.x, lower.x & mask.x, upper.y & mask.y, lower.y & mask.y}},
                    pair_of(other.at[0], other.at[1]), pair_of(other.at[2], other.at[3]));
            }
        }
    }

    // The later two lanes of a row answer for the second operand.
    __device__ float dot(int head) const {
        int lane = threadIdx.x % WARP, source = lane % 8 * 4 + lane / STEP_ROWS * 2 + head / 2;
        auto fetch = [&](int i) {
            return __shfl_sync(WHOLE_WARP, lane & 2 ? chains[1][i] : chains[0][i], source);
        };
        float upper = fetch(head % 2), lower = fetch(2 + head % 2);
        return lane & 8 ? lower : upper;
    }
};
