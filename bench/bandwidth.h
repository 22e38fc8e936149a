// How fast a device can read its memory: the ceiling of a matrix-vector product.
#pragma once

#include "device/device.h"

// In bytes a second: on a CPU the best of several plain read loops, and on a GPU the bytes that a
// large copy reads and writes.
bool measure_bandwidth(Device *device, double *bytes_per_second, Error *error);
