// Times each operation of a back end through the table, in bf16. A figure is the best of many runs.
#include "base/clock.h"
#include "base/numbers.h"
#include "bench/bandwidth.h"
#include "kernels/kernels.h"

#include <stdio.h>
#include <stdlib.h>

static const char usage[] = "usage: kernel_speed avx2|avx512|cuda|cublas [THREADS [OPERATION]]\n"
                            "       kernel_speed bandwidth THREADS|cuda";

enum { VOCABULARY = 128256, SMALL_VOCABULARY = 49152, CONTEXT = 4096, PIECE_ROWS = 512 };

typedef struct {
    int hidden, ffn, prefill;
    Heads heads;
    size_t pool_bytes;
} Sizes;

// Llama 3.2 1B on a CPU, and Llama 3.1 8B on a GPU.
static const Sizes cpu_sizes = {2048, 8192, 256, {32, 8, 64, 4, 0}, (size_t)1 << 30};
static const Sizes gpu_sizes = {4096, 14336, 2048, {32, 8, 128, 4, 0}, (size_t)4 << 30};

typedef struct {
    Kernels k;
    Sizes sizes;
    const char *only; // the operation to time, or NULL for all
    char *pool;       // random weights, taken in turn so that they are never in a cache
    size_t pool_used;
    Tensor normal, out, x, operand; // large enough for every case; `normal` and `x` are random
    Row *rows;
    int32_t *page_table;
    SampleRequest *request;
    SampleResult *result;
} Bench;

typedef struct {
    int rows, cols, depth;
} Shape;

typedef void (*Operation)(Bench *b, Shape shape);

static Tensor view(Tensor tensor, int rows, int cols) {
    return tensor_dense(tensor.data, tensor.format, rows, cols);
}

static void *cold_bytes(Bench *b, size_t bytes) {
    if (b->pool_used + bytes > b->sizes.pool_bytes)
        b->pool_used = 0;
    void *memory = b->pool + b->pool_used;
    b->pool_used += ROUND_UP(bytes, 256);
    return memory;
}

static Matrix cold_matrix(Bench *b, int rows, int cols) {
    return (Matrix){cold_bytes(b, b->k.matrix_bytes(FORMAT_BF16, rows, cols)), FORMAT_BF16, rows,
                    cols};
}

static KvPages cold_cache(Bench *b) {
    Heads heads = b->sizes.heads;
    size_t page_bytes = b->k.kv_page_bytes(FORMAT_BF16, heads.size) * heads.kv_count;
    return (KvPages){cold_bytes(b, page_bytes * (CONTEXT / KEY_BLOCK)), FORMAT_BF16, b->page_table,
                     CONTEXT / KEY_BLOCK};
}

static void matmul(Bench *b, Shape s) {
    b->k.matmul(&b->k, view(b->out, s.rows, s.cols), view(b->x, s.rows, s.depth),
                cold_matrix(b, s.cols, s.depth));
}

// The rows are the last of a sequence of length `depth`.
static void attention(Bench *b, Shape s) {
    b->k.attention(&b->k, view(b->operand, s.rows, s.cols), view(b->x, s.rows, s.cols),
                   cold_cache(b), b->sizes.heads, b->rows + s.depth - s.rows, s.depth);
}

static void rope_store(Bench *b, Shape s) {
    b->k.rope_store(&b->k, view(b->operand, s.rows, b->sizes.hidden), cold_cache(b),
                    view(b->normal, s.rows, s.cols), b->sizes.heads, b->rows, b->normal.data);
}

static void add_norm(Bench *b, Shape s) {
    Tensor sum = view(b->out, s.rows, s.cols);
    b->k.add_norm(&b->k, view(b->operand, s.rows, s.cols), sum, sum,
                  view(b->normal, s.rows, s.cols), b->normal.data, 1e-5f);
}

static void swiglu(Bench *b, Shape s) {
    Tensor both = view(b->normal, s.rows, 2 * s.cols);
    b->k.swiglu(&b->k, view(b->operand, s.rows, s.cols), tensor_cols(both, 0, s.cols),
                tensor_cols(both, s.cols, s.cols));
}

static void sample(Bench *b, Shape s) {
    b->k.sample(&b->k, b->result, view(b->normal, s.rows, s.cols), b->request);
}

static void fill_normal(Bench *b, Shape s) {
    b->k.fill_normal(&b->k, view(b->out, s.rows, s.cols),
                     (NormalFill){.stride = s.cols, .deviation = 1, .coverage = 1});
}

static void pack(Bench *b, Shape s) {
    b->k.pack(&b->k, cold_matrix(b, s.rows, s.cols), 0, view(b->normal, s.rows, s.cols));
}

