// A thread block's tile of dot products, in the reference's order. Both operands pass through
// shared memory as f32, TILE_DEPTH terms at a time, and each thread keeps a small tile in
// registers.
//
// A loader brings in one operand's "lines": the rows of the tile, or its columns. It has
//   fetch(start)            begin reading terms from `start` on into registers
//   deposit(start, stage)   write them as stage[term][line], with zeros beyond the operand's edges
#pragma once

#include "kernels/cuda/layout.cuh"

#include <type_traits>

constexpr int TILE_DEPTH = 16;

template <int LINES> using Stage = float[TILE_DEPTH][LINES + 4]; // padded to spread the deposits

// A kernel of several products unrolls fewer terms, to stay within the instruction cache.
template <int TILE_ROWS, int TILE_COLS, int OWN_ROWS, int OWN_COLS, int UNROLLED_TERMS = TILE_DEPTH>
struct TileShape {
    static constexpr int UNROLLED = UNROLLED_TERMS;
    static constexpr int ROWS = TILE_ROWS, COLS = TILE_COLS;
    static constexpr int THREAD_ROWS = OWN_ROWS, THREAD_COLS = OWN_COLS;
    static constexpr int THREADS = ROWS / THREAD_ROWS * (COLS / THREAD_COLS);
    static constexpr int WARPS_ACROSS = COLS / (8 * THREAD_COLS);

    using Sums = float[THREAD_ROWS][THREAD_COLS];

    struct alignas(16) Shared {
        Stage<ROWS> left[2];
        Stage<COLS> right[2];
    };

    // How far a thread's sums[i][j] lies from its first.
    static __device__ constexpr int down(int i) {
        return i / 4 * 16 + i % 4;
    }

    static __device__ constexpr int across(int j) {
        return j / 4 * 32 + j % 4;
    }

    // Where a thread's sums[i][j] lies in the tile. A warp is 4 x 8 threads, each with runs of four
    // lines. Neighbouring lanes share a run on both sides, which halves the cost of reading it.
    static __device__ int row(int i) {
        int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
        return warp / WARPS_ACROSS * 4 * THREAD_ROWS + (lane / 16 * 2 + lane % 2) * 4 + down(i);
    }

    static __device__ int col(int j) {
        int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
        return warp % WARPS_ACROSS * 8 * THREAD_COLS + lane / 2 % 8 * 4 + across(j);
    }
};

// Copies four values to an address that is a multiple of 16.
__device__ __forceinline__ void write_run(float *to, const float *values) {
    *reinterpret_cast<float4 *>(to) = {values[0], values[1], values[2], values[3]};
}

// An operand made of aligned pieces. Its strides count pieces.
struct PieceLines {
    const Piece *first;
    int count, depth;
    size_t line_stride,
        panel_stride; // within PANEL_ROWS lines, and from one such group to the next
    int piece_stride;
};

template <Format F, int LINES, int THREADS> struct PieceLoader {
    static constexpr int ACROSS = TILE_DEPTH / PIECE<F>, HELD = LINES * ACROSS / THREADS;
    static_assert(LINES * ACROSS % THREADS == 0);

    const Piece *sources[HELD];
    Piece held[HELD] = {};
    int depth, piece_stride;

    static __device__ int line(int i) {
        return (i * THREADS + threadIdx.x) / ACROSS;
    }

    static __device__ int term() {
        return threadIdx.x % ACROSS * PIECE<F>;
    }

    // Lines beyond the last repeat it; their sums are never used.
    __device__ explicit PieceLoader(const PieceLines &lines)
        : depth(lines.depth), piece_stride(lines.piece_stride) {
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            unsigned source = min(line(i), lines.count - 1);
            sources[i] = lines.first + source / PANEL_ROWS * lines.panel_stride +
                         source % PANEL_ROWS * lines.line_stride;
        }
    }

    __device__ void fetch(int start) {
        unsigned first = start + term();
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (start + term() < depth)
                held[i] = sources[i][first / PIECE<F> * piece_stride];
    }

    __device__ void deposit(int start, Stage<LINES> &stage) {
        if (start + TILE_DEPTH > depth)
#pragma unroll
            for (int i = 0; i < HELD; i++)
                held[i] = keep_first<F>(held[i], depth - start - term());
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            float values[PIECE<F>];
            unpack<F>(held[i], values);
#pragma unroll
            for (int j = 0; j < PIECE<F>; j++)
                stage[term() + j][line(i)] = values[j];
        }
    }
};

