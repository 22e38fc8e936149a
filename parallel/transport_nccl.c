// NCCL, for ranks that each have a GPU. It is loaded on first use: linking it would cost every
// process its memory.
#include "parallel/transport.h"

#if LOCKSTEP_HAS_NCCL
#include <dlfcn.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

// clang-format off
#define NCCL_FUNCTIONS(X)                                                                          \
    X(ncclGetUniqueId) X(ncclCommInitRank) X(ncclCommAbort) X(ncclCommGetAsyncError)               \
    X(ncclGetErrorString) X(ncclAllGather) X(ncclAllReduce) X(ncclBroadcast) X(ncclSend)           \
    X(ncclRecv) X(ncclGroupStart) X(ncclGroupEnd)
// clang-format on

static struct {
#define DECLARE(name) __typeof__(name) *(name);
    NCCL_FUNCTIONS(DECLARE)
} library;

typedef struct {
    Transport base;
    ncclComm_t comm;
    cudaStream_t stream;
} NcclTransport;

bool nccl_load(const World *world, bool gpu_is_shared, Error *error) {
    if (gpu_is_shared) {
        // NCCL refuses two ranks on one GPU of one host, so each rank poses as a host.
        char host[32];
        snprintf(host, sizeof host, "lockstep-rank-%d", world->rank);
        setenv("NCCL_HOSTID", host, 1);
        if (world->local_size == world->size)
            setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    }
    void *handle = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    bool found = handle != NULL;
#define RESOLVE(name) found = found && (library.name = (__typeof__(name) *)dlsym(handle, #name));
    NCCL_FUNCTIONS(RESOLVE)
    return found || BAD_INPUT(error, "cannot load NCCL: %s", dlerror());
}

static bool succeeded(ncclResult_t result, Error *error) {
    return result == ncclSuccess || BROKEN(error, "NCCL failed: %s (NCCL_DEBUG=WARN says more)",
                                           library.ncclGetErrorString(result));
}

static bool all_gather(Transport *base, void *buffer, const size_t *offsets, Error *error) {
    NcclTransport *nccl = (NcclTransport *)base;
    bool even = true;
    for (int rank = 0; rank < base->size; rank++)
        even &= offsets[rank + 1] - offsets[rank] == offsets[1];
    if (even)
        return succeeded(library.ncclAllGather((char *)buffer + offsets[base->rank], buffer,
                                               offsets[1], ncclChar, nccl->comm, nccl->stream),
                         error);
    TRY(succeeded(library.ncclGroupStart(), error));
    for (int rank = 0; rank < base->size; rank++) {
        char *part = (char *)buffer + offsets[rank];
        size_t bytes = offsets[rank + 1] - offsets[rank];
        TRY(bytes == 0 || succeeded(library.ncclBroadcast(part, part, bytes, ncclChar, rank,
                                                          nccl->comm, nccl->stream),
                                    error));
    }
    return succeeded(library.ncclGroupEnd(), error);
}

static bool exchange(Transport *base, void *inbox, const void *outbox, size_t block_bytes,
                     Error *error) {
    NcclTransport *nccl = (NcclTransport *)base;
    TRY(succeeded(library.ncclGroupStart(), error));
    for (int rank = 0; rank < base->size; rank++)
        TRY(succeeded(library.ncclSend((const char *)outbox + rank * block_bytes, block_bytes,
                                       ncclChar, rank, nccl->comm, nccl->stream),
                      error) &&
            succeeded(library.ncclRecv((char *)inbox + rank * block_bytes, block_bytes, ncclChar,
                                       rank, nccl->comm, nccl->stream),
                      error));
    return succeeded(library.ncclGroupEnd(), error);
}

static bool all_reduce(Transport *base, float *values, size_t count, Error *error) {
    NcclTransport *nccl = (NcclTransport *)base;
    return succeeded(
        library.ncclAllReduce(values, values, count, ncclFloat, ncclSum, nccl->comm, nccl->stream),
        error);
}

static bool check(Transport *base, Error *error) {
    ncclResult_t state;
    return succeeded(library.ncclCommGetAsyncError(((NcclTransport *)base)->comm, &state), error) &&
           succeeded(state, error);
}

// Unlike destroying, aborting waits for no other rank; a run that succeeded has nothing in flight.
static void close_comm(void *transport) {
    NcclTransport *nccl = transport;
    guard_enter(nccl->base.world->network->guard, "NCCL's shutdown");
    library.ncclCommAbort(nccl->comm);
    guard_leave(nccl->base.world->network->guard);
}

bool transport_open_nccl(Arena *arena, Transport base, Device *device, Transport **transport,
                         Error *error) {
    NcclTransport *nccl;
    ncclUniqueId id = {0};
    MPI_Request request;
    TRY(ALLOC(arena, nccl, 1, error) &&
        world_settle(base.world, base.rank > 0 || succeeded(library.ncclGetUniqueId(&id), error),
                     error) &&
        mpi_await(base.world, MPI_Ibcast(&id, sizeof id, MPI_BYTE, 0, base.comm, &request),
                  &request, error));
    guard_enter(base.world->network->guard, "NCCL's start-up");
    ncclResult_t started = library.ncclCommInitRank(&nccl->comm, base.size, id, base.rank);
    guard_leave(base.world->network->guard);
    TRY(succeeded(started, error));
    base.name = "nccl";
    base.all_gather = all_gather;
    base.exchange = exchange;
    base.all_reduce = all_reduce;
    base.check = check;
    nccl->base = base;
    nccl->stream = device->stream;
    *transport = &nccl->base;
    return arena_own(arena, close_comm, nccl, error);
}

#else

bool nccl_load(const World *world, bool gpu_is_shared, Error *error) {
    (void)world, (void)gpu_is_shared;
    return BAD_INPUT(error, "this build has no NCCL support");
}

bool transport_open_nccl(Arena *arena, Transport base, Device *device, Transport **transport,
                         Error *error) {
    (void)arena, (void)device, (void)transport;
    return nccl_load(base.world, false, error);
}

#endif
