// Float8 casts, and the product in software, which gives Hopper's bits on any card.
#include "kernels/cuda/cells.cuh"
#include "kernels/cuda/float8_patches.cuh"

namespace {

// An integer maximum has no order, so atomics may find it.
struct RaiseLargest {
    float *largest;
    Tensor source;
    ScaleSpan span;

    __device__ void operator()(int row, int col) const {
        auto *so_far = reinterpret_cast<unsigned *>(largest + span_index(span, row, col));
        unsigned rank = magnitude_rank(element_at(source, row, col));
        if (rank > __ldcg(so_far))
            atomicMax(so_far, rank);
    }
};

void largest_magnitudes(const Kernels *k, float *largest, Tensor source, ScaleSpan span) {
    k->add(k, tensor_dense(largest, FORMAT_F32, 1, span_count(source, span)), Tensor{}, Tensor{});
    if (has_patches(source))
        launch(k,
               source.format == FORMAT_F32 ? raise_patches<FORMAT_F32> : raise_patches<FORMAT_BF16>,
               Patch::grid(source), largest, source, span);
    else
        for_cells(k, source.rows, source.cols, RaiseLargest{largest, source, span});
}

struct Cast {
    Float8Tensor out;
    Tensor source;
    bool transposed;

    __device__ void operator()(int row, int col) const {
        *float8_at(out.values, row, col) =
            float8_cast_element(out.values.format, source, transposed ? col : row,
                                transposed ? row : col, float8_row_scale(out, row));
    }
};

template <Format TO> auto patch_caster(Format from) {
    return from == FORMAT_F32    ? cast_patches<FORMAT_F32, TO>
           : from == FORMAT_BF16 ? cast_patches<FORMAT_BF16, TO>
                                 : cast_patches<FORMAT_E4M3, FORMAT_E4M3>;
}

void cast_float8(const Kernels *k, Float8Tensor out, Tensor source, bool transposed) {
    auto caster = out.values.format == FORMAT_E4M3 ? patch_caster<FORMAT_E4M3>(source.format)
                                                   : patch_caster<FORMAT_E5M2>(source.format);
    if (has_patches(source) && rows_are_aligned(out.values))
        launch(k, caster, Patch::grid(source), out, source, transposed);
    else
        for_cells(k, out.values.rows, out.values.cols, Cast{out, source, transposed});
}

struct EmulatedProduct {
    Tensor out;
    Float8Tensor x, weight;
    int chain;

    __device__ void operator()(int row, int col) const {
        f32_at(out, row, col) = float8_dot(x, row, weight, col, chain);
    }
};

void matmul_float8(const Kernels *k, Tensor out, Float8Tensor x, Float8Tensor weight, int chain) {
    if (k->limits.float8_cores && weight.values.format == FORMAT_E4M3 &&
        groups_can_read(x.values) && groups_can_read(weight.values))
        return group_matmul_float8(k, out, x, weight, chain);
    for_cells(k, out.rows, out.cols, EmulatedProduct{out, x, weight, chain});
}

} // namespace

void cuda_add_float8(Kernels *kernels) {
    kernels->largest_magnitudes = largest_magnitudes;
    kernels->cast_float8 = cast_float8;
    kernels->matmul_float8 = matmul_float8;
}
