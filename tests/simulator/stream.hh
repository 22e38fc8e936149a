// The card's streams. Work runs as late as CUDA allows, so that a host which reads a result too
// early, or reuses a buffer too early, goes wrong every time.
#pragma once

#include "tests/simulator/block.hh"

#include <cuda_runtime.h>

namespace simulator {

using Work = std::function<void()>;

extern int graph_launches;

cudaError_t enqueue(cudaStream_t stream, Work work);
cudaError_t launch(const cudaLaunchConfig_t &config, const void *function, Work kernel);
cudaError_t finish_streams();

// For a call that a graph cannot hold. It spoils the capture.
cudaError_t refuse_in_capture();

} // namespace simulator
