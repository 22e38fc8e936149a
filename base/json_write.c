#include "base/json_write.h"

#include <math.h>
#include <stdio.h>

static void write_escaped(Buffer *out, const char *valid, size_t size) {
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)valid[i];
        if (byte == '"' || byte == '\\')
            buffer_printf(out, "\\%c", byte);
        else if (byte == '\n')
            buffer_printf(out, "\\n");
        else if (byte < 0x20 || byte == 0x7f)
            buffer_printf(out, "\\u%04x", byte);
        else
            buffer_append(out, &byte, 1);
    }
}

void json_write_string(Buffer *out, Text text) {
    buffer_append(out, "\"", 1);
    while (text.size > 0) {
        size_t taken = text_valid_utf8_size(text);
        write_escaped(out, text.data, taken);
        if (taken < text.size) {
            buffer_printf(out, "\\ufffd");
            taken++;
        }
        text = (Text){text.data + taken, text.size - taken};
    }
    buffer_append(out, "\"", 1);
}

static void write_real(Buffer *out, double number, int precision) {
    char digits[32];
    snprintf(digits, sizeof digits, "%.*g", precision, number);
    // Without a point, readers would take -0 for the integer 0.
    if (isfinite(number))
        buffer_printf(out, "%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
    else
        buffer_printf(out, "null");
}

void json_write_float(Buffer *out, float number) {
    write_real(out, number, 9);
}

void json_write_double(Buffer *out, double number) {
    write_real(out, number, 17);
}

void json_write_ints(Buffer *out, const int32_t *numbers, size_t count) {
    buffer_append(out, "[", 1);
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "%s%d", i ? ", " : "", numbers[i]);
    buffer_append(out, "]", 1);
}

void json_write_floats(Buffer *out, const float *numbers, size_t count) {
    buffer_append(out, "[", 1);
    for (size_t i = 0; i < count; i++) {
        if (i)
            buffer_append(out, ", ", 2);
        json_write_float(out, numbers[i]);
    }
    buffer_append(out, "]", 1);
}
