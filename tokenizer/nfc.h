// Unicode normalization form C.
#pragma once

#include "base/text.h"

// Appends the normal form of valid UTF-8. Running out of memory is left in `out`.
void nfc_append(Text text, Buffer *out);
