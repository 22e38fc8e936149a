// Deadlines. A rank sends heartbeats only from its work (world_progress) and from its waits, never
// from a timer, so silence means that it has stalled.
#include "base/clock.h"
#include "base/numbers.h"
#include "parallel/network.h"

#include <sched.h>
#include <stdlib.h>

enum { WORKING = 1, WAITING = 2 }; // message tags

#define HEARTBEATS_PER_TIMEOUT 8
#define YIELD_SECONDS 5e-3
#define SLEEP_SECONDS 1e-4
#define LONGEST_PAUSE_SECONDS 0.25 // between two checks of a rank that is running

void watchdog_listen(World *world) {
    Network *network = world->network;
    for (;;) {
        int arrived = 0;
        MPI_Status status;
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, network->ranks, &arrived, &status);
        if (!arrived)
            return;
        MPI_Recv(NULL, 0, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, network->ranks,
                 MPI_STATUS_IGNORE);
        network->last_heard[status.MPI_SOURCE] = clock_seconds();
        if (status.MPI_TAG == WORKING)
            network->last_work = clock_seconds();
    }
}

static void beat(World *world, double now, int tag) {
    Network *network = world->network;
    if (now < network->next_heartbeat)
        return;
    network->next_heartbeat = now + world->timeout_seconds / HEARTBEATS_PER_TIMEOUT;
    for (int rank = 0; rank < world->size; rank++) {
        MPI_Request request;
        if (rank != world->rank &&
            MPI_Isend(NULL, 0, MPI_BYTE, rank, tag, network->ranks, &request) == MPI_SUCCESS)
            MPI_Request_free(&request);
    }
    watchdog_listen(world);
}

void world_progress(World *world) {
    if (world->size > 1)
        beat(world, clock_seconds(), WORKING);
}

static double silence(const World *world, int rank, double since, double now) {
    return rank == world->rank ? 0 : now - MAX(since, world->network->last_heard[rank]);
}

static bool report_stall(World *world, double since, double now, Error *error) {
    world->network->broken = true;
    bool *silent = calloc((size_t)world->size, sizeof *silent);
    if (!silent)
        return BROKEN(error, "timed out after %g s", world->timeout_seconds);
    int silent_count = 0, reporter = world->rank;
    for (int rank = 0; rank < world->size; rank++) {
        // Ranks that stalled together were last heard up to a heartbeat apart.
        silent[rank] = silence(world, rank, since, now) > 0.75 * world->timeout_seconds;
        silent_count += silent[rank];
        if (!silent[rank])
            reporter = MIN(reporter, rank);
    }
    Buffer names = {0};
    if (silent_count > 0)
        world_describe(world, silent, &names);
    else
        buffer_printf(&names, "all ranks are waiting, and the job");
    error_set(error, STATUS_BROKEN, "timed out: %s made no progress for %g s (see --timeout)",
              buffer_text(&names).data, world->timeout_seconds);
    buffer_free(&names);
    free(silent);
    // The lowest live rank reports and ends the job; the others speak only if it does not.
    if (reporter != world->rank)
        clock_sleep(REPORT_GRACE_SECONDS);
    return false;
}

bool watchdog_check(World *world, double since, Error *error) {
    double now = clock_seconds(), timeout = world->timeout_seconds;
    if (now - since < timeout / (4 * HEARTBEATS_PER_TIMEOUT))
        return true;
    // A rank that was suspended itself, as by Ctrl-Z, can blame nobody for that time.
    Network *network = world->network;
    if (now - MAX(since, network->last_check) > MAX(timeout / 2, LONGEST_PAUSE_SECONDS))
        network->resumed = now;
    network->last_check = now;
    since = MAX(since, network->resumed);
    beat(world, now, WAITING);
    watchdog_listen(world);
    bool stalled = now - MAX(since, network->last_work) > 2 * timeout;
    for (int rank = 0; rank < world->size; rank++)
        stalled |= silence(world, rank, since, now) > timeout;
    return !stalled || report_stall(world, since, now, error);
}

bool watchdog_pause(World *world, double since, Error *error) {
    if (clock_seconds() - since > YIELD_SECONDS)
        clock_sleep(SLEEP_SECONDS);
    else
        sched_yield();
    return watchdog_check(world, since, error);
}

bool mpi_succeeded(World *world, int code, Error *error) {
    if (code == MPI_SUCCESS)
        return true;
    char message[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, message, &length);
    world->network->broken = true;
    return BROKEN(error, "MPI failed: %s", message);
}

bool mpi_await(World *world, int code, MPI_Request *request, Error *error) {
    TRY(mpi_succeeded(world, code, error));
    for (double since = clock_seconds();;) {
        int done;
        TRY(mpi_succeeded(world, MPI_Test(request, &done, MPI_STATUS_IGNORE), error));
        if (done)
            return true;
        TRY(watchdog_pause(world, since, error));
    }
}

bool network_barrier(World *world, MPI_Comm comm, Error *error) {
    MPI_Request request;
    return mpi_await(world, MPI_Ibarrier(comm, &request), &request, error);
}
