// Device memory, which faults unless the stream is running, and pinned host memory.
#pragma once

namespace simulator {

bool is_on_device(const void *address);
bool is_pageable(const void *address);
void open_device_memory(bool open);

} // namespace simulator
