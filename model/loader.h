// Brings weights from their source to the device, a few megabytes at a time.
#pragma once

#include "model/model.h"
#include "model/source.h"

typedef struct {
    const ModelSource *source;
    const Kernels *kernels;
    World *world;
    size_t capacity; // elements in a piece
    float *on_host, *on_device;
} Loader;

bool loader_open(Arena *arena, const Model *model, const ModelSource *source, Loader *loader,
                 Error *error);

// Fills the f32 tensor `out` with whole rows of a weight, unrounded.
bool loader_read(const Loader *loader, const WeightSpec *spec, int first_row, Tensor out,
                 Error *error);

// Fills this rank's shard, and reads nothing else.
bool model_load(Model *model, const ModelSource *source, Error *error);
