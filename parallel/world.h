// The ranks of a job. A function called "collective" must be called by every rank, in one order.
#pragma once

#include "base/text.h"
#include "device/device.h"

#define DEFAULT_TIMEOUT_SECONDS 100

// Where a rank runs. The device's part is filled in by place_rank.
typedef struct {
    char host[72];
    int host_index; // the lowest rank that shares this rank's memory
    DeviceKind device_kind;
    int threads;
    char device[128], gpu_uuid[48], gpu_pci[24];
} RankInfo;

typedef struct {
    int rank, size;
    int local_rank, local_size; // among the ranks of this host
    bool crowded;               // this host's ranks outnumber its processors
    RankInfo *ranks;
    double timeout_seconds;
    struct Network *network; // NULL when no launcher started this process
} World;

typedef struct {
    double timeout_seconds;
    // Called on another thread when this rank is stuck where it cannot return an error. It must end
    // the process.
    void (*expired)(const Error *error);
} Deadline;

// Joins the other ranks, or makes a job of one rank if no launcher started this process. Even on
// failure, `world` is fit for world_leave.
bool world_join(Arena *arena, Deadline deadline, World *world, Error *error);

// In place of world_join and world_leave, inside a program that runs MPI itself. `communicator`
// points to an MPI_Comm, or is NULL for one rank. Nothing can end the process, so blocking calls
// have no deadline.
bool world_attach(Arena *arena, const void *communicator, double timeout_seconds, World *world,
                  Error *error);

// Makes this thread's progress_note call world_progress, as world_join does.
void world_listen_to_progress(World *world);

// The longest wait for a rank that makes no progress.
void world_set_timeout(World *world, double seconds);

// If the other ranks do not share the error, ends them and this process at once. Call it before
// releasing a GPU's memory, which would wait for any collective that is stuck there.
void world_abandon_if_alone(const World *world, const Error *error);

// Collective. Fails if some rank does not come.
bool world_leave(World *world, Error *error);

// Collective: every rank's `bytes`, in rank order. `mine` may lie at its own place in `all`.
bool world_gather(World *world, const void *mine, size_t bytes, void *all, Error *error);

// Collective: true if every rank `succeeded`. Otherwise all get one shared error, which names the
// ranks that failed unless all did alike. Call it after local work that can fail.
bool world_settle(World *world, bool succeeded, Error *error);

// Collective. The same after work that rank 0 did for all, so its error names no rank.
bool world_follow_first(World *world, bool succeeded, Error *error);

// This rank as a job of its own.
World world_alone(const World *world);

// Work calls this or progress_note often, so that waiting ranks know that this one is not stalled.
void world_progress(World *world);

// Appends "rank 3 (host a, GPU ...)" or "ranks 0-2, 5 (host a)".
void world_describe(const World *world, const bool *chosen, Buffer *out);

// Appends `, "host": ...` and the rank's other JSON members.
void world_write_rank(const World *world, int rank, Buffer *out);

// The MPI library's name and version.
void world_library_version(char *version, size_t capacity);
