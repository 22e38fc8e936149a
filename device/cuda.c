// A GPU as a device: all of a device's work goes to its one stream.
#include "device/cuda.h"

#include "base/numbers.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

bool cuda_succeeded(const Device *device, cudaError_t status, const char *doing, Error *error) {
    if (status == cudaSuccess)
        return true;
    cudaGetLastError(); // so that no library takes it for its own
    return BROKEN(error, "%s failed while %s: %s", device->name, doing, cudaGetErrorString(status));
}

void cuda_issued(Device *device, cudaError_t status, const char *doing) {
    if (device->failure.status == STATUS_OK)
        cuda_succeeded(device, status, doing, &device->failure);
}

static void free_device_memory(void *memory) {
    cudaFree(memory);
}

static void free_host_memory(void *memory) {
    cudaFreeHost(memory);
}

static void destroy_stream(void *stream) {
    cudaStreamDestroy(stream);
}

static size_t cuda_free_bytes(Device *device) {
    size_t available = 0, total = 0;
    cuda_issued(device, cudaMemGetInfo(&available, &total), "counting free memory");
    return available;
}

static void *cuda_alloc(Device *device, Arena *arena, size_t bytes, Error *error) {
    void *memory = NULL;
    cudaError_t status = cudaMalloc(&memory, MAX(bytes, 1));
    bool granted = cuda_succeeded(device, status, "allocating memory", error);
    if (status == cudaErrorMemoryAllocation)
        error_set(error, STATUS_BROKEN,
                  "out of memory: after %.2f GB, this rank needs at least %.2f GB more, and its "
                  "GPU (%s) has %.2f GB free",
                  device->allocated_bytes / 1e9, bytes / 1e9, device->name,
                  cuda_free_bytes(device) / 1e9);
    if (!granted || !arena_own(arena, free_device_memory, memory, error))
        return NULL;
    device->allocated_bytes += bytes;
    cuda_issued(device, cudaMemsetAsync(memory, 0, bytes, device->stream), "clearing memory");
    return memory;
}

static void *cuda_alloc_host(Device *device, Arena *arena, size_t bytes, Error *error) {
    void *memory = NULL;
    cudaError_t status = cudaMallocHost(&memory, MAX(bytes, 1));
    bool granted = cuda_succeeded(device, status, "allocating memory", error);
    if (status == cudaErrorMemoryAllocation)
        error_set(error, STATUS_BROKEN, "out of memory: the host cannot pin %.2f GB more for %s",
                  bytes / 1e9, device->name);
    if (!granted || !arena_own(arena, free_host_memory, memory, error))
        return NULL;
    return memset(memory, 0, bytes);
}

static void copy_span(Device *device, void *to, const void *from, size_t bytes) {
    cuda_issued(device, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, device->stream),
                "copying");
}

static void cuda_copy(Device *device, Tensor to, Tensor from) {
    size_t width = tensor_row_bytes(from), rows = (size_t)from.rows;
    size_t to_pitch = to.stride * format_size(to.format);
    size_t from_pitch = from.stride * format_size(from.format);
    if (rows == 0 || width == 0)
        return;
    if (rows == 1 || (to_pitch == width && from_pitch == width))
        copy_span(device, to.data, from.data, rows * width);
    else if (MIN(to_pitch, from_pitch) >= width && MAX(to_pitch, from_pitch) <= INT_MAX)
        cuda_issued(device,
                    cudaMemcpy2DAsync(to.data, to_pitch, from.data, from_pitch, width, rows,
                                      cudaMemcpyDefault, device->stream),
                    "copying");
    else // pitches that the driver refuses
        for (int row = 0; row < from.rows; row++)
            copy_span(device, tensor_at(to, row, 0), tensor_at(from, row, 0), width);
}

static bool cuda_poll(Device *device, bool *idle, Error *error) {
    cudaError_t status = cudaStreamQuery(device->stream);
    *idle = status != cudaErrorNotReady;
    if (*idle)
        cuda_issued(device, status, "running kernels");
    if (device->failure.status == STATUS_OK)
        return true;
    *error = device->failure;
    return false;
}

static void destroy_graph(void *graph) {
    cudaGraphExecDestroy(graph);
}

