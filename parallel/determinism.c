#include "parallel/determinism.h"

#include "parallel/agreement.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

const char *const arithmetic_names[] = {"ieee", "sm90", NULL};

static bool check_flags(DeterminismFlags flags, Error *error) {
    if (flags.arithmetic != ARITHMETIC_UNSET && !flags.deterministic)
        return BAD_INPUT(error, "--arithmetic says what --deterministic follows; add that flag");
    return true;
}

static bool draw_shared_seed(Arena *arena, World *world, uint64_t *seed, Error *error) {
    bool drawn = world->rank != 0 || getrandom(seed, sizeof *seed, 0) == sizeof *seed ||
                 BROKEN(error, "cannot draw a seed: %s; pass --seed", strerror(errno));
    uint64_t *seeds;
    TRY(world_settle(world, drawn, error) && ALLOC(arena, seeds, world->size, error) &&
        world_gather(world, seed, sizeof *seed, seeds, error));
    *seed = seeds[0];
    return true;
}

bool set_determinism(World *world, DeterminismFlags flags, Determinism *determinism, Error *error) {
    char seed[24] = "none";
    if (flags.seed.given)
        snprintf(seed, sizeof seed, "%" PRIu64, flags.seed.value);
    *determinism = (Determinism){
        .seed = flags.seed.value,
        .seed_was_drawn = !flags.seed.given,
        .exact = flags.deterministic,
        .arithmetic = flags.arithmetic == ARITHMETIC_UNSET ? ARITHMETIC_IEEE : flags.arithmetic,
    };
    TRY(world_settle(world, check_flags(flags, error), error) &&
        agree_on(world, error, "--seed", "%s", seed) &&
        agree_on(world, error, "--deterministic", "%s",
                 flags.deterministic ? arithmetic_names[determinism->arithmetic] : "off"));
    Arena scratch = {0};
    bool seeded = flags.seed.given || draw_shared_seed(&scratch, world, &determinism->seed, error);
    arena_release(&scratch);
    return seeded;
}
