// The part of cuBLAS that fast mode uses, by the definition of a column-major product.
#include "tests/simulator/stream.hh"

#include <cublas_v2.h>

extern "C" {
#include "kernels/arithmetic.h"
}

struct cublasContext {
    cudaStream_t stream = nullptr;
};

namespace {

struct Operand {
    const void *data;
    cudaDataType type;
    size_t leading;
    bool transposed;

    float at(size_t row, size_t col) const {
        return load_element(data, type == CUDA_R_32F ? FORMAT_F32 : FORMAT_BF16,
                            transposed ? row * leading + col : col * leading + row);
    }
};

} // namespace

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op,
                            int m, int n, int k, const void *alpha, const void *a,
                            cudaDataType a_type, int lda, const void *b, cudaDataType b_type,
                            int ldb, const void *beta, void *c, cudaDataType, int ldc,
                            cublasComputeType_t, cublasGemmAlgo_t) {
    Operand left = {a, a_type, static_cast<size_t>(lda), a_op == CUBLAS_OP_T};
    Operand right = {b, b_type, static_cast<size_t>(ldb), b_op == CUBLAS_OP_T};
    if (lda < (left.transposed ? k : m) || ldb < (right.transposed ? n : k) || ldc < m)
        return CUBLAS_STATUS_INVALID_VALUE;
    float scale = *static_cast<const float *>(alpha), kept = *static_cast<const float *>(beta);
    simulator::enqueue(handle->stream, [=] {
        for (int col = 0; col < n; col++)
            for (int row = 0; row < m; row++) {
                float dot = 0, &out = static_cast<float *>(c)[static_cast<size_t>(col) * ldc + row];
                for (int i = 0; i < k; i++)
                    dot += left.at(row, i) * right.at(i, col);
                out = scale * dot + (kept != 0 ? kept * out : 0);
            }
    });
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    *handle = new cublasContext;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t, void *, size_t) {
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) {
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t) {
    return "a leading dimension is too small";
}
