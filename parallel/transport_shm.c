// An MPI-3 shared window, for ranks on one host. In a round each rank fills its own lane, all meet
// at a barrier, and each reads the others' lanes. Rounds alternate between two sets of lanes, so
// one barrier a round is enough.
#include "base/clock.h"
#include "base/numbers.h"
#include "parallel/transport.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LANE_BYTES ((size_t)256 << 10)
#define SPIN_SECONDS 20e-6
#define YIELD_SECONDS 2e-3
#define NAP_NANOSECONDS 10000000
#define SLOW_YIELDS_TO_GIVE_UP 3
#define SLEEPING_ROUNDS 1000

typedef struct {
    _Alignas(128) atomic_uint arrivals;
    _Alignas(128) atomic_uint sleepers;
    _Alignas(128) char lanes[];
} Window;

typedef struct {
    Transport base;
    MPI_Win handle;
    Window *window;
    unsigned round;
    double slow_yields;  // a count that fades
    int sleeping_rounds; // left before yielding is tried again
} ShmTransport;

static char *lane(const ShmTransport *shm, int rank) {
    return shm->window->lanes + ((size_t)(shm->round % 2) * shm->base.size + rank) * LANE_BYTES;
}

static bool reached(unsigned arrivals, unsigned target) {
    return arrivals - target < UINT_MAX / 2; // survives wrapping around
}

static void nap(Window *window, unsigned target) {
    atomic_fetch_add(&window->sleepers, 1);
    unsigned seen = atomic_load(&window->arrivals);
    struct timespec longest = {0, NAP_NANOSECONDS};
    if (!reached(seen, target))
        syscall(SYS_futex, &window->arrivals, FUTEX_WAIT, seen, &longest, NULL, 0);
    atomic_fetch_sub(&window->sleepers, 1);
}

// Yielding is the quickest way to pass a core among ranks, until a busy stranger takes a whole
// time slice at each yield. Then sleeping is far quicker, because a woken rank runs first.
static void yield(ShmTransport *shm, double now) {
    sched_yield();
    if (clock_seconds() - now > YIELD_SECONDS && ++shm->slow_yields > SLOW_YIELDS_TO_GIVE_UP) {
        shm->slow_yields = 0;
        shm->sleeping_rounds = SLEEPING_ROUNDS;
    }
}

