#include "tokenizer/protobuf.h"

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

static uint64_t read_varint(Text message, size_t *offset) {
    uint64_t number = 0;
    for (int shift = 0; shift < 64 && *offset < message.size; shift += 7) {
        uint8_t byte = (uint8_t)message.data[(*offset)++];
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return number;
}

bool protobuf_take_field(Text *message, uint64_t *number, Text *bytes) {
    TRY(message->size > 0);
    size_t offset = 0;
    uint64_t tag = read_varint(*message, &offset), wire = tag & 7;
    uint64_t size = wire == WIRE_BYTES     ? read_varint(*message, &offset)
                    : wire == WIRE_FIXED64 ? 8
                    : wire == WIRE_FIXED32 ? 4
                                           : 0;
    size_t begin = offset;
    if (wire == WIRE_VARINT)
        read_varint(*message, &offset);
    TRY(size <= message->size - offset);
    *number = tag >> 3;
    *bytes = text_slice(*message, begin, offset + size);
    *message = text_slice(*message, offset + size, message->size);
    return true;
}

Text protobuf_bytes(Text message, uint64_t number, Text absent) {
    Text found = absent, bytes;
    for (uint64_t other; protobuf_take_field(&message, &other, &bytes);)
        if (other == number)
            found = bytes;
    return found;
}

uint64_t protobuf_integer(Text message, uint64_t number, uint64_t absent) {
    Text bytes = protobuf_bytes(message, number, (Text){0});
    return bytes.data ? read_varint(bytes, &(size_t){0}) : absent;
}
