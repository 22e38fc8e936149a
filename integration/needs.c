#include "integration/needs.h"

#include "base/numbers.h"
#include "device/device.h"
#include "kernels/kernels.h"

typedef struct {
    int ranks;
    bool gpu, ranks_of_gpus;
    const char *absent_isa;
} Needs;

static bool is(const char *value, const char *word) {
    return value && strcmp(value, word) == 0;
}

static void need_ranks(Needs *needs, int ranks) {
    needs->ranks = MAX(needs->ranks, ranks);
    needs->ranks_of_gpus |= ranks == RANKS_OF_GPUS;
}

static void need_flags(Needs *needs, const Step *step, Words variation, const char *suite_device) {
    const char *device = launch_flag(step, variation, "--device");
    needs->gpu |= is(device ? device : suite_device, "cuda") ||
                  is(launch_flag(step, variation, "--transport"), "nccl");
    for (Isa isa = ISA_SCALAR; isa_names[isa]; isa++)
        if (is(launch_flag(step, variation, "--isa"), isa_names[isa]) && !isa_available(isa))
            needs->absent_isa = isa_names[isa];
}

static Needs needs_of(const Test *test, const char *suite_device) {
    Needs needs = {.gpu = test->needs_gpu};
    for (const Step *step = test->steps; step < test->steps + test->step_count; step++) {
        for (int i = 0; i < test->rank_count; i++)
            need_ranks(&needs, step->ranks ? step->ranks : test->ranks[i]);
        need_flags(&needs, step, (Words){0}, suite_device);
        for (int i = 0; i < test->variation_count; i++)
            need_flags(&needs, step, test->variations[i], suite_device);
    }
    needs.gpu |= needs.ranks_of_gpus;
    return needs;
}

// A launcher may put the ranks on other hosts, so with one --device cuda is taken at its word.
static bool gpus_are_elsewhere(const Machine *machine) {
    return machine->launcher->launcher && is(machine->launcher->device, "cuda");
}

int machine_gpu_ranks(const Machine *machine) {
    if (machine->most_ranks > 0 && (gpus_are_elsewhere(machine) || machine->gpus == 0))
        return machine->most_ranks;
    return machine->most_ranks > 0 ? MIN(machine->most_ranks, machine->gpus) : machine->gpus;
}

static bool lacks_gpu(Arena *arena, Machine *machine, Needs needs, const char **reason,
                      Error *error) {
    if (is(machine->launcher->device, "cpu")) {
        *reason = "needs a GPU, and --device is cpu";
        return true;
    }
    if (gpus_are_elsewhere(machine) && (!needs.ranks_of_gpus || machine->most_ranks > 0))
        return true;
    // A driver that is there but fails is an error, never a skip.
    TRY(machine->counted || device_count_cuda(&machine->gpus, &machine->why_no_gpu, error));
    machine->counted = true;
    return machine->gpus > 0 ||
           (*reason = arena_printf(arena, error, "needs a GPU: %s", machine->why_no_gpu));
}

bool machine_lacks(Arena *arena, Machine *machine, const Test *test, const char **reason,
                   Error *error) {
    Needs needs = needs_of(test, machine->launcher->device);
    *reason = test->skip;
    if (*reason)
        return true;
    if (machine->most_ranks > 0 && needs.ranks > machine->most_ranks)
        return (*reason = arena_printf(arena, error, "needs %d ranks, and --ngpu is %d",
                                       needs.ranks, machine->most_ranks)) != NULL;
    if (needs.absent_isa)
        return (*reason = arena_printf(arena, error,
                                       "needs --isa %s, which this processor or build lacks",
                                       needs.absent_isa)) != NULL;
    return !needs.gpu || lacks_gpu(arena, machine, needs, reason, error);
}
