// What the readers of a tokenizer.json's parts share.
#pragma once

#include "base/value.h"

// Ids are below this, which bounds the tables that a damaged file can ask for.
enum { TOKEN_ID_LIMIT = 1 << 22 };

#define UNSUPPORTED_TYPE(error) BAD_INPUT(error, "this type is not supported")

// A string member that must be present.
bool part_text(const Value *part, const char *key, Text *text, Error *error);

// A Replace part's non-empty string and its replacement.
bool part_replacement(const Value *part, Text *from, Text *to, Error *error);

// When text gains a leading space.
typedef enum { PREPEND_NEVER, PREPEND_ALWAYS, PREPEND_IF_ABSENT, PREPEND_IF_OPENING } Prepend;

bool part_metaspace(const Value *part, Text *mark, Prepend *prepend, Error *error);

typedef bool PartReader(void *context, const Value *part, Text type, Error *error);

// Calls `read` on root[key], if present, or on each part of it if it is a Sequence, whose members
// are under `list_key`. Errors name the key and the part's type.
bool parts_read(const Value *root, const char *key, const char *list_key, PartReader *read,
                void *context, Error *error);
