// Holds a stored result to what the engine computes from its requests. The first difference is a
// STATUS_MISMATCH with both values.
#pragma once

#include "integration/stored_result.h"

// Before the run: the model here is the result's, and the requests are those that it was made from.
bool replay_check_settings(const StoredResult *stored, const Engine *engine, Error *error);

// Has each request expect its stored output, so that the run is all prefill.
bool replay_expect_outputs(const StoredResult *stored, const Engine *engine, Error *error);

// After the run: in order of response, then of step, and so the same on any layout.
bool replay_check_responses(const StoredResult *stored, const Engine *engine, Error *error);
