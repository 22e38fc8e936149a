// Just enough of protocol buffers to read a SentencePiece model.
#pragma once

#include "base/text.h"

#include <stdint.h>

// Removes the first field from `message`. False at its end, or where it is damaged.
bool protobuf_take_field(Text *message, uint64_t *number, Text *bytes);

// The last field with this number, as bytes or as an integer, or `absent`.
Text protobuf_bytes(Text message, uint64_t number, Text absent);
uint64_t protobuf_integer(Text message, uint64_t number, uint64_t absent);
