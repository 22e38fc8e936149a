#include "base/numbers.h"
#include "base/progress.h"
#include "parallel/network.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// Separate one-rank jobs would each agree with themselves, which proves nothing.
static bool check_launcher(const World *world, Error *error) {
    static const char *const counts[] = {"OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE",
                                         "LOCAL_WORLD_SIZE"};
    if (world->size > 1 || launcher_number(counts[0]) == 1)
        return true;
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (launcher_number(counts[i]) > 1)
            return BAD_INPUT(error,
                             "the launcher started %d processes (%s), but each is a job of one "
                             "rank; use Open MPI's mpirun or srun --mpi=pmix",
                             launcher_number(counts[i]), counts[i]);
    return true;
}

static void report_progress(void *world) {
    world_progress(world);
}

void world_listen_to_progress(World *world) {
    progress_listen((ProgressListener){report_progress, world});
}

static bool find_neighbours(Arena *arena, World *world, MPI_Comm ranks, int *host_index,
                            Error *error) {
    world->network->ranks = ranks;
    MPI_Comm_rank(ranks, &world->rank);
    MPI_Comm_size(ranks, &world->size);
    MPI_Comm_set_errhandler(ranks, MPI_ERRORS_RETURN);
    MPI_Comm host;
    TRY(mpi_succeeded(
        world, MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, world->rank, MPI_INFO_NULL, &host),
        error));
    MPI_Comm_rank(host, &world->local_rank);
    MPI_Comm_size(host, &world->local_size);
    int code = MPI_Allreduce(&world->rank, host_index, 1, MPI_INT, MPI_MIN, host);
    MPI_Comm_free(&host);
    return mpi_succeeded(world, code, error) &&
           ALLOC(arena, world->network->last_heard, world->size, error);
}

static bool introduce(Arena *arena, World *world, int host_index, Error *error) {
    RankInfo mine = {.host_index = host_index};
    gethostname(mine.host, sizeof mine.host - 1);
    return ALLOC(arena, world->ranks, world->size, error) &&
           world_gather(world, &mine, sizeof mine, world->ranks, error);
}

// Open MPI's default is files in /dev/shm, which stay if the launcher is killed or loses its pipe.
// System V memory goes with its last user. A user's own choice stands.
static void prefer_memory_without_files(void) {
#if OMPI_MAJOR_VERSION == 4
    if (getenv("OMPI_MCA_shmem"))
        return;
    unsetenv("OMPI_MCA_shmem_RUNTIME_QUERY_hint"); // the launcher's choice
    setenv("OMPI_MCA_shmem_sysv_priority", "100", 0);
#endif
}

static bool start_mpi(Arena *arena, Deadline deadline, World *world, int *host_index,
                      Error *error) {
    Network *network;
    int provided;
    prefer_memory_without_files();
    TRY(ALLOC(arena, network, 1, error) && guard_start(arena, deadline, &network->guard, error));
    guard_enter(network->guard, "MPI's start-up");
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided) != MPI_SUCCESS)
        return BROKEN(error, "MPI failed to start");
    world->network = network;
    TRY(find_neighbours(arena, world, MPI_COMM_WORLD, host_index, error));
    guard_leave(network->guard);
    world_listen_to_progress(world);
    return true;
}

bool world_join(Arena *arena, Deadline deadline, World *world, Error *error) {
    *world = (World){.size = 1, .local_size = 1, .timeout_seconds = deadline.timeout_seconds};
    int host_index = 0;
    // Starting MPI alone would cost a third of a second and a helper process.
    if (getenv("PMIX_RANK") && getenv("PMIX_NAMESPACE"))
        TRY(start_mpi(arena, deadline, world, &host_index, error));
    return check_launcher(world, error) && introduce(arena, world, host_index, error);
}

// The duplicate lives until MPI ends: a late heartbeat could reach the next to get its number.
static bool borrow_mpi(Arena *arena, MPI_Comm theirs, World *world, int *host_index, Error *error) {
    int started, ended, joins_two_groups = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (!started || ended)
        return BAD_INPUT(error, "a communicator was given, but MPI is not running");
    if (theirs != MPI_COMM_NULL)
        MPI_Comm_test_inter(theirs, &joins_two_groups);
    if (theirs == MPI_COMM_NULL || joins_two_groups)
        return BAD_INPUT(error, "the communicator is null or an intercommunicator");
    TRY(ALLOC(arena, world->network, 1, error));
    world->network->borrowed = true;
    MPI_Comm ranks;
    return mpi_succeeded(world, MPI_Comm_dup(theirs, &ranks), error) &&
           find_neighbours(arena, world, ranks, host_index, error);
}

