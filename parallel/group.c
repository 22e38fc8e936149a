#include "parallel/group.h"

#include "base/clock.h"
#include "parallel/placement.h"
#include "parallel/transport.h"

const char *const transport_names[] = {"auto", "shm", "mpi", "nccl", NULL};

static bool any_share_a_device(const World *world) {
    for (int rank = 1; rank < world->size; rank++)
        for (int other = 0; other < rank; other++)
            if (ranks_share_memory(world, rank, other))
                return true;
    return false;
}

static bool check_choice(const World *world, TransportChoice choice, Error *error) {
    if (choice == TRANSPORT_SHM && world->local_size < world->size)
        return BAD_INPUT(error, "--transport shm needs all ranks on one host");
    if (choice == TRANSPORT_NCCL && !world_has_only_gpus(world))
        return BAD_INPUT(error, "--transport nccl needs a GPU for every rank (--device cuda)");
    return true;
}

static bool choose_nccl(World *world, TransportChoice choice, Notices notices, bool *chosen,
                        Error *error) {
    *chosen = choice == TRANSPORT_NCCL || (choice == TRANSPORT_AUTO && world_has_only_gpus(world) &&
                                           !any_share_a_device(world));
    if (!*chosen || world_settle(world, nccl_load(world, any_share_a_device(world), error), error))
        return true;
    TRY(choice == TRANSPORT_AUTO && error->shared);
    notice(notices, "%s; GPU data will travel through the host", error->message);
    *chosen = false;
    return true;
}

static bool open_transports(Arena *arena, Group *group, MPI_Comm comm, TransportChoice choice,
                            Notices notices, Error *error) {
    World *world = group->world;
    Transport base = {.world = world, .comm = comm, .rank = group->rank, .size = group->size};
    bool nccl;
    TRY(choose_nccl(world, choice, notices, &nccl, error));
    if (choice != TRANSPORT_MPI && world->local_size == world->size)
        TRY(transport_open_shm(arena, base, &group->host, error));
    else
        TRY(transport_open_mpi(arena, base, &group->host, error));
    group->data = group->host;
    TRY(!nccl || transport_open_nccl(arena, base, group->device, &group->data, error));
    group->transport_name = group->data->name;
    return true;
}

bool group_open(Arena *arena, World *world, Device *device, TransportChoice choice, Notices notices,
                Group **out, Error *error) {
    Group *group;
    TRY(world_settle(world, check_choice(world, choice, error), error) &&
        ALLOC(arena, group, 1, error));
    *group = (Group){.world = world,
                     .device = device,
                     .rank = world->rank,
                     .size = world->size,
                     .transport_name = "none"};
    *out = group;
    TRY(ALLOC(arena, group->offsets, group->size + 1, error) &&
        ALLOC(arena, group->words, group->size, error));
    return group->size == 1 ||
           open_transports(arena, group, world->network->ranks, choice, notices, error);
}

static bool moves_device_memory(const Group *group) {
    return group->device->kind == DEVICE_CPU || group->data != group->host;
}

bool group_reserve(Arena *arena, Group *group, size_t bytes, Error *error) {
    if (group->size == 1)
        return true;
    Device *device = group->device;
    group->staging = (moves_device_memory(group) ? device->alloc
                                                 : device->alloc_host)(device, arena, bytes, error);
    return group->staging != NULL;
}

bool group_finish(Group *group, Error *error) {
    if (group->size == 1 || !group->data->check)
        return device_finish(group->device, group->world->timeout_seconds, error);
    for (double since = clock_seconds();;) {
        bool idle;
        TRY(group->device->poll(group->device, &idle, error));
        if (idle)
            return true;
        TRY(group->data->check(group->data, error) && watchdog_pause(group->world, since, error));
    }
}

// Copies a tensor to where the transport can move it.
static bool stage(Group *group, Tensor staged, Tensor tensor, Error *error) {
    group->device->copy(group->device, staged, tensor);
    return moves_device_memory(group) || group_finish(group, error);
}

static Tensor staged_part(const Group *group, Tensor tensor, Range columns) {
    size_t offset = (size_t)columns.begin * tensor.rows * format_size(tensor.format);
    return tensor_dense((char *)group->staging + offset, tensor.format, tensor.rows,
                        range_size(columns));
}

bool group_gather_columns(Group *group, Tensor tensor, Split columns, Error *error) {
    if (group->size == 1 || tensor.rows == 0)
        return true;
    for (int rank = 0; rank < group->size; rank++)
        group->offsets[rank + 1] =
            (size_t)split_range(columns, rank).end * tensor.rows * format_size(tensor.format);
    if (tensor.rows == 1 && moves_device_memory(group))
        return group->data->all_gather(group->data, tensor.data, group->offsets, error);

    Range mine = split_range(columns, group->rank);
    TRY(stage(group, staged_part(group, tensor, mine),
              tensor_cols(tensor, mine.begin, range_size(mine)), error) &&
        group->data->all_gather(group->data, group->staging, group->offsets, error));
    if (tensor.rows == 1) {
        group->device->copy(group->device, tensor,
                            staged_part(group, tensor, (Range){0, tensor.cols}));
        return true;
    }
    for (int rank = 0; rank < group->size; rank++) {
        Range part = split_range(columns, rank);
        if (rank != group->rank)
            group->device->copy(group->device, tensor_cols(tensor, part.begin, range_size(part)),
                                staged_part(group, tensor, part));
    }
    return true;
}

bool group_all_reduce(Group *group, Tensor tensor, Error *error) {
    if (group->size == 1 || tensor.rows == 0)
        return true;
    size_t count = (size_t)tensor.rows * (size_t)tensor.cols;
    if (moves_device_memory(group) && (tensor.rows == 1 || tensor.stride == (size_t)tensor.cols))
        return group->data->all_reduce(group->data, tensor.data, count, error);
    Tensor staged = staged_part(group, tensor, (Range){0, tensor.cols});
    TRY(stage(group, staged, tensor, error) &&
        group->data->all_reduce(group->data, staged.data, count, error));
    group->device->copy(group->device, tensor, staged);
    return true;
}

bool group_gather_words(Group *group, uint64_t mine, const uint64_t **words, Error *error) {
    group->words[group->rank] = mine;
    *words = group->words;
    for (int rank = 0; rank <= group->size; rank++)
        group->offsets[rank] = (size_t)rank * sizeof mine;
    return group->size == 1 ||
           group->host->all_gather(group->host, group->words, group->offsets, error);
}
