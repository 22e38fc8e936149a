#include "kernels/backends.h"
#include "kernels/cpu/backend.h"

static bool alloc_workspace(Arena *arena, Device *device, KernelLimits limits, Workspace *workspace,
                            Error *error) {
    size_t threads = threads_count(device->threads);
    size_t sums_bytes = sizeof(float) * MIN(limits.rows, MATMUL_ROWS) * PRODUCT_WIDTH;
    size_t attention_bytes = attention_scratch_bytes(limits.heads.size);
    size_t wide_bytes = sizeof(float) * limits.rows * ROUND_UP((size_t)limits.depth, DOT_BLOCK);
    workspace->scratch_bytes = MAX(sums_bytes, attention_bytes);
    workspace->sample_tasks = MIN((int)threads, limits.sample_rows);
    size_t tokens = (size_t)workspace->sample_tasks * limits.vocabulary;
    TRY(workspace->wide_x = device->alloc(device, arena, wide_bytes, error));
    TRY(workspace->scratch =
            device->alloc(device, arena, threads * workspace->scratch_bytes, error));
    TRY(workspace->weights = device->alloc(device, arena, tokens * sizeof(float), error));
    return ALLOC(arena, workspace->candidates, tokens, error) &&
           ALLOC(arena, workspace->segment_starts, limits.rows + 1, error);
}

bool ISA_OPEN(Arena *arena, Kernels *kernels, Error *error) {
    Workspace *workspace;
    TRY(ALLOC(arena, workspace, 1, error) &&
        alloc_workspace(arena, kernels->device, kernels->limits, workspace, error));
    kernels->name = ISA_NAME;
    kernels->workspace = workspace;
    kernels->matrix_bytes = cpu_matrix_bytes;
    kernels->kv_page_bytes = cpu_kv_page_bytes;
    kernels->pack = cpu_pack;
    kernels->fill_normal = cpu_fill_normal;
    kernels->embed = cpu_embed;
    kernels->add_norm = cpu_add_norm;
    kernels->matmul = cpu_matmul;
    kernels->rope_store = cpu_rope_store;
    kernels->attention = cpu_attention;
    kernels->swiglu = cpu_swiglu;
    kernels->select_rows = cpu_select_rows;
    kernels->sample = cpu_sample;
    return true;
}
