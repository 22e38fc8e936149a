#include "model/loader.h"

#include "base/clock.h"
#include "base/numbers.h"

// A piece stays in a CPU's cache between reading and packing; a GPU wants fewer, larger ones.
enum { CPU_PIECE_ELEMENTS = 1 << 20, GPU_PIECE_ELEMENTS = 1 << 23, PIECE_ROW_MULTIPLE = 32 };

bool loader_open(Arena *arena, const Model *model, const ModelSource *source, Loader *loader,
                 Error *error) {
    Device *device = model->kernels.device;
    size_t capacity = device->kind == DEVICE_CPU ? CPU_PIECE_ELEMENTS : GPU_PIECE_ELEMENTS;
    *loader = (Loader){source, &model->kernels, model->setup.group->world,
                       MAX(capacity, (size_t)model_widest(model) * PIECE_ROW_MULTIPLE)};
    size_t bytes = loader->capacity * sizeof(float);
    TRY(loader->on_host = device->alloc_host(device, arena, bytes, error));
    loader->on_device =
        device->kind == DEVICE_CPU ? loader->on_host : device->alloc(device, arena, bytes, error);
    return loader->on_device != NULL;
}

// Ends the use of the loader's buffers.
static bool finish_piece(const Loader *loader, Error *error) {
    world_progress(loader->world);
    return device_finish(loader->kernels->device, loader->world->timeout_seconds, error);
}

// Gives `piece`, whose shape is set, the stored format and the loader's host memory.
static bool read_stored(const Loader *loader, const WeightSpec *spec, int row, int col,
                        Tensor *piece, Error *error) {
    const StoredTensor *stored = loader->source->checkpoint->weights[spec->index];
    piece->data = loader->on_host;
    stored_format(stored, &piece->format);
    if (spec->is_bias) // a column here, and a row in the file
        return stored_read(stored, 0, row, tensor_dense(piece->data, piece->format, 1, piece->rows),
                           error);
    return stored_read(stored, row, col, *piece, error);
}

static void draw(const Loader *loader, const WeightSpec *spec, int row, int col, Tensor out) {
    NormalFill fill = weight_distribution(&loader->source->config, spec, loader->source->seed);
    fill.first = (uint64_t)row * fill.stride + (uint64_t)col;
    loader->kernels->fill_normal(loader->kernels, out, fill);
}

static int rows_in_piece(const Loader *loader, int cols) {
    return (int)(loader->capacity / cols / PIECE_ROW_MULTIPLE * PIECE_ROW_MULTIPLE);
}

// In place, so from the end; memcpy, since the two formats overlap.
static void widen(float *values, size_t count, Format format) {
    for (size_t i = count; i-- > 0;) {
        uint16_t narrow;
        memcpy(&narrow, (const char *)values + i * sizeof narrow, sizeof narrow);
        values[i] = format == FORMAT_F16 ? from_f16(narrow) : from_bf16(narrow);
    }
}

// For stored rows, and for a seeded model's vectors, which are constant.
static bool fill_from_host(const Loader *loader, const WeightSpec *spec, int row, Tensor out,
                           Error *error) {
    Tensor wide = tensor_dense(loader->on_host, FORMAT_F32, out.rows, out.cols), stored = wide;
    size_t count = (size_t)out.rows * out.cols;
    if (loader->source->checkpoint) {
        TRY(read_stored(loader, spec, row, 0, &stored, error));
        if (stored.format != FORMAT_F32)
            widen(loader->on_host, count, stored.format);
    } else {
        for (size_t i = 0; i < count; i++)
            loader->on_host[i] = spec->is_bias ? 0.0f : 1.0f;
    }
    loader->kernels->device->copy(loader->kernels->device, out, wide);
    return true;
}

bool loader_read(const Loader *loader, const WeightSpec *spec, int first_row, Tensor out,
                 Error *error) {
    int step = rows_in_piece(loader, out.cols);
    for (int row = 0; row < out.rows; row += step) {
        Tensor piece = tensor_rows(out, row, MIN(step, out.rows - row));
        if (loader->source->checkpoint || spec->is_vector)
            TRY(fill_from_host(loader, spec, first_row + row, piece, error));
        else
            draw(loader, spec, first_row + row, 0, piece);
        TRY(finish_piece(loader, error));
    }
    return true;
}

static bool load_matrix(const Loader *loader, const WeightSpec *spec, WeightSlot slot,
                        Error *error) {
    Device *device = loader->kernels->device;
    int cols = range_size(slot.cols);
    if (cols == 0)
        return true;
    int step = rows_in_piece(loader, cols);
    for (int row = slot.rows.begin; row < slot.rows.end; row += step) {
        Tensor piece =
            tensor_dense(loader->on_device, FORMAT_F32, MIN(step, slot.rows.end - row), cols);
        if (loader->source->checkpoint) {
            Tensor stored = piece;
            TRY(read_stored(loader, spec, row, slot.cols.begin, &stored, error));
            piece.format = stored.format;
            if (piece.data != stored.data)
                device->copy(device, piece, stored);
        } else {
            draw(loader, spec, row, slot.cols.begin, piece);
        }
        loader->kernels->pack(loader->kernels, slot.matrix, slot.first_row + row - slot.rows.begin,
                              piece);
        TRY(finish_piece(loader, error));
    }
    return true;
}

bool model_load(Model *model, const ModelSource *source, Error *error) {
    Arena scratch = {0};
    Loader loader;
    bool loaded = loader_open(&scratch, model, source, &loader, error);
    Pace pace = pace_start(loader.world->timeout_seconds);
    for (int index = 0, count = weight_count(&model->config); loaded && index < count; index++) {
        if (pace_is_due(&pace))
            notice(model->setup.notices, "loaded %d of %d tensors", index, count);
        WeightSpec spec = weight_spec(&model->config, index);
        WeightSlot slot = model_slot(model, &spec);
        loaded = spec.is_vector
                     ? loader_read(&loader, &spec, slot.rows.begin, slot_vector(slot), error)
                     : load_matrix(&loader, &spec, slot, error);
    }
    arena_release(&scratch);
    return loaded;
}
