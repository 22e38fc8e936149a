#include "model/linear.h"

bool linear_uses_matrix(const Linear *linear) {
    for (int i = 0; i < linear->count; i++)
        if (!linear->weights[i].converted)
            return true;
    return false;
}

void linear_multiply(const Kernels *k, Float8Plan plan, Tensor out, Tensor inputs,
                     const Linear *linear, Float8Space space) {
    if (linear_uses_matrix(linear)) // whose converted rows are then overwritten
        k->matmul(k, out, inputs, linear->matrix);
    Float8Tensor cast = {0};
    for (int i = 0; i < linear->count; i++) {
        if (!linear->weights[i].converted)
            continue;
        if (!cast.largest)
            cast = float8_cast_activation(k, plan, FOR_OUTPUT, OF_INPUT, inputs,
                                          (Range){0, inputs.cols}, space);
        Float8Tensor weight = linear->weights[i].cast;
        k->matmul_float8(k, tensor_cols(out, linear->weights[i].first_row, weight.values.rows),
                         cast, weight, SINGLE_CHAIN);
    }
}

void linear_add_bias(const Kernels *k, Tensor out, const Linear *linear) {
    if (linear->bias)
        k->add(k, out, out, (Tensor){linear->bias, FORMAT_F32, out.rows, out.cols, 0});
}
