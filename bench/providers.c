#include "bench/contest.h"

#include <stdio.h>

typedef struct {
    Provider list[MOST_PROVIDERS];
    int count;
} Providers;

static void offer(Providers *all, const char *name, Provider provider) {
    snprintf(provider.name, sizeof provider.name, "%s%s", name,
             provider.sm90     ? "_sm90"
             : provider.float8 ? "_fp8"
                               : "");
    all->list[all->count++] = provider;
}

static void offer_back_ends(Providers *all, bool gpu, Provider kind) {
    kind.exact = true;
    if (gpu)
        offer(all, "cuda", kind);
    for (kind.isa = ISA_SCALAR; isa_names[kind.isa] && !gpu; kind.isa++)
        if (isa_available(kind.isa))
            offer(all, isa_names[kind.isa], kind);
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
    bool matmul = contest->op == &matmul_operator, bf16 = contest->format == FORMAT_BF16;
    if (gpu && matmul) // nothing else differs in fast mode
        offer(&all, "cublas", (Provider){0});
    offer_back_ends(&all, gpu, (Provider){0});
    if (bf16 && contest->op->has_products)
        offer_back_ends(&all, gpu, (Provider){.sm90 = true});
    if (bf16 && matmul)
        offer_back_ends(&all, gpu, (Provider){.float8 = true});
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