static bool capture(Device *device, DeviceWork work, cudaGraph_t *graph, Error *error) {
    const char *doing = "capturing a graph";
    TRY(cuda_succeeded(device,
                       cudaStreamBeginCapture(device->stream, cudaStreamCaptureModeThreadLocal),
                       doing, error));
    // Nothing runs during a capture, so what fails in it is no failure of the device.
    Error earlier = device->failure;
    device->failure = (Error){0};
    bool issued = work.issue(work.context, error);
    cuda_issued(device, cudaStreamEndCapture(device->stream, graph), doing);
    if (issued && device->failure.status != STATUS_OK) {
        *error = device->failure;
        issued = false;
    }
    device->failure = earlier;
    cudaGetLastError();
    return issued;
}

static void *cuda_record(Device *device, Arena *arena, DeviceWork work, Error *error) {
    cudaGraph_t graph = NULL;
    cudaGraphExec_t ready = NULL;
    bool recorded = capture(device, work, &graph, error) &&
                    cuda_succeeded(device, cudaGraphInstantiateWithFlags(&ready, graph, 0),
                                   "preparing a graph", error);
    if (graph)
        cudaGraphDestroy(graph);
    return recorded && arena_own(arena, destroy_graph, ready, error) ? ready : NULL;
}

static void cuda_replay(Device *device, void *graph) {
    cuda_issued(device, cudaGraphLaunch(graph, device->stream), "starting a graph");
}

static bool open_stream(Device *device, Arena *arena, Error *error) {
    cudaStream_t stream;
    TRY(cuda_succeeded(device, cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking),
                       "creating a stream", error));
    device->stream = stream;
    return arena_own(arena, destroy_stream, stream, error);
}

static bool cuda_open_twin(Device *device, Arena *arena, Device **twin, Error *error) {
    TRY(ALLOC(arena, *twin, 1, error));
    **twin = *device;
    return open_stream(*twin, arena, error);
}

// NULL if the status means something other than an absent GPU.
static const char *why_absent(cudaError_t status) {
    int driver_version = 0;
    if (status == cudaSuccess || status == cudaErrorNoDevice)
        return "the NVIDIA driver shows no GPU";
    if (status == cudaErrorStubLibrary)
        return "only the stub of the NVIDIA driver is installed";
    if (cudaDriverGetVersion(&driver_version) == cudaSuccess && driver_version == 0)
        return "no NVIDIA driver is installed";
    return NULL;
}

bool device_count_cuda(int *count, const char **why_none, Error *error) {
    cudaError_t status = cudaGetDeviceCount(count);
    *why_none = NULL;
    if (status == cudaSuccess && *count > 0)
        return true;
    *count = 0;
    *why_none = why_absent(status);
    return *why_none || BROKEN(error, "the NVIDIA driver failed: %s", cudaGetErrorString(status));
}

static void describe(Device *device, const struct cudaDeviceProp *properties) {
    snprintf(device->name, sizeof device->name, "%.127s", properties->name);
    snprintf(device->pci, sizeof device->pci, "%08X:%02X:%02X.0", (unsigned)properties->pciDomainID,
             (unsigned char)properties->pciBusID, (unsigned char)properties->pciDeviceID);
    size_t length = (size_t)snprintf(device->uuid, sizeof device->uuid, "GPU");
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        length +=
            (size_t)snprintf(device->uuid + length, sizeof device->uuid - length, "%s%02x",
                             starts_group ? "-" : "", (unsigned char)properties->uuid.bytes[i]);
    }
}

bool device_open_cuda(Arena *arena, int index, Device **out, Error *error) {
    int count;
    const char *why_none;
    TRY(device_count_cuda(&count, &why_none, error));
    if (count == 0)
        return BAD_INPUT(error, "there is no GPU to use: %s", why_none);
    if (index < 0 || index >= count)
        return BAD_INPUT(error, "there is no GPU %d: this host shows %d", index, count);
    Device *device;
    TRY(ALLOC(arena, device, 1, error));
    *device = (Device){.kind = DEVICE_CUDA,
                       .alloc = cuda_alloc,
                       .alloc_host = cuda_alloc_host,
                       .copy = cuda_copy,
                       .poll = cuda_poll,
                       .free_bytes = cuda_free_bytes,
                       .record = cuda_record,
                       .replay = cuda_replay,
                       .open_twin = cuda_open_twin};
    snprintf(device->name, sizeof device->name, "GPU %d", index);
    struct cudaDeviceProp properties;
    TRY(cuda_succeeded(device, cudaSetDevice(index), "starting", error) &&
        cuda_succeeded(device, cudaGetDeviceProperties(&properties, index), "starting", error));
    describe(device, &properties);
    *out = device;
    return open_stream(device, arena, error);
}
