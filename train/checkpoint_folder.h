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

typedef struct {
    const char *folder;
    int previous_step; // that this job last saved or resumed; -1 for none
    int keep_latest;   // 0 keeps all; the seed checkpoint always stays
    Notices notices;
} Commit;

// Makes the finished draft step-N. Checkpoints past the previous step belong to a run that this one
// has left, and are renamed so that no restart takes them.
bool checkpoints_commit(Arena *arena, Commit commit, int step, Error *error);

// Creates a file, or opens one that another rank created, for writing until the arena is released.
bool checkpoint_file_open(Arena *arena, const char *folder, const char *name, bool creates,
                          File **file, Error *error);
