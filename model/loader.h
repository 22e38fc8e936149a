// Brings weights from their source to the device, a few megabytes at a time.
#pragma once

#include "model/model.h"
#include "model/source.h"

// Fills this rank's shard, and reads nothing else.
bool model_load(Model *model, const ModelSource *source, Error *error);
