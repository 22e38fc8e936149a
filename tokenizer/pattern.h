// Regular expressions written for Oniguruma, which tokenizer.json assumes, and run by PCRE2.
#pragma once

#include "base/text.h"

typedef struct Pattern Pattern;

// Refuses, by name, syntax that the two engines do not read alike, and patterns that match "".
bool pattern_compile(Arena *arena, Text source, const Pattern **pattern, Error *error);

// A pattern that matches exactly this text.
bool pattern_literal(Arena *arena, Text text, const Pattern **pattern, Error *error);

// One thread's memory for searching with any pattern.
typedef struct Matcher Matcher;

Matcher *matcher_new(Arena *arena, Error *error);

typedef struct {
    size_t begin, end;
} Span;

// The first match at or after `from` in valid UTF-8, or an empty span at the end of the text.
bool pattern_find(const Pattern *pattern, Matcher *matcher, Text text, size_t from, Span *match,
                  Error *error);
