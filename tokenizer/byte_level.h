// The two ways in which a vocabulary of text spells raw bytes.
#pragma once

#include "base/text.h"

// Every character of the byte-level alphabet is below this code point.
enum { BYTE_LEVEL_LIMIT = 256 + 68 };

// Writes each byte as its character of GPT-2's byte-level alphabet.
void byte_level_encode(Text bytes, Buffer *out);

// The inverse. A token with a character outside the alphabet stands for its own text.
void byte_level_decode(Text token, Buffer *out);

// The byte that a token such as <0x0A> names, or -1.
int byte_token_value(Text token);
