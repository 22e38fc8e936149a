// The deadline of last resort, for stalls that no waiting rank can see: a library call that blocks,
// or all ranks blocked at once. A thread keeps it. Private to parallel/.
#pragma once

#include "parallel/world.h"

// How long a rank leaves the report of a stall to another.
#define REPORT_GRACE_SECONDS 5

// NULL stands for a guard that does nothing.
typedef struct Guard Guard;

// The number in one of the launcher's environment variables, or 0.
int launcher_number(const char *name);

// Watches the calling thread until the arena is released. It needs only the launcher's variables,
// so it can start before MPI.
bool guard_start(Arena *arena, Deadline deadline, Guard **guard, Error *error);

void guard_set_timeout(Guard *guard, double seconds);

// These enclose a call that blocks. `call` is a literal, such as "MPI's start-up".
void guard_enter(Guard *guard, const char *call);
void guard_leave(Guard *guard);
