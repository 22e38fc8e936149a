// Gives each rank its device and its threads.
#pragma once

#include "parallel/world.h"

typedef enum { USE_AUTO, USE_CPU, USE_CUDA } DeviceChoice;

// Collective. `threads` of 0 means this rank's share of the cores it may use. Fills in every
// rank's RankInfo.
bool place_rank(Arena *arena, World *world, DeviceChoice choice, int threads, Notices notices,
                Device **device, Error *error);

bool world_has_only_gpus(const World *world);

// Whether two ranks draw on the same memory: one host's, or one GPU's.
bool ranks_share_memory(const World *world, int a, int b);

// Collective. Fails on all ranks if those that share a memory want more than it has free.
// Otherwise *spare_bytes is this rank's part of what would be left.
bool check_memory(World *world, Device *device, size_t wanted_bytes, const char *purpose,
                  size_t *spare_bytes, Error *error);
