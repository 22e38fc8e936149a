#include "base/digest.h"

#include <xxhash.h>

// The plain functions use only SSE2. These choose wider vectors, and a library may lack them.
#if LOCKSTEP_XXHASH_DISPATCH
#include <xxh_x86dispatch.h>
#endif

uint64_t digest_bytes(const void *bytes, size_t size, uint64_t seed) {
    return XXH3_64bits_withSeed(bytes, size, seed);
}

uint64_t digest_row(Tensor tensor, int row) {
    void *data = tensor_at(tensor, row, 0);
    if (tensor.format == FORMAT_F32) {
        float *values = data;
        for (int i = 0; i < tensor.cols; i++)
            values[i] = values[i] == values[i] ? values[i] : __builtin_nanf("");
    } else if (format_size(tensor.format) == 2) {
        uint16_t *values = data;
        for (int i = 0; i < tensor.cols; i++)
            values[i] = (values[i] & 0x7fff) <= 0x7f80 ? values[i] : 0x7fc0;
    }
    return digest_bytes(data, tensor_row_bytes(tensor), 0);
}

static void release_stream(void *state) {
    XXH3_freeState(state);
}

DigestStream *digest_stream_new(Arena *arena, Error *error) {
    XXH3_state_t *state = XXH3_createState();
    if (!state) {
        error_set(error, STATUS_BROKEN, "out of memory for a digest");
        return NULL;
    }
    XXH3_64bits_reset(state);
    return arena_own(arena, release_stream, state, error) ? (DigestStream *)state : NULL;
}

void digest_stream_add(DigestStream *stream, const void *bytes, size_t size) {
    XXH3_64bits_update((XXH3_state_t *)stream, bytes, size);
}

uint64_t digest_stream_take(DigestStream *stream) {
    uint64_t digest = XXH3_64bits_digest((XXH3_state_t *)stream);
    XXH3_64bits_reset((XXH3_state_t *)stream);
    return digest;
}
