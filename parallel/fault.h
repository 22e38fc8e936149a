// Planted faults (--inject), which prove that the checks can fail.
#pragma once

#include "parallel/world.h"

typedef enum { FAULT_SEED, FAULT_FLIP, FAULT_NAN, FAULT_STALL, FAULT_KILL, FAULT_NONE } FaultKind;

typedef struct {
    const char *text; // as the user wrote it
    int kind;         // a FaultKind; FAULT_NONE on every rank but the chosen one
    int rank;
    int step, sequence; // -1 for the first that comes
    const char *op;     // NULL for the command's default
    int index;          // among the elements that this rank holds, wrapping around
    int bit;            // -1 for the highest bit of the fraction
    bool fired;
} Fault;

// Reads KIND,rank=R,step=S[,op=NAME,seq=N,index=I,bit=B]. NULL means no fault.
bool fault_parse(Arena *arena, const World *world, const char *text, Fault *fault, Error *error);

// Whether a fault of this kind is due, which then counts as fired. A flip or a NaN is due once, at
// its step; the other kinds from their step on.
bool fault_fires(Fault *fault, FaultKind kind, int sequence, int step);

// Stalls or kills this rank if that is due.
bool fault_interrupt(Fault *fault, const World *world, int sequence, int step, Error *error);

// Damages one element of a host row, as a flip or a NaN fault says.
bool fault_damage(const Fault *fault, Tensor row, Error *error);

// A fault that never fired proves nothing, so that is an error.
bool fault_check_fired(const Fault *fault, Error *error);
