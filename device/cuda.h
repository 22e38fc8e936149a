// What code that issues work to a GPU shares with device/cuda.c.
#pragma once

#include "device/device.h"

#include <cuda_runtime_api.h>

// Whether `status` is success; otherwise the error names the GPU and what it was `doing`.
bool cuda_succeeded(const Device *device, cudaError_t status, const char *doing, Error *error);

// The same for issued work: the first failure is kept for device->poll.
void cuda_issued(Device *device, cudaError_t status, const char *doing);