// Calls are timed in batches that are long enough to hide the wait for the device.
static bool best_seconds(Bench *b, Operation operation, Shape shape, double *best, Error *error) {
    *best = 1e9;
    double stop = clock_seconds() + 0.4;
    for (int batch = 1, runs = 0; runs < 5 || clock_seconds() < stop; runs++) {
        double start = clock_seconds();
        for (int i = 0; i < batch; i++)
            operation(b, shape);
        TRY(device_finish(b->k.device, 60, error));
        double seconds = clock_seconds() - start;
        *best = MIN(*best, seconds / batch);
        batch *= seconds < 1e-3 ? 2 : 1;
    }
    return true;
}

// `bytes` and `flops` are those of one call, or 0 where they say nothing.
static bool report(Bench *b, const char *name, Operation operation, Shape shape, double bytes,
                   double flops, Error *error) {
    if (b->only && strncmp(name, b->only, strlen(b->only)) != 0)
        return true;
    double seconds;
    TRY(best_seconds(b, operation, shape, &seconds, error));
    printf("%-22s %5d %7d %6d %10.1f us", name, shape.rows, shape.cols, shape.depth, 1e6 * seconds);
    if (flops > 0)
        printf(" %8.1f GB/s %9.1f GFLOP/s", 1e-9 * bytes / seconds, 1e-9 * flops / seconds);
    printf("\n");
    return true;
}

static bool report_matmul(Bench *b, const char *name, Shape shape, Error *error) {
    double bytes = 2.0 * shape.cols * shape.depth;
    return report(b, name, matmul, shape, bytes, bytes * shape.rows, error);
}

static bool report_matmuls(Bench *b, Error *error) {
    static const Shape shards[] = {{1, 64, 576}, {1, 192, 576}, {1, 384, 576}, {1, 72, 1536}};
    static const int batches[] = {2, 3, 4, 6, 8, 16, 32, 64};
    int hidden = b->sizes.hidden, ffn = b->sizes.ffn;
    const Shape layer[] = {
        {1, hidden * 3 / 2, hidden}, {1, hidden, hidden}, {1, 2 * ffn, hidden}, {1, hidden, ffn}};
    for (size_t i = 0; i < COUNT_OF(layer); i++)
        TRY(report_matmul(b, "matmul decode", layer[i], error));
    TRY(report_matmul(b, "matmul decode", (Shape){1, VOCABULARY, hidden}, error));
    for (size_t i = 0; i < COUNT_OF(shards); i++)
        TRY(report_matmul(b, "matmul decode shard", shards[i], error));
    for (size_t i = 0; i < COUNT_OF(batches); i++)
        TRY(report_matmul(b, "matmul batch", (Shape){batches[i], ffn, hidden}, error));
    for (size_t i = 0; i < COUNT_OF(layer); i++)
        TRY(report_matmul(b, "matmul prefill",
                          (Shape){b->sizes.prefill, layer[i].cols, layer[i].depth}, error));
    return true;
}

static bool report_attention(Bench *b, int rows, int length, Error *error) {
    Heads heads = b->sizes.heads;
    double pairs = rows * (length - (rows - 1) / 2.0);
    return report(b, "attention", attention, (Shape){rows, b->sizes.hidden, length},
                  4.0 * length * heads.kv_count * heads.size, 4 * pairs * b->sizes.hidden, error);
}

static bool report_rows(Bench *b, int rows, Error *error) {
    int hidden = b->sizes.hidden;
    return report_attention(b, rows, b->sizes.prefill, error) &&
           report_attention(b, rows, CONTEXT, error) &&
           report(b, "rope_store", rope_store, (Shape){rows, hidden * 3 / 2}, 0, 0, error) &&
           report(b, "add_norm", add_norm, (Shape){rows, hidden}, 0, 0, error) &&
           report(b, "swiglu", swiglu, (Shape){rows, b->sizes.ffn}, 0, 0, error);
}

static bool report_sample(Bench *b, const char *name, float temperature, int top_k, float top_p,
                          Error *error) {
    SampleRequest request = {
        .given_token = CHOOSE_TOKEN, .temperature = temperature, .top_k = top_k, .top_p = top_p};
    device_copy_bytes(b->k.device, b->request, &request, sizeof request);
    return device_finish(b->k.device, 60, error) &&
           report(b, name, sample, (Shape){1, SMALL_VOCABULARY}, 0, 0, error) &&
           report(b, name, sample, (Shape){1, VOCABULARY}, 0, 0, error);
}

static bool report_all(Bench *b, Error *error) {
    Shape piece = {PIECE_ROWS, b->sizes.hidden};
    printf("%s on %s\n%-22s %5s %7s %6s\n", b->k.name, b->k.device->name, "operation", "rows",
           "columns", "depth");
    return report_matmuls(b, error) && report_rows(b, 1, error) &&
           report_rows(b, b->sizes.prefill, error) &&
           report_sample(b, "sample greedy", 0, 0, 1, error) &&
           report_sample(b, "sample", 1, 0, 1, error) &&
           report_sample(b, "sample top-k 50", 0.7f, 50, 1, error) &&
           report_sample(b, "sample top-p 0.9", 0.7f, 0, 0.9f, error) &&
           report_sample(b, "sample top-k and top-p", 0.7f, 50, 0.9f, error) &&
           report(b, "fill_normal", fill_normal, piece, 0, 0, error) &&
           report(b, "pack", pack, piece, 0, 0, error);
}