// An operand whose adjacent elements are one term of neighbouring lines. Its strides count
// elements.
struct PieceTerms {
    const void *first;
    int count, depth;
    size_t term_stride, piece_stride;
};

// Unless ALIGNED, a piece may start at any element.
template <Format F, int LINES, int THREADS, bool ALIGNED = true> struct TermLoader {
    using Element = std::conditional_t<F == FORMAT_F32, uint32_t, uint16_t>;
    static constexpr int ACROSS = LINES / PIECE<F>, TERMS_AT_ONCE = THREADS / ACROSS;
    static constexpr int HELD = TILE_DEPTH / TERMS_AT_ONCE;
    static constexpr int RUNS = PIECE<F> / 4; // so many lanes take turns by term, to miss no bank
    static_assert(THREADS % (RUNS * ACROSS) == 0 && TILE_DEPTH % TERMS_AT_ONCE == 0);

    const Element *source;
    size_t term_stride;
    int depth, lines_left;
    Piece held[HELD];

    static __device__ int line() {
        return threadIdx.x / RUNS % ACROSS * PIECE<F>;
    }

    static __device__ int term(int i) {
        return i * TERMS_AT_ONCE + threadIdx.x / (RUNS * ACROSS) * RUNS + threadIdx.x % RUNS;
    }

    __device__ explicit TermLoader(const PieceTerms &terms)
        : source(static_cast<const Element *>(terms.first) + term(0) * terms.term_stride +
                 line() / PIECE<F> * terms.piece_stride),
          term_stride(terms.term_stride), depth(line() < terms.count ? terms.depth : 0),
          lines_left(terms.count - line()) {}

    __device__ Piece read(const Element *first) const {
        if constexpr (ALIGNED) {
            return *reinterpret_cast<const Piece *>(first);
        } else {
            uint32_t words[4] = {};
#pragma unroll
            for (int j = 0; j < PIECE<F>; j++)
                if (j < lines_left)
                    words[j / RUNS] |= static_cast<uint32_t>(first[j]) << j % RUNS * 16;
            return {words[0], words[1], words[2], words[3]};
        }
    }

    // The calls come in order, so `source` moves along.
    __device__ void fetch(int start) {
#pragma unroll
        for (int i = 0; i < HELD; i++, source += TERMS_AT_ONCE * term_stride)
            held[i] = start + term(i) < depth ? read(source) : Piece{};
    }

    __device__ void deposit(int, Stage<LINES> &stage) const {
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            float values[PIECE<F>];
            unpack<F>(held[i], values);
#pragma unroll
            for (int j = 0; j < PIECE<F>; j += 4)
                write_run(&stage[term(i)][line() + j], values + j);
        }
    }
};

// Which terms count for a row of the tile. The others are skipped, since they may be NaN.
struct AllTerms {
    __device__ bool all_before(int) const {
        return true;
    }

    __device__ bool counts(int, int) const {
        return true;
    }
};

template <int COUNT, class Place>
__device__ __forceinline__ void read_runs(float (&values)[COUNT], const float *terms, Place place) {
#pragma unroll
    for (int i = 0; i < COUNT; i += 4) {
        float4 run = *reinterpret_cast<const float4 *>(terms + place(i));
        values[i] = run.x, values[i + 1] = run.y, values[i + 2] = run.z, values[i + 3] = run.w;
    }
}

template <class Shape, class Mask>
__device__ __forceinline__ void multiply_stage(typename Shape::Sums &chains,
                                               const typename Shape::Shared &shared, int buffer,
                                               int start, Mask mask) {
#pragma unroll 1
    for (int first = 0; first < TILE_DEPTH; first += Shape::UNROLLED)
#pragma unroll
        for (int step = 0; step < Shape::UNROLLED; step++) {
            int term = first + term_at(step);
            float left[Shape::THREAD_ROWS], right[Shape::THREAD_COLS];
            read_runs(left, shared.left[buffer][term], [](int i) { return Shape::row(i); });
            read_runs(right, shared.right[buffer][term], [](int j) { return Shape::col(j); });
#pragma unroll
            for (int i = 0; i < Shape::THREAD_ROWS; i++)
#pragma unroll
                for (int j = 0; j < Shape::THREAD_COLS; j++)
                    if (mask.counts(Shape::row(i), start + term))
                        chains[i][j] = fmaf(left[i], right[j], chains[i][j]);
        }
}