bool world_attach(Arena *arena, const void *communicator, double timeout_seconds, World *world,
                  Error *error) {
    *world = (World){.size = 1, .local_size = 1, .timeout_seconds = timeout_seconds};
    int host_index = 0;
    return (!communicator ||
            borrow_mpi(arena, *(const MPI_Comm *)communicator, world, &host_index, error)) &&
           introduce(arena, world, host_index, error);
}

void world_set_timeout(World *world, double seconds) {
    world->timeout_seconds = seconds;
    if (!world->network)
        return;
    world->network->next_heartbeat = 0;
    guard_set_timeout(world->network->guard, seconds);
}

void world_abandon_if_alone(const World *world, const Error *error) {
    if (error->shared || world->size == 1)
        return;
    guard_enter(world->network->guard, "MPI's abort");
    MPI_Abort(MPI_COMM_WORLD, (int)error->status);
}

bool world_leave(World *world, Error *error) {
    Network *network = world->network;
    if (!network)
        return true;
    progress_listen((ProgressListener){0});
    if (world->size > 1) {
        TRY(network_barrier(world, network->ranks, error));
        watchdog_listen(world);
    }
    guard_enter(network->guard, "MPI's shutdown");
    MPI_Finalize();
    guard_leave(network->guard);
    return true;
}

bool world_gather(World *world, const void *mine, size_t bytes, void *all, Error *error) {
    memmove((char *)all + (size_t)world->rank * bytes, mine, bytes);
    if (!world->network)
        return true;
    MPI_Request request;
    int code = MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, all, (int)bytes, MPI_BYTE,
                              world->network->ranks, &request);
    return mpi_await(world, code, &request, error);
}

// Makes the lowest failed rank's error everybody's.
static bool share_first_error(Arena *arena, World *world, int first, Error *error) {
    Error *errors;
    bool *alike;
    Buffer *names = buffer_new(arena, error);
    TRY(names && ALLOC(arena, errors, world->size, error) &&
        ALLOC(arena, alike, world->size, error) &&
        world_gather(world, error, sizeof *error, errors, error));
    int alike_count = 0;
    for (int rank = 0; rank < world->size; rank++) {
        alike[rank] = errors[rank].status != STATUS_OK &&
                      strcmp(errors[rank].message, errors[first].message) == 0;
        alike_count += alike[rank];
    }
    *error = errors[first];
    if (alike_count < world->size) {
        world_describe(world, alike, names);
        error_prefix(error, "%s", buffer_text(names).data);
    }
    error->shared = true;
    return false;
}

static bool settle(Arena *arena, World *world, bool succeeded, Error *error) {
    bool *outcomes;
    TRY(ALLOC(arena, outcomes, world->size, error) &&
        world_gather(world, &succeeded, sizeof succeeded, outcomes, error));
    for (int rank = 0; rank < world->size; rank++)
        if (!outcomes[rank]) {
            if (succeeded)
                *error = (Error){0};
            return share_first_error(arena, world, rank, error);
        }
    return true;
}

bool world_settle(World *world, bool succeeded, Error *error) {
    if (!succeeded && (error->shared || (world->network && world->network->broken)))
        return false;
    Arena scratch = {0};
    bool all_succeeded = settle(&scratch, world, succeeded, error);
    arena_release(&scratch);
    return all_succeeded;
}

bool world_follow_first(World *world, bool succeeded, Error *error) {
    Arena scratch = {0};
    Error *errors, mine = succeeded ? (Error){0} : *error;
    bool gathered = ALLOC(&scratch, errors, world->size, error) &&
                    world_gather(world, &mine, sizeof mine, errors, error);
    succeeded = gathered && errors[0].status == STATUS_OK;
    if (gathered && !succeeded) {
        *error = errors[0];
        error->shared = true;
    }
    arena_release(&scratch);
    return succeeded;
}

World world_alone(const World *world) {
    return (World){.size = 1,
                   .local_size = 1,
                   .crowded = world->crowded,
                   .ranks = &world->ranks[world->rank],
                   .timeout_seconds = world->timeout_seconds};
}

void world_library_version(char *version, size_t capacity) {
    char full[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length;
    MPI_Get_library_version(full, &length);
    snprintf(version, capacity, "%.*s", (int)strcspn(full, ",\n"), full);
}