static bool alloc_buffers(Bench *b, Arena *arena, Error *error) {
    Device *device = b->k.device;
    int rows = b->sizes.prefill, ffn = b->sizes.ffn;
    TRY(b->pool = device->alloc(device, arena, b->sizes.pool_bytes, error));
    TRY(b->rows = device->alloc(device, arena, CONTEXT * sizeof *b->rows, error));
    TRY(b->page_table = device->alloc(device, arena, CONTEXT * sizeof *b->page_table, error));
    TRY(b->request = device->alloc(device, arena, sizeof *b->request, error));
    TRY(b->result = device->alloc(device, arena, sizeof *b->result, error));
    return device_tensor(device, arena, FORMAT_F32, rows, 2 * ffn, &b->normal, error) &&
           device_tensor(device, arena, FORMAT_F32, rows, 2 * ffn, &b->out, error) &&
           device_tensor(device, arena, FORMAT_BF16, rows, ffn, &b->x, error) &&
           device_tensor(device, arena, FORMAT_BF16, rows, ffn, &b->operand, error);
}

// Zeros would flatter a processor whose clock depends on its power.
static bool fill_buffers(Bench *b, Error *error) {
    Device *device = b->k.device;
    Row rows[CONTEXT];
    int32_t pages[CONTEXT / KEY_BLOCK];
    for (int i = 0; i < CONTEXT; i++) {
        rows[i] = (Row){.position = i};
        pages[i / KEY_BLOCK] = i / KEY_BLOCK;
    }
    device_copy_bytes(device, b->rows, rows, sizeof rows);
    device_copy_bytes(device, b->page_table, pages, sizeof pages);
    b->k.fill_normal(&b->k, b->normal,
                     (NormalFill){.stride = b->normal.stride, .deviation = 2, .coverage = 1});
    b->k.add_norm(&b->k, b->x, b->out, view(b->normal, b->x.rows, b->x.cols), (Tensor){0},
                  b->normal.data, 0);
    size_t piece = b->x.rows * tensor_row_bytes(b->x);
    for (size_t offset = 0; offset < b->sizes.pool_bytes; offset += piece)
        device_copy_bytes(device, b->pool + offset, b->x.data,
                          MIN(piece, b->sizes.pool_bytes - offset));
    return device_finish(device, 60, error);
}

static bool open_device(Arena *arena, const char *where, Device **device, Error *error) {
    if (strcmp(where, "cuda") == 0)
        return device_open_cuda(arena, 0, device, error);
    char *end;
    long threads = strtol(where, &end, 10);
    if (*end || threads < 1 || threads > 4096)
        return BAD_INPUT(error, "\"%s\" is not a number of threads\n%s", where, usage);
    return device_open_cpu(arena, (int)threads, device, error);
}

static bool time_backend(Arena *arena, const char *name, const char *threads, const char *only,
                         Error *error) {
    bool exact = strcmp(name, "cublas") != 0, gpu = !exact || strcmp(name, "cuda") == 0;
    Isa isa = ISA_AUTO;
    while (!gpu && strcmp(name, isa_names[isa]) != 0)
        if (!isa_names[++isa])
            return BAD_INPUT(error, "there is no back end \"%s\"\n%s", name, usage);
    Bench b = {.sizes = gpu ? gpu_sizes : cpu_sizes, .only = only};
    KernelLimits limits = {FORMAT_BF16, b.sizes.prefill, 1, b.sizes.ffn, VOCABULARY,
                           CONTEXT,     b.sizes.heads};
    Device *device;
    return open_device(arena, gpu ? "cuda" : threads, &device, error) &&
           kernels_open(arena, device, isa, exact, limits, &b.k, error) &&
           alloc_buffers(&b, arena, error) && fill_buffers(&b, error) && report_all(&b, error);
}

static bool run(Arena *arena, int argc, char **argv, Error *error) {
    if (argc < 2 || argc > 4)
        return BAD_INPUT(error, "%s", usage);
    const char *where = argc > 2 ? argv[2] : "1";
    if (strcmp(argv[1], "bandwidth") != 0)
        return time_backend(arena, argv[1], where, argc > 3 ? argv[3] : NULL, error);
    Device *device;
    double bandwidth;
    TRY(open_device(arena, where, &device, error) && measure_bandwidth(device, &bandwidth, error));
    printf("%.1f GB/s\n", 1e-9 * bandwidth);
    return true;
}

int main(int argc, char **argv) {
    Arena arena = {0};
    Error error;
    bool succeeded = run(&arena, argc, argv, &error);
    arena_release(&arena);
    if (!succeeded)
        fprintf(stderr, "%s\n", error.message);
    return succeeded ? STATUS_OK : (int)error.status;
}
