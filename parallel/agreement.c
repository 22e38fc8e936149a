#include "parallel/agreement.h"

#include "base/digest.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

// Ranks of different versions compare their versions in this form, so it must never change.
typedef struct {
    char text[128];
} Claim;

// Marks the ranks that hold the commonest of the claims not yet `listed`; -1 if none is left.
static int next_camp(const World *world, const Claim *claims, bool *listed, bool *camp) {
    int leader = -1, most = 0;
    for (int rank = 0; rank < world->size; rank++) {
        int count = 0;
        for (int other = rank; other < world->size && !listed[rank]; other++)
            count += strcmp(claims[rank].text, claims[other].text) == 0;
        if (count > most) {
            most = count;
            leader = rank;
        }
    }
    for (int rank = 0; rank < world->size && leader >= 0; rank++) {
        camp[rank] = strcmp(claims[rank].text, claims[leader].text) == 0;
        listed[rank] |= camp[rank];
    }
    return leader;
}

static bool compare_claims(Arena *arena, World *world, const char *what, const Claim *mine,
                           Error *error) {
    Claim *claims;
    TRY(ALLOC(arena, claims, world->size, error) &&
        world_gather(world, mine, sizeof *mine, claims, error));
    bool unanimous = true;
    for (int rank = 0; rank < world->size; rank++)
        unanimous &= strcmp(claims[rank].text, mine->text) == 0;
    if (unanimous)
        return true;
    bool *listed, *camp;
    Buffer *camps = buffer_new(arena, error);
    TRY(camps && ALLOC(arena, listed, world->size, error) &&
        ALLOC(arena, camp, world->size, error));
    for (int leader; (leader = next_camp(world, claims, listed, camp)) >= 0;) {
        buffer_printf(camps, "\n  %s on ", claims[leader].text);
        world_describe(world, camp, camps);
    }
    error_set(error, STATUS_MISMATCH, "ranks disagree on %s:%s", what, buffer_text(camps).data);
    error->shared = true;
    return false;
}

// A text that is too long ends in a digest of all of it, so that no difference is cut off.
static Claim claim_of(Text text) {
    enum { SHOWN = 96 };
    Claim claim = {0};
    bool fits = text.size < sizeof claim.text;
    size_t shown = fits ? text.size : text_valid_utf8_size((Text){text.data, SHOWN});
    memcpy(claim.text, text.data, shown);
    if (!fits)
        snprintf(claim.text + shown, sizeof claim.text - shown, "... (digest " DIGEST_FORMAT ")",
                 digest_bytes(text.data, text.size, 0));
    return claim;
}

bool agree_on(World *world, Error *error, const char *what, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (size < 0)
        return BROKEN(error, "out of memory while comparing %s", what);
    Claim mine = claim_of((Text){text, (size_t)size});
    free(text);
    Arena scratch = {0};
    bool agreed = compare_claims(&scratch, world, what, &mine, error);
    arena_release(&scratch);
    return agreed;
}

bool group_is_unanimous(Group *group, const void *bytes, size_t size, bool *unanimous,
                        Error *error) {
    uint64_t mine = digest_bytes(bytes, size, 0);
    const uint64_t *all;
    TRY(group_gather_words(group, mine, &all, error));
    *unanimous = true;
    for (int rank = 0; rank < group->size; rank++)
        *unanimous &= all[rank] == mine;
    return true;
}
