// From a test's runs to its outcome.
#pragma once

#include "integration/results.h"

// Sets the outcome, the message and the failed run.
bool verdict_reach(Arena *arena, TestResult *result, Error *error);

// For a test that did not get as far as that.
bool verdict_set(Arena *arena, TestResult *result, Outcome outcome, const char *message,
                 Error *error);
