#include "kernels/cpu/backend.h"

enum { CHUNK_WORDS = 1024, BLOCK_LANES = LANES / 2, BATCH_VECTORS = RANDOM_BATCH / BLOCK_LANES };

// One word of several blocks, each in the low half of a lane; the high halves are ignored.
typedef uint64_t Words __attribute__((vector_size(sizeof(Vector))));

// random_block across lanes. Compilers vectorize the original with more shuffling than work.
TEMPLATE void random_batch(uint32_t *words, RandomSource source, uint64_t first) {
    const Words zero = {0};
    Words a[BATCH_VECTORS], b[BATCH_VECTORS], c[BATCH_VECTORS], d[BATCH_VECTORS], lane = zero;
    UNROLLED for (int i = 0; i < BLOCK_LANES; i++) lane[i] = i;
    UNROLLED for (size_t v = 0; v < BATCH_VECTORS; v++) {
        a[v] = lane + v * BLOCK_LANES + first, b[v] = a[v] >> 32;
        c[v] = zero + source.stream, d[v] = c[v] >> 32;
    }
    UNROLLED for (uint64_t turn = 0; turn < 10; turn++) {
        Words key_low = zero + (source.seed + turn * PHILOX_LOW_KEY_STEP);
        Words key_high = zero + ((source.seed >> 32) + turn * PHILOX_HIGH_KEY_STEP);
        UNROLLED for (size_t v = 0; v < BATCH_VECTORS; v++) {
            Words from_a = (Words)vector_multiply_halves(a[v], zero + PHILOX_FIRST_FACTOR);
            Words from_c = (Words)vector_multiply_halves(c[v], zero + PHILOX_SECOND_FACTOR);
            a[v] = from_c >> 32 ^ (b[v] ^ key_low), b[v] = from_c;
            c[v] = from_a >> 32 ^ (d[v] ^ key_high), d[v] = from_a;
        }
    }
    UNROLLED for (size_t v = 0; v < BATCH_VECTORS; v++) {
        Words ab = (a[v] & UINT32_MAX) | b[v] << 32, cd = (c[v] & UINT32_MAX) | d[v] << 32;
        UNROLLED for (size_t half = 0; half < 2; half++) {
            Words blocks = ab;
            UNROLLED for (size_t i = 0; i < BLOCK_LANES; i++) {
                size_t block = (half * BLOCK_LANES + i) / 2;
                blocks[i] = i % 2 ? cd[block] : ab[block];
            }
            vector_store(words + (2 * v + half) * LANES, (Vector)blocks);
        }
    }
}

void random_words(uint32_t *words, RandomSource source, uint64_t first, int count) {
    for (size_t block = 0; block < (size_t)count; block += RANDOM_BATCH)
        random_batch(words + 4 * block, source, first + block);
}

typedef struct {
    Tensor out;
    NormalFill fill;
} Fill;

static void fill_row(const void *context, int row) {
    const Fill *job = context;
    NormalFill fill = job->fill;
    for (int col = 0; col < job->out.cols;) {
        _Alignas(Vector) uint32_t words[CHUNK_WORDS];
        uint64_t number = fill.first + (uint64_t)row * fill.stride + (uint64_t)col;
        int skipped = (int)(number % 4), count = MIN(CHUNK_WORDS - skipped, job->out.cols - col);
        random_words(words, fill.source, number / 4, CEIL_DIV(skipped + count, 4));
        float *out = tensor_at(job->out, row, col);
        for (int i = 0; i < count; i++)
            out[i] = fill.deviation * normal_variate(words[skipped + i], fill.coverage);
        col += count;
    }
}

void cpu_fill_normal(const Kernels *k, Tensor out, NormalFill fill) {
    for_each_row(k, out, fill_row, &(Fill){out, fill});
}
