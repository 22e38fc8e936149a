#include "device/device.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/progress.h"

#include <sched.h>

void device_copy_bytes(Device *device, void *to, const void *from, size_t bytes) {
    int words = (int)(bytes / 4);
    device->copy(device, tensor_dense(to, FORMAT_F32, 1, words),
                 tensor_dense((void *)from, FORMAT_F32, 1, words));
}

bool device_tensor(Device *device, Arena *arena, Format format, int rows, int cols, Tensor *tensor,
                   Error *error) {
    size_t stride = ROUND_UP((size_t)cols, 8);
    void *data = device->alloc(device, arena, (size_t)rows * stride * format_size(format), error);
    *tensor = (Tensor){data, format, rows, cols, stride};
    return data != NULL;
}

bool device_finish(Device *device, double timeout_seconds, Error *error) {
    double deadline = clock_seconds() + timeout_seconds;
    for (;;) {
        bool idle;
        TRY(device->poll(device, &idle, error));
        if (idle)
            return true;
        if (clock_seconds() > deadline)
            return BROKEN(error, "%s finished no work in %g s", device->name, timeout_seconds);
        progress_note(); // if the device has stalled, this rank says so itself
        sched_yield();
    }
}

#if !LOCKSTEP_HAS_CUDA
bool device_count_cuda(int *count, const char **why_none, Error *error) {
    (void)error;
    *count = 0;
    *why_none = "this build has no CUDA support";
    return true;
}

bool device_open_cuda(Arena *arena, int index, Device **device, Error *error) {
    (void)arena, (void)index, (void)device;
    return BAD_INPUT(error, "this build has no CUDA support");
}
#endif
