// The matrix products of the inexact table. cuBLAS is large, so only this table loads it.
#include "kernels/cuda/layout.cuh"

#include <cublas_v2.h>
#include <dlfcn.h>
#include <stdio.h>

// The header overloads cublasGemmEx for C++; this is the one that the library exports.
using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                            const void *, const void *, cudaDataType, int, const void *,
                            cudaDataType, int, const void *, void *, cudaDataType, int,
                            cublasComputeType_t, cublasGemmAlgo_t);

struct Cublas {
    cublasHandle_t handle;
    decltype(cublasCreate_v2) *create;
    decltype(cublasDestroy_v2) *destroy;
    decltype(cublasSetStream_v2) *set_stream;
    decltype(cublasSetWorkspace_v2) *set_workspace;
    decltype(cublasSetMathMode) *set_math_mode;
    decltype(cublasGetStatusString) *status_string;
    Gemm *gemm;
};

namespace {

constexpr size_t SCRATCH_BYTES = 32 << 20;

template <class Function> bool find(void *library, const char *name, Function *&function) {
    function = reinterpret_cast<Function *>(dlsym(library, name));
    return function != nullptr;
}

bool load(Cublas *cublas, Error *error) {
    char name[32];
    snprintf(name, sizeof name, "libcublas.so.%d", CUBLAS_VER_MAJOR);
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (library && find(library, "cublasCreate_v2", cublas->create) &&
        find(library, "cublasDestroy_v2", cublas->destroy) &&
        find(library, "cublasSetStream_v2", cublas->set_stream) &&
        find(library, "cublasSetWorkspace_v2", cublas->set_workspace) &&
        find(library, "cublasSetMathMode", cublas->set_math_mode) &&
        find(library, "cublasGetStatusString", cublas->status_string) &&
        find(library, "cublasGemmEx", cublas->gemm))
        return true;
    return BROKEN(error, "cannot load cuBLAS (--deterministic does not need it): %s", dlerror());
}

bool succeeded(const Cublas *cublas, cublasStatus_t status, Error *error) {
    return status == CUBLAS_STATUS_SUCCESS ||
           BROKEN(error, "cuBLAS failed: %s", cublas->status_string(status));
}

void close_handle(void *resource) {
    auto *cublas = static_cast<Cublas *>(resource);
    cublas->destroy(cublas->handle);
}

int leading(Tensor tensor) {
    return MAX(static_cast<int>(tensor.stride), tensor.cols);
}

// out[r][c] = dot(x[r], y[c]), or with `by_columns` that of their columns. To cuBLAS, whose
// matrices are column-major, each of the three is its own transpose.
void multiply(const Kernels *k, Tensor out, Tensor x, Tensor y, bool by_columns, bool resume) {
    const Cublas *cublas = workspace_of(k).cublas;
    const float one = 1, kept = resume;
    cudaDataType type = x.format == FORMAT_F32 ? CUDA_R_32F : CUDA_R_16BF;
    cublasStatus_t status = cublas->gemm(
        cublas->handle, by_columns ? CUBLAS_OP_N : CUBLAS_OP_T,
        by_columns ? CUBLAS_OP_T : CUBLAS_OP_N, out.cols, out.rows, by_columns ? x.rows : x.cols,
        &one, y.data, type, leading(y), x.data, type, leading(x), &kept, out.data, CUDA_R_32F,
        leading(out), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    if (k->device->failure.status == STATUS_OK)
        succeeded(cublas, status, &k->device->failure);
}

} // namespace

bool cublas_prepare(Arena *arena, const Kernels *k, Workspace *workspace, Error *error) {
    Cublas *cublas;
    char *scratch;
    TRY(ALLOC(arena, cublas, 1, error) && load(cublas, error) &&
        alloc_on_device(k, arena, scratch, SCRATCH_BYTES, error) &&
        succeeded(cublas, cublas->create(&cublas->handle), error) &&
        arena_own(arena, close_handle, cublas, error));
    workspace->cublas = cublas;
    auto stream = static_cast<cudaStream_t>(k->device->stream);
    auto all_in_f32 = CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION; // and no TF32
    // Setting the stream forgets the workspace, so it comes first.
    return succeeded(cublas, cublas->set_stream(cublas->handle, stream), error) &&
           succeeded(cublas, cublas->set_workspace(cublas->handle, scratch, SCRATCH_BYTES),
                     error) &&
           succeeded(cublas, cublas->set_math_mode(cublas->handle, all_in_f32), error);
}

void cublas_matmul(const Kernels *k, Tensor out, Tensor x, Matrix weight) {
    if (out.rows == 0 || out.cols == 0 || x.cols == 0)
        return matmul_strips(k, out, x, weight); // it writes the zeros and reads no weight
    Tensor rows = tensor_dense(weight.data, weight.format, weight.rows, weight.cols);
    rows.stride = cublas_stride(weight.cols);
    multiply(k, out, x, rows, false, false);
}

void cublas_weight_gradient(const Kernels *k, Tensor out, Tensor gradient, Tensor x, bool resume) {
    if (out.rows == 0 || out.cols == 0 || x.rows == 0)
        return cuda_weight_gradient(k, out, gradient, x, resume);
    multiply(k, out, gradient, x, true, resume);
}
