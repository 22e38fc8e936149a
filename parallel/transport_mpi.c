// Non-blocking MPI collectives, for ranks on several hosts.
#include "base/numbers.h"
#include "parallel/transport.h"

#include <limits.h>

typedef struct {
    Transport base;
    int *counts, *starts;
} MpiTransport;

static bool all_gather(Transport *base, void *buffer, const size_t *offsets, Error *error) {
    MpiTransport *mpi = (MpiTransport *)base;
    if (offsets[base->size] > INT_MAX)
        return BROKEN(error, "a message of %zu bytes is too long for MPI; use fewer rows a pass",
                      offsets[base->size]);
    for (int rank = 0; rank < base->size; rank++) {
        mpi->starts[rank] = (int)offsets[rank];
        mpi->counts[rank] = (int)(offsets[rank + 1] - offsets[rank]);
    }
    MPI_Request request;
    int code = MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_BYTE, buffer, mpi->counts, mpi->starts,
                               MPI_BYTE, base->comm, &request);
    return mpi_await(base->world, code, &request, error);
}

static bool exchange(Transport *base, void *inbox, const void *outbox, size_t block_bytes,
                     Error *error) {
    MPI_Request request;
    int code = MPI_Ialltoall(outbox, (int)block_bytes, MPI_BYTE, inbox, (int)block_bytes, MPI_BYTE,
                             base->comm, &request);
    return mpi_await(base->world, code, &request, error);
}

static bool all_reduce(Transport *base, float *values, size_t count, Error *error) {
    for (size_t done = 0; done < count; done += INT_MAX) {
        MPI_Request request;
        int code = MPI_Iallreduce(MPI_IN_PLACE, values + done, (int)MIN(count - done, INT_MAX),
                                  MPI_FLOAT, MPI_SUM, base->comm, &request);
        TRY(mpi_await(base->world, code, &request, error));
    }
    return true;
}

bool transport_open_mpi(Arena *arena, Transport base, Transport **transport, Error *error) {
    MpiTransport *mpi;
    TRY(ALLOC(arena, mpi, 1, error) && ALLOC(arena, mpi->counts, base.size, error) &&
        ALLOC(arena, mpi->starts, base.size, error));
    base.name = "mpi";
    base.all_gather = all_gather;
    base.exchange = exchange;
    base.all_reduce = all_reduce;
    mpi->base = base;
    *transport = &mpi->base;
    return true;
}
