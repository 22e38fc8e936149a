// What the runner does to its output folder.
#pragma once

#include "base/files.h"

// The absolute path of something that exists, without links.
bool path_resolve(Arena *arena, const char *path, const char **resolved, Error *error);

// Removes all that is in a folder, following no link.
bool folder_empty(const char *path, Error *error);

// The error for something that the runner would have to remove and did not make.
bool in_the_way(const char *path, Error *error);

// Leaves an empty folder that is marked as the runner's. What is there already is removed only if
// it bears that mark.
bool folder_renew(const char *path, Error *error);

// Keeps other runners out of a folder until the arena is released.
bool folder_lock(Arena *arena, const char *path, Error *error);

// The last few lines of a file; empty if there is no such file.
bool file_read_tail(Arena *arena, const char *path, Text *tail, Error *error);
