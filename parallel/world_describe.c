// Ranks and their places, in words and in JSON.
#include "base/json_write.h"
#include "parallel/world.h"

static void write_rank_numbers(const World *world, const bool *chosen, Buffer *out) {
    const char *separator = "";
    for (int rank = 0; rank < world->size; rank++) {
        if (!chosen[rank])
            continue;
        int first = rank;
        while (rank + 1 < world->size && chosen[rank + 1])
            rank++;
        buffer_printf(out, "%s%d", separator, first);
        if (rank > first)
            buffer_printf(out, "-%d", rank);
        separator = ", ";
    }
}

void world_describe(const World *world, const bool *chosen, Buffer *out) {
    enum { MOST_PLACES = 3 };
    int count = 0, places = 0;
    for (int rank = 0; rank < world->size; rank++)
        count += chosen[rank];
    buffer_printf(out, count == 1 ? "rank " : "ranks ");
    write_rank_numbers(world, chosen, out);
    if (!world->ranks || !world->ranks[0].host[0] || !world->ranks[world->size - 1].host[0])
        return; // the ranks have not met yet
    const RankInfo *previous = NULL;
    for (int rank = 0; rank < world->size && places <= MOST_PLACES; rank++) {
        const RankInfo *info = &world->ranks[rank];
        if (!chosen[rank] || (previous && previous->host_index == info->host_index &&
                              strcmp(previous->gpu_uuid, info->gpu_uuid) == 0))
            continue;
        buffer_printf(out, previous ? "; " : " (");
        previous = info;
        if (++places > MOST_PLACES)
            buffer_printf(out, "...");
        else if (info->device_kind == DEVICE_CUDA)
            buffer_printf(out, "host %s, %s at %s", info->host, info->gpu_uuid, info->gpu_pci);
        else
            buffer_printf(out, "host %s", info->host);
    }
    buffer_printf(out, ")");
}

static void write_member(Buffer *out, const char *key, const char *value) {
    buffer_printf(out, ", \"%s\": ", key);
    json_write_string(out, text_of(value));
}

void world_write_rank(const World *world, int rank, Buffer *out) {
    const RankInfo *info = &world->ranks[rank];
    write_member(out, "host", info->host);
    write_member(out, "device", info->device_kind == DEVICE_CUDA ? "cuda" : "cpu");
    write_member(out, "device_name", info->device);
    if (info->device_kind == DEVICE_CUDA) {
        write_member(out, "gpu_uuid", info->gpu_uuid);
        write_member(out, "gpu_pci", info->gpu_pci);
    } else {
        buffer_printf(out, ", \"threads\": %d", info->threads);
    }
}