// Calls visit(i, j) for each of a thread's sums.
template <class Shape, class Visit> __device__ __forceinline__ void each_sum(Visit visit) {
#pragma unroll
    for (int i = 0; i < Shape::THREAD_ROWS; i++)
#pragma unroll
        for (int j = 0; j < Shape::THREAD_COLS; j++)
            visit(i, j);
}

// The same for the first of each run of four sums.
template <class Shape, class Visit> __device__ __forceinline__ void each_run(Visit visit) {
    each_sum<Shape>([&](int i, int j) {
        if (j % 4 == 0)
            visit(i, j);
    });
}

// The part of an f32 tensor from a cell on.
__device__ __forceinline__ Tensor corner(const Tensor &tensor, int row, int col) {
    size_t offset = index_in(tensor, row, col) * (tensor.format == FORMAT_F32 ? 4 : 2);
    return {static_cast<char *>(tensor.data) + offset, tensor.format, tensor.rows - row,
            tensor.cols - col, tensor.stride};
}

// Calls run(i, j, cell) for each run of a thread's sums in `tile`, or if the runs are not all whole
// and aligned, single(i, j, cell) for each sum.
template <class Shape, class Run, class Single>
__device__ __forceinline__ void each_place(const Tensor &tile, Run run, Single single) {
    float *first = &f32_at(tile, Shape::row(0), Shape::col(0));
    auto cell = [&](int i, int j) {
        return first + Shape::down(i) * tile.stride + Shape::across(j);
    };
    if (tile.rows >= Shape::ROWS && tile.cols >= Shape::COLS && rows_are_aligned(tile))
        each_run<Shape>([&](int i, int j) { run(i, j, cell(i, j)); });
    else
        each_sum<Shape>([&](int i, int j) {
            if (Shape::row(i) < tile.rows && Shape::col(j) < tile.cols)
                single(i, j, cell(i, j));
        });
}

// It reads past the multiprocessor's cache, so it sees what other thread blocks have stored.
template <class Shape>
__device__ __forceinline__ void load_sums(typename Shape::Sums &sums, const Tensor &tile) {
    each_place<Shape>(
        tile,
        [&](int i, int j, const float *cell) {
            float4 run = __ldcg(reinterpret_cast<const float4 *>(cell));
            sums[i][j] = run.x, sums[i][j + 1] = run.y, sums[i][j + 2] = run.z,
            sums[i][j + 3] = run.w;
        },
        [&](int i, int j, const float *cell) { sums[i][j] = __ldcg(cell); });
}

template <class Shape>
__device__ __forceinline__ void store_sums(const Tensor &tile, const typename Shape::Sums &sums) {
    each_place<Shape>(
        tile, [&](int i, int j, float *cell) { write_run(cell, &sums[i][j]); },
        [&](int i, int j, float *cell) { *cell = sums[i][j]; });
}

// Adds dot products of `depth` terms to `totals`. Every thread calls it; it ends with a barrier.
// ONE_CHAIN promises totals of zero and at most DOT_BLOCK terms, and needs half the registers.
template <class Shape, bool ONE_CHAIN = false, class Left, class Right, class Mask = AllTerms>
__device__ __forceinline__ void multiply_tile(typename Shape::Sums &totals,
                                              typename Shape::Shared &shared, Left left,
                                              Right right, int depth, Mask mask = {}) {
    // Fetching before the barrier stops the compiler from putting the loads off until their use.
    auto publish = [&](int start) {
        left.deposit(start, shared.left[start / TILE_DEPTH & 1]);
        right.deposit(start, shared.right[start / TILE_DEPTH & 1]);
        left.fetch(start + TILE_DEPTH);
        right.fetch(start + TILE_DEPTH);
        __syncthreads();
    };
    auto add_terms = [&](typename Shape::Sums &chains, int first, int end) {
#pragma unroll 1
        for (int start = first; start < end; start += TILE_DEPTH) {
            int buffer = start / TILE_DEPTH & 1, next = start + TILE_DEPTH;
            if (mask.all_before(next))
                multiply_stage<Shape>(chains, shared, buffer, start, AllTerms{});
            else
                multiply_stage<Shape>(chains, shared, buffer, start, mask);
            publish(next);
        }
    };
    left.fetch(0);
    right.fetch(0);
    publish(0);
    if constexpr (ONE_CHAIN)
        add_terms(totals, 0, depth);
    else
        for (int block = 0; block < depth; block += DOT_BLOCK) {
            typename Shape::Sums chains = {};
            add_terms(chains, block, min(block + DOT_BLOCK, depth));
            each_sum<Shape>([&](int i, int j) { totals[i][j] += chains[i][j]; });
        }
}
