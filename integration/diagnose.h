// Reruns a test that found a difference: once traced at op level, for the first wrong operation,
// and once more for that operation's values.
#pragma once

#include "integration/chain.h"

bool diagnose(const Workbench *bench, TestResult *result, Error *error);
