// The MPI side of a world, and the waits that keep a deadline. Private to parallel/.
#pragma once

#include "parallel/guard.h"

#include <mpi.h>

typedef struct Network {
    MPI_Comm ranks;     // its only point-to-point messages are the watchdog's
    double *last_heard; // from each rank
    double last_work;   // when any rank last reported progress
    double next_heartbeat;
    double last_check, resumed; // when this rank last looked, and last did so after a suspension
    Guard *guard;
    bool borrowed; // MPI is the caller's and outlives this world, whose ranks release things
                   // together
    bool broken;   // a collective was abandoned, so no other may start
} Network;

// Turns an MPI return code into an error.
bool mpi_succeeded(World *world, int code, Error *error);

// Waits for the operation that returned `code` and `request`.
bool mpi_await(World *world, int code, MPI_Request *request, Error *error);

// Collective. Goes before an MPI or NCCL call that blocks, where a missing rank is harder to name.
bool network_barrier(World *world, MPI_Comm comm, Error *error);

// Called again and again during a wait that began at `since`. Fails, naming them, once some ranks
// have shown no sign of life for the time-out.
bool watchdog_check(World *world, double since, Error *error);

// The same, and gives the processor away for a moment.
bool watchdog_pause(World *world, double since, Error *error);

// Takes in the heartbeats that have arrived.
void watchdog_listen(World *world);
