#include "train/state_rows.h"

enum { PIECE_ELEMENTS = 1 << 20 };

bool row_reader_create(Arena *arena, const Model *model, Group *everyone, RowReader *reader,
                       Error *error) {
    Device *device = everyone->device;
    size_t capacity = (size_t)MAX(PIECE_ELEMENTS, model_widest(model));
    *reader = (RowReader){
        everyone, device->alloc_host(device, arena, capacity * sizeof(float), error), capacity};
    return reader->memory != NULL;
}

bool row_reader_visit(const RowReader *reader, const Parameter *parameter, Tensor updated,
                      RowVisitor visit, void *context, Error *error) {
    Group *everyone = reader->everyone;
    Tensor owned = parameter_owned_rows(parameter, updated);
    int step = (int)(reader->capacity / owned.cols);
    for (int row = 0; row < owned.rows; row += step) {
        Tensor piece =
            tensor_dense(reader->memory, FORMAT_F32, MIN(step, owned.rows - row), owned.cols);
        everyone->device->copy(everyone->device, piece, tensor_rows(owned, row, piece.rows));
        TRY(group_finish(everyone, error) &&
            visit(context, piece, parameter->owned.begin + row, error));
        world_progress(everyone->world);
    }
    return true;
}
