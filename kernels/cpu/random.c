#include "kernels/cpu/backend.h"

enum { CHUNK_WORDS = 1024 };

void random_words(uint32_t *words, RandomSource source, uint64_t first, int count) {
    for (size_t block = 0; block < (size_t)count; block++) {
        RandomWords drawn = random_block(source, first + block);
        UNROLLED for (int i = 0; i < 4; i++) words[4 * block + i] = drawn.word[i];
    }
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
