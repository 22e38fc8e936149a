#include "tests/simulator/memory.hh"

#include "base/numbers.h"
#include "tests/simulator/stream.hh"

#include <map>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

namespace simulator {
namespace {

// Allocations follow each other, and AddressSanitizer guards the gaps.
class Pool {
  public:
    static constexpr size_t CAPACITY = size_t{8} << 30, GAP = 4096;

    explicit Pool(int protection)
        : base(static_cast<char *>(mmap(nullptr, CAPACITY, protection,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
        require(base != MAP_FAILED, "there must be address space for the device's memory");
        ASAN_POISON_MEMORY_REGION(base, GAP);
    }

    bool has(const void *address) const {
        return address >= base && address < base + CAPACITY;
    }

    size_t free_bytes() const {
        return CAPACITY - used();
    }

    cudaError_t allocate(void **address, size_t bytes) {
        if (cudaError_t status = refuse_in_capture())
            return status;
        if (bytes > CAPACITY || with_gap(bytes) > free_bytes())
            return cudaErrorMemoryAllocation;
        char *first = base + used();
        ASAN_POISON_MEMORY_REGION(first, with_gap(bytes));
        ASAN_UNPOISON_MEMORY_REGION(first, bytes);
        sizes[first] = bytes;
        *address = first;
        return cudaSuccess;
    }

    cudaError_t release(void *address) {
        if (cudaError_t status = finish_streams())
            return status;
        auto entry = sizes.extract(static_cast<char *>(address));
        require(!entry.empty(), "only an allocation can be freed");
        ASAN_POISON_MEMORY_REGION(address, entry.mapped());
        return cudaSuccess;
    }

    void protect(int protection) const {
        require(mprotect(base, CAPACITY, protection) == 0, "mprotect must succeed");
    }

  private:
    char *base;
    std::map<char *, size_t> sizes;

    static size_t with_gap(size_t bytes) {
        return ROUND_UP(bytes, 256) + GAP;
    }

    size_t used() const {
        auto last = sizes.rbegin();
        return sizes.empty() ? GAP : last->first - base + with_gap(last->second);
    }
};

Pool device(PROT_NONE), pinned(PROT_READ | PROT_WRITE);

} // namespace

bool is_on_device(const void *address) {
    return device.has(address);
}

bool is_pageable(const void *address) {
    return !device.has(address) && !pinned.has(address);
}

void open_device_memory(bool open) {
    device.protect(open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

} // namespace simulator

using namespace simulator;

cudaError_t cudaMalloc(void **address, size_t bytes) {
    return device.allocate(address, bytes);
}

cudaError_t cudaMallocHost(void **address, size_t bytes) {
    return pinned.allocate(address, bytes);
}

cudaError_t cudaFree(void *address) {
    return device.release(address);
}

cudaError_t cudaFreeHost(void *address) {
    return pinned.release(address);
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    *free = device.free_bytes();
    *total = Pool::CAPACITY;
    return cudaSuccess;
}
