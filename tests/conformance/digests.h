// The stored digest of each test's results, which ties one machine's kernels to another's.
#pragma once

#include "base/digest.h"

#define DIGESTS_PATH SOURCE_DIR "/tests/conformance/digests.txt"

// Cases that are too slow under an emulator have a digest of their own.
typedef struct {
    uint64_t small, large;
} Digests;

bool digests_read(const char *test, Digests *digests, Error *error);

// Replaces the file.
bool digests_write(const char *const *tests, const Digests *digests, size_t count, Error *error);
