// The text of a response as it grows, and the stop strings that end it.
#pragma once

#include "tokenizer/tokenizer.h"

typedef struct {
    const Text *strings;
    size_t count;
} Stops;

// Each must be valid UTF-8, and not empty.
bool stops_check(Stops stops, Error *error);

typedef struct {
    Buffer *decoded;
    size_t settled; // the bytes of it that can be no part of a stop string
    Detokenizer detokenizer;
    Stops stops;
} Transcript;

// For a transcript whose buffer is set. The text continues `before`, so that the join loses and
// gains no space.
void transcript_start(Transcript *transcript, const Tokenizer *tokenizer, TokenIds before,
                      Stops stops);

// Each says whether the text has met a stop string, and so is complete. A special token gives no
// text, but meets the stop string that spells it.
bool transcript_push(Transcript *transcript, int32_t token);
bool transcript_finish(Transcript *transcript);

// What has settled. It only ever grows.
static inline Text transcript_text(const Transcript *transcript) {
    return (Text){buffer_text(transcript->decoded).data, transcript->settled};
}
