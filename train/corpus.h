// The built-in corpus: little stories drawn from the grammar in assets/stories.txt.
#pragma once

#include "base/text.h"

#include <stdint.h>

// Appends story number `index`: one line of ASCII, without a line break. It depends on nothing
// but the index.
void corpus_document(uint64_t index, Buffer *out);

// The text of assets/stories.txt, which explains its own notation.
Text corpus_grammar(void);