static bool barrier(ShmTransport *shm, Error *error) {
    Window *window = shm->window;
    World *world = shm->base.world;
    unsigned target = (shm->round + 1) * (unsigned)shm->base.size;
    world_progress(world); // ranks outside this group may be waiting for a long transfer
    shm->slow_yields *= 0.95;
    shm->sleeping_rounds -= shm->sleeping_rounds > 0;
    if (atomic_fetch_add(&window->arrivals, 1) + 1 == target) {
        if (atomic_load(&window->sleepers) > 0)
            syscall(SYS_futex, &window->arrivals, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
        return true;
    }
    double since = clock_seconds(), now = since;
    while (!reached(atomic_load(&window->arrivals), target)) {
        if (now - since > YIELD_SECONDS)
            TRY(watchdog_check(world, since, error));
        if (world->crowded || now - since > SPIN_SECONDS) {
            if (shm->sleeping_rounds > 0 || now - since > YIELD_SECONDS)
                nap(window, target);
            else
                yield(shm, now);
        }
        now = clock_seconds();
    }
    return true;
}

// The bytes of a part that travel in the round that starts `done` bytes into every part.
static size_t piece(const size_t *offsets, int rank, size_t done) {
    size_t bytes = offsets[rank + 1] - offsets[rank];
    return bytes > done ? MIN(bytes - done, LANE_BYTES) : 0;
}

static bool all_gather(Transport *base, void *buffer, const size_t *offsets, Error *error) {
    ShmTransport *shm = (ShmTransport *)base;
    size_t longest = 0;
    for (int rank = 0; rank < base->size; rank++)
        longest = MAX(longest, offsets[rank + 1] - offsets[rank]);
    for (size_t done = 0; done < longest; done += LANE_BYTES, shm->round++) {
        char *pieces = (char *)buffer + done;
        memcpy(lane(shm, base->rank), pieces + offsets[base->rank],
               piece(offsets, base->rank, done));
        TRY(barrier(shm, error));
        for (int rank = 0; rank < base->size; rank++)
            if (rank != base->rank)
                memcpy(pieces + offsets[rank], lane(shm, rank), piece(offsets, rank, done));
    }
    return true;
}

static bool exchange(Transport *base, void *inbox, const void *outbox, size_t block_bytes,
                     Error *error) {
    ShmTransport *shm = (ShmTransport *)base;
    size_t share = LANE_BYTES / (size_t)base->size; // of a lane, for each receiver
    for (size_t done = 0; done < block_bytes; done += share, shm->round++) {
        size_t bytes = MIN(block_bytes - done, share);
        for (int rank = 0; rank < base->size; rank++)
            memcpy(lane(shm, base->rank) + rank * share,
                   (const char *)outbox + rank * block_bytes + done, bytes);
        TRY(barrier(shm, error));
        for (int rank = 0; rank < base->size; rank++)
            memcpy((char *)inbox + rank * block_bytes + done, lane(shm, rank) + base->rank * share,
                   bytes);
    }
    return true;
}

static bool all_reduce(Transport *base, float *values, size_t count, Error *error) {
    ShmTransport *shm = (ShmTransport *)base;
    const size_t lane_count = LANE_BYTES / sizeof *values;
    for (size_t done = 0; done < count; done += lane_count, shm->round++) {
        size_t now_count = MIN(count - done, lane_count);
        float *restrict sums = values + done;
        memcpy(lane(shm, base->rank), sums, now_count * sizeof *sums);
        TRY(barrier(shm, error));
        memcpy(sums, lane(shm, 0), now_count * sizeof *sums);
        for (int rank = 1; rank < base->size; rank++) {
            const float *restrict part = (const float *)lane(shm, rank);
            for (size_t i = 0; i < now_count; i++)
                sums[i] += part[i];
        }
    }
    return true;
}

static void free_window(void *shm) {
    MPI_Win_free(&((ShmTransport *)shm)->handle);
}

// In the program the window lives until MPI ends: freeing it is collective, which a failing rank
// cannot afford.
bool transport_open_shm(Arena *arena, Transport base, Transport **transport, Error *error) {
    ShmTransport *shm;
    TRY(ALLOC(arena, shm, 1, error) && network_barrier(base.world, base.comm, error));
    MPI_Aint bytes = (MPI_Aint)(2 * sizeof(Window) + LANE_BYTES * 2 * base.size);
    char *start;
    int unit;
    guard_enter(base.world->network->guard, "MPI's set-up of shared memory");
    int code = MPI_Win_allocate_shared(base.rank == 0 ? bytes : 0, 1, MPI_INFO_NULL, base.comm,
                                       &start, &shm->handle);
    guard_leave(base.world->network->guard);
    TRY(mpi_succeeded(base.world, code, error) &&
        mpi_succeeded(base.world, MPI_Win_shared_query(shm->handle, 0, &bytes, &unit, &start),
                      error));
    shm->window = (Window *)(start + -(size_t)start % _Alignof(Window));
    if (base.rank == 0) {
        atomic_store(&shm->window->arrivals, 0);
        atomic_store(&shm->window->sleepers, 0);
    }
    base.name = "shm";
    base.all_gather = all_gather;
    base.exchange = exchange;
    base.all_reduce = all_reduce;
    shm->base = base;
    *transport = &shm->base;
    return network_barrier(base.world, base.comm, error) &&
           (!base.world->network->borrowed || arena_own(arena, free_window, shm, error));
}
