// How fast a device can read its memory: the ceiling of a matrix-vector product.
#pragma once

#include "device/device.h"

// The best of several plain read loops, in bytes a second.
bool measure_bandwidth(Device *device, double *bytes_per_second, Error *error);

// Issues one read of `bytes`, a multiple of 1 MiB.
void read_on_gpu(Device *device, void *memory, size_t bytes);
