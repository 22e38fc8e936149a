// Comparing what ranks hold. Every function here is collective, and its errors are shared.
#pragma once

#include "parallel/group.h"

// Fails with STATUS_MISMATCH, naming `what` and who holds which value, unless every rank formats
// the same text.
PRINTF_LIKE(4) bool agree_on(World *world, Error *error, const char *what, const char *format, ...);

// Whether every rank of the group holds the same bytes. Cheap enough for every step.
bool group_is_unanimous(Group *group, const void *bytes, size_t size, bool *unanimous,
                        Error *error);
