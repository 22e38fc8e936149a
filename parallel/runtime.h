// What every command that computes sets up first, from the flags that they all share.
#pragma once

#include "base/trace.h"
#include "parallel/determinism.h"
#include "parallel/fault.h"
#include "parallel/group.h"

enum { MOST_THREADS = 1024 };

typedef struct {
    DeterminismFlags determinism;
    int dtype;     // a Format
    int device;    // a DeviceChoice
    int isa;       // an Isa
    int transport; // a TransportChoice
    int threads, expected_ranks;
    bool autotune;
    double timeout_seconds;
    const char *trace_folder;
    int trace_level; // a TraceLevel, or -1 for the environment's
    const char *traced_values, *fault;
    bool never_traces; // whatever the environment says
} RuntimeOptions;

extern const Option runtime_option_table[];
extern const char *const dtype_names[], *const device_names[];

RuntimeOptions runtime_defaults(void);

// The --timeout among a program's arguments, or the default. MPI starts before they are parsed.
double runtime_early_timeout(int count, char **arguments);

typedef struct {
    World *world;
    Determinism determinism;
    Format format; // of operands
    Isa isa;
    bool autotune;
    Device *device;
    Group *everyone;
    Trace *trace; // NULL without --trace
    bool trace_ops;
    RecordKey traced_values; // its name is NULL without --trace-values
    Fault fault;
    Notices notices;
} Runtime;

// Collective. The caller has set the world's time-out already. `small_model` keeps --device auto on
// the CPU.
bool runtime_start(Arena *arena, World *world, RuntimeOptions options, bool small_model,
                   Notices notices, Runtime *runtime, Error *error);

// Gives notice of a drawn seed. A run that uses the seed calls this before its work.
void runtime_announce_seed(const Runtime *runtime);

// Collective: the last act of a run that succeeded.
bool runtime_finish(Runtime *runtime, Error *error);

// Appends "; seed 42; " and the mode, for the end of a verdict.
void runtime_write_mode(const Runtime *runtime, Buffer *out);
