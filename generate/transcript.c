#include "generate/transcript.h"

#include "base/numbers.h"

bool stops_check(Stops stops, Error *error) {
    for (size_t i = 0; i < stops.count; i++) {
        if (stops.strings[i].size == 0)
            return BAD_INPUT(error, "a stop string is empty");
        if (text_valid_utf8_size(stops.strings[i]) < stops.strings[i].size)
            return BAD_INPUT(error, "a stop string is not valid UTF-8");
    }
    return true;
}

void transcript_start(Transcript *transcript, const Tokenizer *tokenizer, TokenIds before,
                      Stops stops) {
    *transcript = (Transcript){transcript->decoded, 0, detokenizer_start(tokenizer), stops};
    for (size_t i = 0; i < before.count; i++) {
        detokenizer_push(&transcript->detokenizer, before.ids[i], transcript->decoded);
        buffer_clear(transcript->decoded);
    }
}

// Whether a stop string is at `offset`; or unless it must be `whole`, may yet turn out to be.
static bool stop_is_at(const Transcript *transcript, size_t offset, bool whole) {
    Text text = buffer_text(transcript->decoded);
    for (size_t i = 0; i < transcript->stops.count; i++) {
        Text stop = transcript->stops.strings[i];
        size_t size = MIN(stop.size, text.size - offset);
        if ((size == stop.size || !whole) && memcmp(text.data + offset, stop.data, size) == 0)
            return true;
    }
    return false;
}

// Settles the text up to the first stop string if there is one, and all of it otherwise.
static bool settle_up_to_stop(Transcript *transcript) {
    for (; transcript->settled < transcript->decoded->size; transcript->settled++)
        if (stop_is_at(transcript, transcript->settled, true))
            return true;
    return false;
}

bool transcript_push(Transcript *transcript, int32_t token) {
    size_t unsettled = transcript->settled;
    for (size_t i = 0; i < transcript->stops.count; i++)
        if (token ==
            tokenizer_special_id(transcript->detokenizer.tokenizer, transcript->stops.strings[i])) {
            transcript_finish(transcript);
            return true;
        }
    detokenizer_push(&transcript->detokenizer, token, transcript->decoded);
    if (settle_up_to_stop(transcript))
        return true;
    while (unsettled < transcript->decoded->size && !stop_is_at(transcript, unsettled, false))
        unsettled++;
    transcript->settled = unsettled;
    return false;
}

bool transcript_finish(Transcript *transcript) {
    detokenizer_finish(&transcript->detokenizer, transcript->decoded);
    return settle_up_to_stop(transcript);
}
