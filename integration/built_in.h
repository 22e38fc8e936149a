// The files of integration/suites, which are compiled into the program.
#pragma once

#include "base/text.h"

#define DEFAULT_SUITE "builtin"

typedef struct {
    const char *path; // within that folder
    Text (*contents)(void);
} BuiltInFile;

// Ends with a NULL path.
extern const BuiltInFile built_in_files[];

// The text of a suite; its data is NULL if there is none of that name.
Text built_in_suite(const char *name);

// Writes all the files into `folder`, where steps and goldens can refer to them.
bool built_in_unpack(Arena *arena, const char *folder, Error *error);
