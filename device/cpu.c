// The CPU as a device: work ends before its call returns.
#include "base/numbers.h"
#include "device/device.h"
#include "device/system.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define HUGE_PAGE ((size_t)2 << 20)
#define ALIGNMENT ((size_t)256)

typedef struct {
    void *start;
    size_t bytes;
} Mapping;

static void unmap(void *resource) {
    Mapping *mapping = resource;
    munmap(mapping->start, mapping->bytes);
}

static void *align_up(char *address, size_t alignment) {
    return address + (alignment - (size_t)address % alignment) % alignment;
}

// Streaming weights through 4 KiB pages wastes bandwidth on the TLB.
static void *alloc_huge(Arena *arena, size_t bytes, Error *error) {
    Mapping *mapping;
    if (!ALLOC(arena, mapping, 1, error))
        return NULL;
    mapping->bytes = bytes + HUGE_PAGE;
    // Whether it all fits is for check_memory to say, which knows the total.
    mapping->start = mmap(NULL, mapping->bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping->start == MAP_FAILED) {
        error_set(error, STATUS_BROKEN, "out of memory: %zu more bytes were needed", bytes);
        return NULL;
    }
    void *memory = align_up(mapping->start, HUGE_PAGE);
    madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return arena_own(arena, unmap, mapping, error) ? memory : NULL;
}

static void *cpu_alloc(Device *device, Arena *arena, size_t bytes, Error *error) {
    device->allocated_bytes += bytes;
    if (bytes >= 4 * HUGE_PAGE)
        return alloc_huge(arena, bytes, error);
    char *memory = arena_alloc(arena, bytes + ALIGNMENT, 1, error);
    return memory ? align_up(memory, ALIGNMENT) : NULL;
}

static void cpu_copy(Device *device, Tensor to, Tensor from) {
    (void)device;
    for (int row = 0; row < from.rows && from.cols > 0; row++)
        memcpy(tensor_at(to, row, 0), tensor_at(from, row, 0), tensor_row_bytes(from));
}

static bool cpu_poll(Device *device, bool *idle, Error *error) {
    (void)device, (void)error;
    *idle = true;
    return true;
}

static size_t cpu_free_bytes(Device *device) {
    (void)device;
    return system_available_bytes();
}

bool device_open_cpu(Arena *arena, int thread_count, Device **out, Error *error) {
    Device *device;
    TRY(ALLOC(arena, device, 1, error));
    *device = (Device){.kind = DEVICE_CPU,
                       .alloc = cpu_alloc,
                       .alloc_host = cpu_alloc,
                       .copy = cpu_copy,
                       .poll = cpu_poll,
                       .free_bytes = cpu_free_bytes};
    system_processor_name(device->name, sizeof device->name);
    *out = device;
    return threads_start(arena, thread_count, &device->threads, error);
}
