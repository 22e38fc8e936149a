#include "parallel/placement.h"

#include "base/numbers.h"
#include "device/system.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

typedef struct {
    cpu_set_t own, launcher;
} Affinity;

static bool same_host(const World *world, int a, int b) {
    return world->ranks[a].host_index == world->ranks[b].host_index;
}

static double count_cores(const cpu_set_t *cpus) {
    double cores = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, cpus))
            cores += 1.0 / system_threads_on_core(cpu);
    return cores;
}

// Each processor is divided among the ranks that may run on it.
static double processor_share(const World *world, const Affinity *all) {
    double share = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &all[world->rank].own))
            continue;
        int users = 0;
        for (int rank = 0; rank < world->size; rank++)
            users += same_host(world, rank, world->rank) && CPU_ISSET(cpu, &all[rank].own);
        share += 1.0 / users;
    }
    return share;
}

static void report_starvation(const World *world, const Affinity *all, int threads,
                              Notices notices) {
    const Affinity *mine = &all[world->rank];
    cpu_set_t used = mine->own;
    for (int rank = 0; rank < world->size; rank++)
        if (same_host(world, rank, world->rank))
            CPU_OR(&used, &used, &all[rank].own);
    if (!world->network || CPU_COUNT(&mine->own) >= CPU_COUNT(&mine->launcher))
        return;
    if (threads > CPU_COUNT(&mine->own))
        notice(notices,
               "the launcher bound this rank's %d threads to %d of %d processors; add --bind-to "
               "none to mpirun",
               threads, CPU_COUNT(&mine->own), CPU_COUNT(&mine->launcher));
    else if (CPU_COUNT(&used) < CPU_COUNT(&mine->launcher))
        notice(notices,
               "the launcher bound the ranks to %d of this host's %d processors; add --bind-to "
               "none to mpirun to use them all",
               CPU_COUNT(&used), CPU_COUNT(&mine->launcher));
}

static int default_threads(const World *world, const Affinity *all) {
    const cpu_set_t *own = &all[world->rank].own;
    // A second thread on a core adds nothing to kernels that fill its vector units.
    double cores = processor_share(world, all) * count_cores(own) / MAX(CPU_COUNT(own), 1);
    cores = fmin(cores, system_processor_quota() / world->local_size);
    return MAX((int)(cores + 1e-6), 1);
}

static bool open_device(Arena *arena, const World *world, DeviceChoice choice, int threads,
                        Device **device, Error *error) {
    int gpus = 0;
    const char *why_none = "";
    TRY(choice == USE_CPU || device_count_cuda(&gpus, &why_none, error));
    if (gpus > 0)
        return device_open_cuda(arena, world->local_rank % gpus, device, error);
    if (choice == USE_CUDA)
        return BAD_INPUT(error, "--device cuda found no GPU: %s", why_none);
    return device_open_cpu(arena, threads, device, error);
}

bool place_rank(Arena *arena, World *world, DeviceChoice choice, int threads, Notices notices,
                Device **device, Error *error) {
    Affinity mine = {0}, *all;
    sched_getaffinity(0, sizeof mine.own, &mine.own);
    sched_getaffinity(getppid(), sizeof mine.launcher, &mine.launcher);
    TRY(ALLOC(arena, all, world->size, error) &&
        world_gather(world, &mine, sizeof mine, all, error));
    world->crowded = processor_share(world, all) < 0.999;
    if (threads == 0)
        threads = default_threads(world, all);
    TRY(world_settle(world, open_device(arena, world, choice, threads, device, error), error));

    RankInfo *info = &world->ranks[world->rank];
    info->device_kind = (*device)->kind;
    info->threads = threads;
    snprintf(info->device, sizeof info->device, "%s", (*device)->name);
    snprintf(info->gpu_uuid, sizeof info->gpu_uuid, "%s", (*device)->uuid);
    snprintf(info->gpu_pci, sizeof info->gpu_pci, "%s", (*device)->pci);
    if (info->device_kind == DEVICE_CPU)
        report_starvation(world, all, threads, notices);
    return world_gather(world, info, sizeof *info, world->ranks, error);
}

bool world_has_only_gpus(const World *world) {
    for (int rank = 0; rank < world->size; rank++)
        if (world->ranks[rank].device_kind != DEVICE_CUDA)
            return false;
    return true;
}

bool ranks_share_memory(const World *world, int a, int b) {
    return same_host(world, a, b) &&
           strcmp(world->ranks[a].gpu_uuid, world->ranks[b].gpu_uuid) == 0;
}

typedef struct {
    size_t wanted, free;
} MemoryClaim;

static bool weigh_claims(const World *world, const MemoryClaim *claims, const char *purpose,
                         size_t *spare_bytes, Error *error) {
    double wanted = 0, free_bytes = INFINITY;
    int sharers = 0;
    for (int rank = 0; rank < world->size; rank++)
        if (ranks_share_memory(world, rank, world->rank)) {
            wanted += (double)claims[rank].wanted;
            free_bytes = fmin(free_bytes, (double)claims[rank].free);
            sharers++;
        }
    if (wanted > free_bytes)
        return BROKEN(error,
                      "out of memory: %s need %.2f GB on %d rank%s, and this %s has %.2f GB free",
                      purpose, wanted / 1e9, sharers, sharers == 1 ? "" : "s",
                      world->ranks[world->rank].device_kind == DEVICE_CUDA ? "GPU" : "host",
                      free_bytes / 1e9);
    *spare_bytes = (size_t)fmin((free_bytes - wanted) / MAX(sharers, 1), 0x1p62);
    return true;
}

bool check_memory(World *world, Device *device, size_t wanted_bytes, const char *purpose,
                  size_t *spare_bytes, Error *error) {
    Arena scratch = {0};
    MemoryClaim mine = {wanted_bytes, device->free_bytes(device)}, *claims;
    bool fits =
        ALLOC(&scratch, claims, world->size, error) &&
        world_gather(world, &mine, sizeof mine, claims, error) &&
        world_settle(world, weigh_claims(world, claims, purpose, spare_bytes, error), error);
    arena_release(&scratch);
    return fits;
}
