// Downloads what the hub cache lacks of a model or a tokenizer.
#pragma once

#include "parallel/world.h"

typedef enum { HUB_TOKENIZER, HUB_MODEL } HubParts; // a model's include its tokenizer

// Collective. Afterwards hub_resolve finds `name`, which may also be NULL or no hub name. Of the
// ranks that share a host and a cache, one does the work.
bool hub_fetch(World *world, const char *name, HubParts parts, Notices notices, Error *error);
