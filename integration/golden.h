// A golden is a folder with a one-rank trace for each step of a test.
#pragma once

#include "integration/results.h"

// For a test's last step, the golden may also be the trace folder itself.
bool golden_source(Arena *arena, const char *golden, const Test *test, int step,
                   TraceSource *source, Error *error);

// Stores the traces of a run that passed, without what names the machine.
bool golden_write(Arena *arena, const Test *test, const Run *run, Error *error);
