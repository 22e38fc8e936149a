// Pieces of JSON output.
#pragma once

#include "base/text.h"

#include <stdint.h>

// A quoted string. A byte that is not valid UTF-8 becomes U+FFFD.
void json_write_string(Buffer *out, Text text);

// Enough digits to read back the same bits; null if the number is not finite.
void json_write_float(Buffer *out, float number);
void json_write_double(Buffer *out, double number);

void json_write_ints(Buffer *out, const int32_t *numbers, size_t count);
void json_write_floats(Buffer *out, const float *numbers, size_t count);
