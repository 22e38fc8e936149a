#include "kernels/backends.h"
#include "kernels/cpu/backend.h"

static bool alloc_workspace(Arena *arena, Device *device, KernelLimits limits, Workspace *workspace,
                            Error *error) {
    size_t threads = threads_count(device->threads);
    size_t sums_bytes = sizeof(float) * MATMUL_ROWS * PRODUCT_WIDTH;
    size_t attention_bytes = attention_scratch_bytes(limits.heads.size);
    if (limits.training)
        attention_bytes = MAX(attention_bytes, attention_backward_scratch_bytes(limits.heads.size));
    workspace->wide_floats = wide_operand_floats(limits);
    workspace->scratch_bytes = MAX(sums_bytes, attention_bytes);
    workspace->sample_tasks = MIN((int)threads, limits.sample_rows);
    size_t tokens = (size_t)workspace->sample_tasks * limits.vocabulary;
    TRY(workspace->wide =
            device->alloc(device, arena, workspace->wide_floats * sizeof(float), error));
    TRY(workspace->x_panels =
            device->alloc(device, arena, x_panels_floats(limits) * sizeof(float), error));
    TRY(workspace->scratch =
            device->alloc(device, arena, threads * workspace->scratch_bytes, error));
    TRY(workspace->weights = device->alloc(device, arena, tokens * sizeof(float), error));
    return ALLOC(arena, workspace->candidates, tokens, error) &&
           ALLOC(arena, workspace->segment_starts, limits.rows + 1, error);
}

// This processor's vdpbf16ps is not taken on trust: it must equal the fma chain, which
// f32 panels always get. The exponents are far enough apart that any other order would show.
static bool check_dot_pairs(Error *error) {
    enum { ROWS = 3, VALUES = (PANEL + ROWS) * DOT_BLOCK };
    _Alignas(Vector) float values[VALUES], words[PANEL * DOT_BLOCK];
    _Alignas(Vector) float sums[2][ROWS * PRODUCT_WIDTH] = {0};
    for (int i = 0; i < VALUES; i++) {
        RandomWords random = random_block((RandomSource){0}, i);
        values[i] = round_bf16_operand((float)(int32_t)random.word[0] * 0x1p-31f /
                                       (float)(1 << random.word[1] % 12));
    }
    for (Format format = FORMAT_BF16; format <= FORMAT_F32; format++) {
        Panels w = panels_at(words, format, PANEL, DOT_BLOCK);
        for (size_t output = 0; output < PANEL; output++)
            pack_along(w, (int)output, 0, values + (ROWS + output) * DOT_BLOCK, DOT_BLOCK);
        product((DotRule){0}, sums[format], wide_rows_at(values, ROWS), w);
    }
    for (size_t i = 0; i < COUNT_OF(sums[0]); i++)
        if (bits_of(sums[0][i]) != bits_of(sums[1][i]))
            return BROKEN(error, "this processor's vdpbf16ps does not give the bits of the ieee "
                                 "arithmetic; use --isa avx512");
    return true;
}

bool ISA_OPEN(Arena *arena, Kernels *kernels, Error *error) {
    Workspace *workspace;
    TRY(!usual_tiling().dot_pairs || check_dot_pairs(error));
    TRY(ALLOC(arena, workspace, 1, error) &&
        alloc_workspace(arena, kernels->device, kernels->limits, workspace, error));
    kernels->name = ISA_NAME;
    kernels->workspace = workspace;
    offer_variants(kernels);
    kernels->matrix_bytes = cpu_matrix_bytes;
    kernels->kv_page_bytes = cpu_kv_page_bytes;
    kernels->pack = cpu_pack;
    kernels->fill_normal = cpu_fill_normal;
    kernels->embed = cpu_embed;
    kernels->add_norm = cpu_add_norm;
    kernels->matmul = cpu_matmul;
    kernels->norm_heads = cpu_norm_heads;
    kernels->rope_store = cpu_rope_store;
    kernels->attention = cpu_attention;
    kernels->swiglu = cpu_swiglu;
    kernels->select_rows = cpu_select_rows;
    kernels->sample = cpu_sample;
    kernels->attention_saving = cpu_attention_saving;
    kernels->attention_backward = cpu_attention_backward;
    kernels->fold_heads = cpu_fold_heads;
    kernels->pack_transposed = cpu_pack_transposed;
    kernels->weight_gradient = cpu_weight_gradient;
    kernels->embed_backward = cpu_embed_backward;
    kernels->norm_backward = cpu_norm_backward;
    kernels->swiglu_backward = cpu_swiglu_backward;
    kernels->cross_entropy = cpu_cross_entropy;
    kernels->add = cpu_add;
    kernels->round = cpu_round;
    kernels->column_sums = cpu_column_sums;
    kernels->row_squares = cpu_row_squares;
    kernels->adam = cpu_adam;
    kernels->largest_magnitudes = cpu_largest_magnitudes;
    kernels->cast_float8 = cpu_cast_float8;
    kernels->matmul_float8 = cpu_matmul_float8;
    return true;
}
