// The product of two tensors' columns.
#include "kernels/cuda/product.cuh"

namespace {

template <Format F, bool ALIGNED> struct Columns {
    Tensor gradient, x;

    static __device__ PieceTerms terms(const Tensor &tensor, Portion cols) {
        size_t offset = index_in(tensor, cols.first_term, cols.first) * (sizeof(Piece) / PIECE<F>);
        return {static_cast<const char *>(tensor.data) + offset, cols.count, cols.depth,
                tensor.stride, PIECE<F>};
    }

    template <class Shape> __device__ auto left(Portion rows) const {
        return TermLoader<F, Shape::ROWS, Shape::THREADS, ALIGNED>(terms(gradient, rows));
    }

    template <class Shape> __device__ auto right(Portion cols) const {
        return TermLoader<F, Shape::COLS, Shape::THREADS>(terms(x, cols));
    }
};

template <Format F> void multiply(const Kernels *k, Product product, Tensor gradient, Tensor x) {
    if (rows_are_aligned(gradient))
        multiply_in_tiles(k, product, Columns<F, true>{gradient, x});
    else
        multiply_in_tiles(k, product, Columns<F, false>{gradient, x});
}

} // namespace

void cuda_weight_gradient(const Kernels *k, Tensor out, Tensor gradient, Tensor x, bool resume) {
    auto in_format = x.format == FORMAT_F32 ? multiply<FORMAT_F32> : multiply<FORMAT_BF16>;
    in_format(k, {out, x.rows, resume}, gradient, x);
}
