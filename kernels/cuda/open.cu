#include "kernels/cuda/layout.cuh"

namespace {

constexpr int HOPPER = 9; // the major compute capability

size_t panel_matrix_bytes(Format format, int rows, int cols) {
    return sizeof(Piece) * ROUND_UP(rows, MATRIX_ROW_MULTIPLE) * pieces_in_row(format, cols);
}

size_t cublas_matrix_bytes(Format format, int rows, int cols) {
    return format_size(format) * rows * cublas_stride(cols);
}

size_t kv_page_bytes(Format format, int head_size) {
    return sizeof(Piece) * page_pieces(format, head_size);
}

__global__ void probe() {}

bool read_attribute(const Device *device, cudaDeviceAttr attribute, int *value, Error *error) {
    const char *doing = "describing itself";
    int index;
    return cuda_succeeded(device, cudaGetDevice(&index), doing, error) &&
           cuda_succeeded(device, cudaDeviceGetAttribute(value, attribute, index), doing, error);
}

bool inspect_device(const Device *device, Workspace *workspace, Error *error) {
    cudaFuncAttributes compiled;
    TRY(cuda_succeeded(device, cudaFuncGetAttributes(&compiled, probe), "loading the kernels",
                       error) &&
        read_attribute(device, cudaDevAttrMultiProcessorCount, &workspace->multiprocessors, error));
    // Not the card's own version: a newer card may be running the PTX for an older one.
    workspace->overlaps = compiled.ptxVersion >= 90;
    return true;
}

// Other generations round differently.
bool check_tensor_cores(const Kernels *k, Error *error) {
    int generation;
    TRY(read_attribute(k->device, cudaDevAttrComputeCapabilityMajor, &generation, error));
    if (generation != HOPPER && !uses_tensor_cores(k->limits.dot))
        return BAD_INPUT(error,
                         "float8 products need a Hopper GPU (H100, H200), not %s; add "
                         "--float8.emulate, which computes them in software",
                         k->device->name);
    if (generation != HOPPER)
        return BAD_INPUT(error,
                         "--arithmetic sm90 needs a Hopper GPU (H100, H200), not %s; --device cpu "
                         "gives its bits anywhere",
                         k->device->name);
    if (uses_tensor_cores(k->limits.dot) && k->limits.training &&
        k->limits.heads.size > LARGEST_TENSOR_HEAD)
        return BAD_INPUT(error,
                         "on a GPU, --arithmetic sm90 trains heads of at most %d elements, not %d",
                         LARGEST_TENSOR_HEAD, k->limits.heads.size);
    return true;
}

// Fast mode takes the tensor cores wherever they can do the work. Those kernels have no PTX.
bool choose_attention(Kernels *k, bool exact, const Workspace *workspace, Error *error) {
    int generation;
    TRY(read_attribute(k->device, cudaDevAttrComputeCapabilityMajor, &generation, error));
    if (!exact && generation == HOPPER && workspace->overlaps && k->limits.format == FORMAT_BF16 &&
        k->limits.heads.size <= LARGEST_TENSOR_HEAD)
        k->attention_dot = sm90_rule();
    return true;
}

} // namespace

bool cuda_open(Arena *arena, bool exact, Kernels *kernels, Error *error) {
    Workspace *workspace;
    bool tensor_cores = uses_tensor_cores(kernels->limits.dot);
    TRY(!(tensor_cores || kernels->limits.float8_cores) || check_tensor_cores(kernels, error));
    TRY(ALLOC(arena, workspace, 1, error) && inspect_device(kernels->device, workspace, error) &&
        choose_attention(kernels, exact, workspace, error) &&
        attention_prepare(arena, kernels, workspace, error) &&
        sample_prepare(arena, kernels, workspace, error) &&
        tiles_prepare(arena, kernels, workspace, error) &&
        (!kernels->limits.training || backward_prepare(arena, kernels, workspace, error)) &&
        (exact || cublas_prepare(arena, kernels, workspace, error)));
    workspace->exact = exact;
    kernels->name = exact ? "cuda" : "cublas";
    kernels->workspace = workspace;
    kernels->matrix_bytes = exact ? panel_matrix_bytes : cublas_matrix_bytes;
    kernels->kv_page_bytes = kv_page_bytes;
    kernels->pack = cuda_pack;
    kernels->fill_normal = cuda_fill_normal;
    kernels->embed = cuda_embed;
    kernels->add_norm = cuda_add_norm;
    kernels->norm_heads = cuda_norm_heads;
    kernels->rope_store = cuda_rope_store;
    kernels->attention = cuda_attention;
    kernels->rope_attention = cuda_rope_attention;
    kernels->swiglu = cuda_swiglu;
    kernels->select_rows = cuda_select_rows;
    kernels->sample = cuda_sample;
    kernels->attention_saving = cuda_attention_saving;
    kernels->attention_backward = cuda_attention_backward;
    kernels->weight_gradient = exact ? cuda_weight_gradient : cublas_weight_gradient;
    if (tensor_cores)
        cuda_add_tensor_products(kernels);
    else if (exact)
        cuda_add_matmul(kernels);
    else
        kernels->matmul = cublas_matmul;
    cuda_add_training_cells(kernels);
    cuda_add_training_sums(kernels);
    cuda_add_float8(kernels);
    return true;
}
