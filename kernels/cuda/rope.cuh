// Rotates queries and keys, and puts keys and values in the cache.
#pragma once

#include "kernels/cuda/runs.cuh"

// A cell is two elements that lie half a head apart.
struct RopeStore {
    Tensor queries;
    KvPages cache;
    Tensor qkv;
    Heads heads;
    const Row *rows;
    const float *rotations;

    __host__ __device__ bool has_long_runs() const {
        return have_long_runs(queries, qkv, flat(rotations, heads.size / 2));
    }

    template <int N> __device__ void apply(int r, int pair) const {
        apply<N>(r, rows[r], pair / (heads.size / 2), pair % (heads.size / 2));
    }

    // `head` counts those of `qkv`.
    template <int N> __device__ void apply(int r, Row row, int head, int i) const {
        int half = heads.size / 2, col = head * heads.size + i;
        Run<N> a = f32_run<N>(qkv, r, col), b = f32_run<N>(qkv, r, col + half);
        const float *rotation = rotations + static_cast<size_t>(row.position) * heads.size;
        Run<N> cosine = run_at<N>(rotation + i), sine = run_at<N>(rotation + half + i);
        auto first = run_of<N>(
            [&](int j) { return rotated_first(a.at[j], b.at[j], cosine.at[j], sine.at[j]); });
        auto second = run_of<N>(
            [&](int j) { return rotated_second(a.at[j], b.at[j], cosine.at[j], sine.at[j]); });
        if (head < heads.query_count) {
            set_operands(queries, r, col, first);
            set_operands(queries, r, col + half, second);
            return;
        }
        int cached = head - heads.query_count, slot = row.position % KEY_BLOCK;
        Format format = cache.format;
        Page page = find_page(cache, heads, row.sequence, row.position / KEY_BLOCK,
                              cached < heads.kv_count ? cached : cached - heads.kv_count);
        if (cached < heads.kv_count) {
            store_run(page.keys, format, interleaved(format, KEY_BLOCK, slot, i), first);
            store_run(page.keys, format, interleaved(format, KEY_BLOCK, slot, half + i), second);
            return;
        }
#pragma unroll
        for (int j = 0; j < N; j++) {
            store_operand(page.values, format, interleaved(format, heads.size, i + j, slot),
                          a.at[j]);
            store_operand(page.values, format, interleaved(format, heads.size, half + i + j, slot),
                          b.at[j]);
        }
    }
};
