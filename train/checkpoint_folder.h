// The folder of a job's checkpoints. step-N appears whole or not at all: it is written under
// another name and renamed, and it is renamed again before it is deleted. Only rank 0 changes it.
#pragma once

#include "base/files.h"

// Within a checkpoint; out of sight of programs that load every safetensors file of a model.
#define RESUME_FOLDER "resume"

// The steps that have a folder, in rising order; none if `folder` does not exist.
bool checkpoints_list(Arena *arena, const char *folder, int **steps, int *count, Error *error);

// Each is NULL, with the error set, if memory runs out.
char *checkpoint_path(Arena *arena, const char *folder, int step, Error *error);
char *checkpoint_draft_path(Arena *arena, const char *folder, Error *error);

// Creates the folder and keeps other jobs from saving there until the arena is released.
bool checkpoints_lock(Arena *arena, const char *folder, Error *error);

// Removes what a killed job or a failed save left.
bool checkpoints_tidy(Arena *arena, const char *folder, Error *error);

// Makes the finished draft step-N, in place of any old one. Then keeps only the latest `keep` of
// those up to N (0 keeps all), and always the seed checkpoint.
bool checkpoints_commit(Arena *arena, const char *folder, int step, int keep, Error *error);

// Creates a file, or opens one that another rank created, for writing until the arena is released.
bool checkpoint_file_open(Arena *arena, const char *folder, const char *name, bool creates,
                          File **file, Error *error);
