// Memory and the order of work on a CPU or a GPU. Work on a device runs in the order it was
// issued, possibly after the call returns; a failure surfaces at the next device_poll.
#pragma once

#include "base/arena.h"
#include "base/tensor.h"
#include "device/threads.h"

typedef enum { DEVICE_CPU, DEVICE_CUDA } DeviceKind;

typedef struct Device Device;

// Issues work to a device, and neither allocates nor waits.
typedef struct {
    bool (*issue)(void *context, Error *error);
    void *context;
} DeviceWork;

struct Device {
    DeviceKind kind;
    Threads *threads;       // a CPU's; NULL on a GPU
    void *stream;           // a GPU's cudaStream_t
    char name[128];         // the model of processor
    char uuid[48];          // a GPU's, as nvidia-smi prints it; empty on a CPU
    char pci[24];           // the same for its PCI address
    size_t allocated_bytes; // by `alloc`, ever
    Error failure;          // the first failure of issued work

    // Zeroed memory aligned to 256 bytes, or NULL with the error set.
    void *(*alloc)(Device *device, Arena *arena, size_t bytes, Error *error);
    // The same for host memory that the device can copy to and from without waiting.
    void *(*alloc_host)(Device *device, Arena *arena, size_t bytes, Error *error);
    // Copies between tensors of one shape and format, each in this device's memory or the host's.
    void (*copy)(Device *device, Tensor to, Tensor from);
    // Says whether all issued work has ended, without waiting. False if any of it failed.
    bool (*poll)(Device *device, bool *idle, Error *error);
    size_t (*free_bytes)(Device *device);

    // A GPU's; NULL on a CPU. Makes a graph of the work without running it, or gives NULL with the
    // error set and the device as it was. A replay repeats its arguments, and reads memory afresh.
    void *(*record)(Device *device, Arena *arena, DeviceWork work, Error *error);
    void (*replay)(Device *device, void *graph);
    // A GPU's too. The same GPU and memory, for work that runs beside this device's.
    bool (*open_twin)(Device *device, Arena *arena, Device **twin, Error *error);
};

bool device_open_cpu(Arena *arena, int thread_count, Device **device, Error *error);

// Counts the GPUs. Having none, no driver or no CUDA in this build is a count of 0 with the reason
// in `why_none`; a driver that is there but fails is an error.
bool device_count_cuda(int *count, const char **why_none, Error *error);

// Opens a GPU and makes it the calling thread's current one.
bool device_open_cuda(Arena *arena, int index, Device **device, Error *error);

// Copies `bytes` (a multiple of 4) as device->copy does.
void device_copy_bytes(Device *device, void *to, const void *from, size_t bytes);

// A zeroed tensor whose rows are aligned to 16 bytes, in the device's memory.
bool device_tensor(Device *device, Arena *arena, Format format, int rows, int cols, Tensor *tensor,
                   Error *error);

// Waits for work that depends on no other rank, for at most `timeout_seconds`.
bool device_finish(Device *device, double timeout_seconds, Error *error);
