// Prompts, generated text and logs may hold anything. These keep them text wherever they are shown.
#pragma once

#include "base/text.h"

// One line for a terminal: control characters, direction overrides and bytes that are not UTF-8
// become backslash escapes.
void escape_line(Buffer *out, Text text);

// For XML and HTML, in content or a quoted attribute. Line feeds stay; the rest is as above.
void escape_markup(Buffer *out, Text text);

// One word for sh, quoted only if it has to be.
void escape_shell(Buffer *out, const char *word);
