#include "bench/contest.h"

#include <stdio.h>

typedef struct {
    Provider list[MOST_PROVIDERS];
    int count;
} Providers;

static void offer(Providers *all, const char *name, Provider provider) {
    snprintf(provider.name, sizeof provider.name, "%s%s", name, provider.sm90 ? "_sm90" : "");
    all->list[all->count++] = provider;
}

// The usual baseline comes first.
static Providers all_providers(const Contest *contest) {
    Providers all = {0};
    bool gpu = contest->device->kind == DEVICE_CUDA;
    if (contest->op->collective) {
        const TransportChoice transports[] = {TRANSPORT_MPI, TRANSPORT_SHM, TRANSPORT_NCCL};
        for (int i = 0; i < 2 + gpu; i++)
            offer(&all, transport_names[transports[i]],
                  (Provider){.exact = true, .transport = transports[i]});
        return all;
    }
    // Only matmul differs in a GPU's fast mode.
    if (gpu && strcmp(contest->op->name, "matmul") == 0)
        offer(&all, "cublas", (Provider){0});
    bool has_sm90 = contest->op->has_products && contest->format == FORMAT_BF16;
    for (int sm90 = 0; sm90 <= has_sm90; sm90++) {
        if (gpu)
            offer(&all, "cuda", (Provider){.exact = true, .sm90 = sm90});
        for (Isa isa = ISA_SCALAR; isa_names[isa] && !gpu; isa++)
            if (isa_available(isa))
                offer(&all, isa_names[isa], (Provider){.isa = isa, .exact = true, .sm90 = sm90});
    }
    return all;
}

static bool find_provider(const Providers *all, const char *flag, Text name, int *index,
                          Error *error) {
    char known[MOST_PROVIDERS * (sizeof all->list->name + 2)] = "";
    for (*index = 0; *index < all->count; ++*index) {
        if (text_is(name, all->list[*index].name))
            return true;
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "",
                 all->list[*index].name);
    }
    return BAD_INPUT(error, "%s names '%.*s', but the providers here are %s", flag, (int)name.size,
                     name.data, known);
}

static bool mark(const Providers *all, const char *flag, const char *names, bool value,
                 bool *chosen, Error *error) {
    int index;
    for (Text name; take_item(&names, &name); chosen[index] = value)
        TRY(find_provider(all, flag, name, &index, error));
    return true;
}

bool contest_choose_providers(Contest *contest, const char *only, const char *skip,
                              const char *baseline, Error *error) {
    Providers all = all_providers(contest);
    bool chosen[MOST_PROVIDERS] = {0};
    int first = -1;
    for (int i = 0; i < all.count; i++)
        chosen[i] = !only;
    TRY(mark(&all, "--only", only, true, chosen, error) &&
        mark(&all, "--skip", skip, false, chosen, error) &&
        (!baseline || find_provider(&all, "--baseline", text_of(baseline), &first, error)));
    contest->provider_count = 0;
    if (baseline)
        contest->providers[contest->provider_count++] = all.list[first];
    for (int i = 0; i < all.count; i++)
        if (chosen[i] && i != first)
            contest->providers[contest->provider_count++] = all.list[i];
    return contest->provider_count > 0 || BAD_INPUT(error, "--skip leaves no provider");
}
