// How the stages of encoding hand text on to each other.
#pragma once

#include "base/progress.h"
#include "base/text.h"

#include <stdint.h>

// Takes one non-empty run of text. `opening` says that it starts the whole input.
typedef struct {
    bool (*take)(void *context, Text text, bool opening, Error *error);
    void *context;
} Sink;

static inline bool sink_take(Sink sink, Text text, bool opening, Error *error) {
    progress_note();
    return text.size == 0 || sink.take(sink.context, text, opening, error);
}

// What all stages of one encoding share.
typedef struct {
    Buffer *ids; // of int32_t
    bool keeps_specials_as_text;
} Output;

static inline void ids_append(Buffer *ids, int32_t id) {
    buffer_append(ids, &id, sizeof id);
}
