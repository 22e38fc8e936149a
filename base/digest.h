// 64-bit digests (XXH3). They detect accidents, not tampering.
#pragma once

#include "base/arena.h"
#include "base/tensor.h"

#include <inttypes.h>

#define DIGEST_FORMAT "%016" PRIx64

// With seed 0 this is plain XXH3-64. Passing one digest as the next seed chains them.
uint64_t digest_bytes(const void *bytes, size_t size, uint64_t seed);

// The digest of one row of a host tensor. Every NaN in it first becomes the canonical one.
uint64_t digest_row(Tensor tensor, int row);

// XXH3-64 of bytes that arrive in pieces.
typedef struct DigestStream DigestStream;

DigestStream *digest_stream_new(Arena *arena, Error *error);
void digest_stream_add(DigestStream *stream, const void *bytes, size_t size);

// The digest so far. The stream starts again empty.
uint64_t digest_stream_take(DigestStream *stream);
