// Making groups, and choosing their transports.
#include "parallel/group.h"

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

static bool create_group(Arena *arena, Group settings, MPI_Comm comm, bool one_host, Group **out,
                         Error *error) {
    Group *group;
    TRY(ALLOC(arena, group, 1, error));
    *group = settings;
    *out = group;
    TRY(ALLOC(arena, group->offsets, group->size + 1, error) &&
        ALLOC(arena, group->words, group->size, error));
    if (group->size == 1)
        return true;
    Transport base = {
        .world = group->world, .comm = comm, .rank = group->rank, .size = group->size};
    if (group->choice != TRANSPORT_MPI && one_host)
        TRY(transport_open_shm(arena, base, &group->host, error));
    else
        TRY(transport_open_mpi(arena, base, &group->host, error));
    group->data = group->host;
    return group->choice != TRANSPORT_NCCL ||
           transport_open_nccl(arena, base, group->device, &group->data, error);
}

bool group_open(Arena *arena, World *world, Device *device, TransportChoice choice, Notices notices,
                Group **group, Error *error) {
    bool nccl = false;
    TRY(world_settle(world, check_choice(world, choice, error), error) &&
        (world->size == 1 || choose_nccl(world, choice, notices, &nccl, error)));
    Group settings = {world, device, world->rank, world->size, nccl ? TRANSPORT_NCCL : choice};
    return create_group(arena, settings, world->network ? world->network->ranks : MPI_COMM_NULL,
                        world->local_size == world->size, group, error);
}

static bool split_ranks(World *world, int first, int rank, MPI_Comm *comm, Error *error) {
    Network *network = world->network;
    TRY(network_barrier(world, network->ranks, error));
    guard_enter(network->guard, "MPI's set-up of a group");
    int code = MPI_Comm_split(network->ranks, first, rank, comm);
    guard_leave(network->guard);
    return mpi_succeeded(world, code, error);
}

bool group_split(Arena *arena, Group *everyone, int stride, int size, Group **group, Error *error) {
    World *world = everyone->world;
    *group = everyone;
    if (size == world->size)
        return true;
    int rank = world->rank / stride % size, first = world->rank - rank * stride;
    bool one_host = true;
    for (int member = 1; member < size; member++)
        one_host &=
            world->ranks[first + member * stride].host_index == world->ranks[first].host_index;
    MPI_Comm comm = MPI_COMM_NULL; // it lives until MPI ends
    TRY(size == 1 || split_ranks(world, first, rank, &comm, error));
    return create_group(arena, (Group){world, everyone->device, rank, size, everyone->choice}, comm,
                        one_host, group, error);
}

const char *group_transport_name(const Group *group) {
    return group->size == 1 ? "none" : group->data->name;
}
