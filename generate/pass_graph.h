// Issues a pass on a GPU as one CUDA graph, once passes of its shape have begun to repeat.
#pragma once

#include "device/device.h"

// All that a pass's launches depend on. Its rows and requests are read from memory.
typedef struct {
    int rows, longest;
} PassShape;

typedef struct {
    Device *device;
    Notices notices;
    PassShape shape; // of the last pass
    int repeats;     // of that shape; -1 once a capture has failed
    void *recorded;  // NULL until it has repeated often enough
    Arena arena;     // holds `recorded`
} PassGraph;

bool pass_graph_create(Arena *arena, Device *device, Notices notices, PassGraph **graph,
                       Error *error);

// Issues the work or its recording. The device must be idle.
bool pass_graph_issue(PassGraph *graph, PassShape shape, DeviceWork work, Error *error);
