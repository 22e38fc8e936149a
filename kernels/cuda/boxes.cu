// The driver writes the copy engine's maps. It is not linked, so that a CPU can run this build.
#include "kernels/cuda/boxes.cuh"

#include <dlfcn.h>

CUtensorMap map_boxes(const Kernels *k, Boxes boxes) {
    static void *const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    static const auto encode = reinterpret_cast<decltype(cuTensorMapEncodeTiled) *>(
        driver ? dlsym(driver, "cuTensorMapEncodeTiled") : nullptr);
    const cuuint64_t sizes[] = {boxes.cols, boxes.rows}, strides[] = {boxes.row_bytes};
    const cuuint32_t box[] = {boxes.box_cols, boxes.box_rows}, steps[] = {1, 1};
    auto type =
        boxes.element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT64;
    auto swizzle = boxes.box_cols * boxes.element_bytes == SWIZZLE_BYTES
                       ? CU_TENSOR_MAP_SWIZZLE_128B
                       : CU_TENSOR_MAP_SWIZZLE_NONE;
    auto fetch =
        boxes.streams ? CU_TENSOR_MAP_L2_PROMOTION_NONE : CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
    CUtensorMap map = {};
    CUresult status = encode ? encode(&map, type, 2, const_cast<void *>(boxes.data), sizes, strides,
                                      box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, fetch,
                                      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
                             : CUDA_ERROR_NOT_FOUND;
    // The driver and the runtime number their errors alike.
    cuda_issued(k->device, static_cast<cudaError_t>(status), "mapping a matrix for TMA");
    return map;
}
