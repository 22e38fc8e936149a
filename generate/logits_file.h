// --save-logits: a safetensors file with the f32 tensor logits.I for response I. Rows go to disk as
// they come, and the file appears only when it is whole.
#pragma once

#include "generate/workload.h"

typedef struct LogitsFile LogitsFile;

bool logits_file_open(Arena *arena, const char *path, const Workload *workload,
                      const ModelConfig *config, LogitsFile **file, Error *error);
bool logits_file_append(LogitsFile *file, int request, const float *logits, Error *error);
bool logits_file_commit(LogitsFile *file, Error *error);
