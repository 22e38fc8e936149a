// A comparison in words and as JSON.
#pragma once

#include "integration/compare.h"

// One line without its line feed, such as "rank 3 differs at step 5, seq 0: logits".
void comparison_write_headline(Buffer *out, const Comparison *comparison);

// Indented lines: who holds which value, both texts, and the flaws.
void comparison_write_details(Buffer *out, const Comparison *comparison);

// The members of a JSON object, without its braces.
void comparison_write_json(Buffer *out, const Comparison *comparison);
