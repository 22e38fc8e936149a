// A tokenizer.json's normalizer and pre-tokenizer, each as a list of simple steps.
#pragma once

#include "tokenizer/json_parts.h"
#include "tokenizer/pattern.h"
#include "tokenizer/sink.h"

typedef enum { STEP_NFC, STEP_PREPEND, STEP_REPLACE, STEP_BYTE_LEVEL, STEP_SPLIT } StepKind;

// What a split does with the text that its pattern matches.
typedef enum {
    MATCHES_ISOLATED,
    MATCHES_REMOVED,
    MATCHES_JOIN_PREVIOUS,
    MATCHES_JOIN_NEXT,
    MATCHES_CONTIGUOUS,
} SplitBehavior;

typedef struct {
    StepKind kind;
    Text from, to; // STEP_PREPEND adds `to`: one character, unless it does so always
    Prepend prepend;
    const Pattern *pattern;
    SplitBehavior behavior;
    bool invert;
} Step;

enum { MOST_STEPS = 32 };

typedef struct {
    Step items[MOST_STEPS];
    int count;
} Steps;

// Reads both from the file's top level, which must outlive them. A normalizer never splits.
bool steps_read(Arena *arena, const Value *root, Steps *normalizer, Steps *pre_tokenizer,
                Error *error);

// A sink that passes text through the steps and gives each resulting piece to `next`.
bool steps_sink(Arena *arena, const Steps *steps, Sink next, Sink *sink, Error *error);

// Appends `text` with each `from`, which is not empty, changed to `to`.
void append_replaced(Text text, Text from, Text to, Buffer *out);
