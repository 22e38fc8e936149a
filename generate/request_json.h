// The parts of a request as JSON gives them, in a requests file or in a result.
#pragma once

#include "base/value.h"
#include "generate/workload.h"

// The limits on sampling settings, for flags and requests alike.
#define HOTTEST_TEMPERATURE 1e30
enum { MOST_SAMPLES = 1 << 20, MOST_REQUESTS = 1 << 24 };

// `name` is what errors call the list. A NULL list is one of them.
bool token_ids_from_json(Arena *arena, const Value *list, const char *name, TokenIds *ids,
                         Error *error);

// Leaves alone the settings that `object` lacks.
bool sampling_from_json(Arena *arena, const Value *object, Sampling *sampling, Error *error);

// Reads a list of {"role": ..., "content": ...}.
bool messages_from_json(Arena *arena, const Value *list, Conversation *conversation, Error *error);

// Sets Request.id from the object's "id", if it has one.
bool request_id_from_json(Arena *arena, const Value *object, Text *json, Error *error);
