#include "base/numbers.h"
#include "bench/operators.h"

enum { COLD_BYTES = 256 << 20, TIMEOUT_SECONDS = 600 };

bool work_open_kernels(Work *work, Error *error) {
    work->limits.training = work->backward;
    return kernels_open(work->arena, work->device, work->isa, work->exact, work->limits, &work->k,
                        error);
}

static bool check_room(Work *work, size_t bytes, Error *error) {
    return bytes < work->device->free_bytes(work->device) || BROKEN(error, "out of memory");
}

bool work_bytes(Work *work, size_t bytes, void **memory, Error *error) {
    return check_room(work, bytes, error) &&
           (*memory = work->device->alloc(work->device, work->arena, bytes, error));
}

bool work_tensor(Work *work, Format format, int rows, int cols, Tensor *tensor, Error *error) {
    return check_room(work, format_size(format) * rows * cols, error) &&
           device_tensor(work->device, work->arena, format, rows, cols, tensor, error);
}

bool work_random(Work *work, Format format, int rows, int cols, Tensor *tensor, Error *error) {
    Tensor normal;
    TRY(work_tensor(work, FORMAT_F32, rows, cols, &normal, error));
    *tensor = normal;
    TRY(format == FORMAT_F32 || work_tensor(work, format, rows, cols, tensor, error));
    NormalFill fill = {{0, work->streams++}, .stride = cols, .deviation = 1, .coverage = 1};
    work->k.fill_normal(&work->k, normal, fill);
    if (format != FORMAT_F32)
        work->k.round(&work->k, *tensor, normal);
    return true;
}

bool work_output(Work *work, bool wanted, Format format, int rows, int cols, Tensor *tensor,
                 Error *error) {
    TRY(work_tensor(work, format, rows, cols, tensor, error));
    if (wanted)
        work->outputs[work->output_count++] = *tensor;
    return true;
}

bool work_upload(Work *work, const void *host, size_t bytes, void **memory, Error *error) {
    TRY(work_bytes(work, bytes, memory, error));
    device_copy_bytes(work->device, *memory, host, bytes);
    return device_finish(work->device, TIMEOUT_SECONDS, error);
}

bool copies_create(Work *work, size_t bytes, Copies *copies, Error *error) {
    size_t stride = ROUND_UP(bytes, 256), count = MIN(CEIL_DIV(COLD_BYTES, stride), MOST_COPIES);
    void *data;
    TRY(work_bytes(work, count * stride, &data, error));
    *copies = (Copies){data, stride, (int)count};
    return true;
}

void copies_spread(Work *work, const Copies *copies) {
    for (int i = 1; i < copies->count; i++)
        device_copy_bytes(work->device, copies->data + i * copies->stride, copies->data,
                          copies->stride);
}

void *copies_take(Copies *copies) {
    copies->next = (copies->next + 1) % copies->count;
    return copies->data + copies->next * copies->stride;
}
