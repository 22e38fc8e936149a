#include "tests/simulator/stream.hh"

#include "tests/simulator/memory.hh"

#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <utility>
#include <vector>

struct CUstream_st {
    std::vector<simulator::Work> queue;
    bool polled = false; // since the queue last ran
};

struct CUgraph_st {
    std::vector<simulator::Work> nodes;
    bool spoiled = false;
};

struct CUgraphExec_st {
    std::shared_ptr<CUgraph_st> graph; // a replay may outlive it
};

namespace simulator {

int graph_launches;

namespace {

constexpr int USUAL_SHARED_BYTES = 48 << 10, MOST_SHARED_BYTES = 227 << 10;

std::list<CUstream_st> streams; // oldest first
std::unique_ptr<CUgraph_st> capture;
std::map<const void *, size_t> shared_limits;

struct Copy {
    char *to;
    const char *from;
    size_t to_pitch, from_pitch, width, rows;

    void operator()() const {
        for (size_t row = 0; row < rows; row++)
            memcpy(to + row * to_pitch, from + row * from_pitch, width);
    }
};

// Older streams run too, as if they had raced ahead; newer ones lag.
cudaError_t finish_up_to(cudaStream_t last) {
    if (capture)
        return refuse_in_capture();
    for (CUstream_st &stream : streams) {
        if (!stream.queue.empty()) {
            stream.polled = false;
            open_device_memory(true);
            for (const Work &work : std::exchange(stream.queue, {}))
                work();
            open_device_memory(false);
        }
        if (&stream == last)
            break;
    }
    return cudaSuccess;
}

// Pageable memory is read or written before the call returns.
cudaError_t start_copy(cudaStream_t stream, Copy copy) {
    if (!copy.to || !copy.from || copy.width > std::min(copy.to_pitch, copy.from_pitch))
        return cudaErrorInvalidValue;
    if (!is_pageable(copy.to) && !is_pageable(copy.from))
        return enqueue(stream, copy);
    if (cudaError_t status = refuse_in_capture())
        return status;
    if (!is_on_device(copy.to)) {
        enqueue(stream, copy);
        return finish_up_to(stream);
    }
    std::vector<char> staged(copy.rows * copy.width);
    Copy{staged.data(), copy.from, copy.width, copy.from_pitch, copy.width, copy.rows}();
    return enqueue(stream, [copy, staged = std::move(staged)] {
        Copy{copy.to, staged.data(), copy.to_pitch, copy.width, copy.width, copy.rows}();
    });
}

} // namespace

cudaError_t enqueue(cudaStream_t stream, Work work) {
    if (!stream) // work must go to a device's stream
        return cudaErrorInvalidResourceHandle;
    (capture ? capture->nodes : stream->queue).push_back(std::move(work));
    return cudaSuccess;
}

cudaError_t launch(const cudaLaunchConfig_t &config, const void *function, Work kernel) {
    dim3 blocks = config.gridDim;
    size_t shared_limit = shared_limits.try_emplace(function, USUAL_SHARED_BYTES).first->second;
    if (blocks.x > INT_MAX || blocks.y > UINT16_MAX || blocks.z > UINT16_MAX ||
        config.dynamicSmemBytes > shared_limit)
        return cudaErrorInvalidValue;
    Launch grid = {blocks, config.blockDim.x, config.dynamicSmemBytes, config.numAttrs > 0,
                   std::move(kernel)};
    return enqueue(config.stream, [grid = std::move(grid)] { run_grid(grid); });
}

cudaError_t finish_streams() {
    return finish_up_to(nullptr);
}

cudaError_t refuse_in_capture() {
    if (!capture)
        return cudaSuccess;
    capture->spoiled = true;
    return cudaErrorStreamCaptureUnsupported;
}

} // namespace simulator

using namespace simulator;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    *stream = &streams.emplace_back();
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    return finish_up_to(stream);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    if (!capture && !stream->queue.empty() && !std::exchange(stream->polled, true))
        return cudaErrorNotReady;
    return finish_up_to(stream);
}

cudaError_t cudaFuncSetAttribute(const void *function, cudaFuncAttribute attribute, int value) {
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value > MOST_SHARED_BYTES)
        return cudaErrorInvalidValue;
    shared_limits[function] = value;
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
    return enqueue(stream, [=] { memset(to, value, bytes); });
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t width, size_t rows, cudaMemcpyKind, cudaStream_t stream) {
    return start_copy(stream, {static_cast<char *>(to), static_cast<const char *>(from), to_pitch,
                               from_pitch, width, rows});
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) {
    if (capture)
        return cudaErrorIllegalState;
    capture = std::make_unique<CUgraph_st>();
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t *graph) {
    std::unique_ptr<CUgraph_st> ended = std::move(capture);
    *graph = ended && !ended->spoiled ? ended.release() : nullptr;
    return *graph ? cudaSuccess : cudaErrorStreamCaptureInvalidated;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *ready, cudaGraph_t graph,
                                          unsigned long long) {
    *ready = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
    graph_launches++;
    return enqueue(stream, [graph = ready->graph] {
        for (const Work &node : graph->nodes)
            node();
    });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
    delete ready;
    return cudaSuccess;
}
