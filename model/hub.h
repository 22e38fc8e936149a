// The Hugging Face cache that transformers and the `hf` command fill.
#pragma once

#include "base/arena.h"

// The folder that a model's name stands for: itself if it is a path, or else the cached snapshot of
// that repository's main branch.
bool hub_resolve(Arena *arena, const char *name, const char **path, Error *error);
