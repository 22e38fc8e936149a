// A preloaded library that plants faults where --inject cannot reach: in MPI and in file calls.
// TRAP="RANK FUNCTION ACTION [SKIPPED_CALLS]"
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>

static void pause_for(long milliseconds) {
    thrd_sleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000}, NULL);
}

// Says whether the call is to fail.
static bool spring(const char *function) {
    static _Atomic long calls;
    const char *trap = getenv("TRAP"), *own_rank = getenv("PMIX_RANK");
    char rank[8], name[32], action[16], skipped[16] = "0";
    if (!trap || sscanf(trap, "%7s %31s %15s %15s", rank, name, action, skipped) < 3 ||
        strcmp(name, function) != 0 || strcmp(rank, own_rank ? own_rank : "0") != 0 ||
        calls++ < strtol(skipped, NULL, 10))
        return false;
    if (strcmp(action, "fail") == 0) {
        errno = EBUSY;
        return true;
    }
    if (strcmp(action, "die") == 0)
        raise(SIGKILL);
    else if (strcmp(action, "vanish") == 0)
        _Exit(0);
    else if (strcmp(action, "freeze") == 0)
        raise(SIGSTOP);
    else
        pause_for(strcmp(action, "hang") == 0 ? 600000 : 200);
    return false;
}

__attribute__((constructor)) static void before_main(void) {
    spring("main");
}

// Each of these takes at most six arguments that fit a register, so one signature passes them on.
typedef intptr_t Word;
#define TRAPPED(symbol)                                                                            \
    Word trapped_##symbol(Word a, Word b, Word c, Word d, Word e, Word f) __asm__(#symbol);        \
    Word trapped_##symbol(Word a, Word b, Word c, Word d, Word e, Word f) {                        \
        if (spring(#symbol))                                                                       \
            return -1;                                                                             \
        return ((__typeof__(&trapped_##symbol))dlsym(RTLD_NEXT, #symbol))(a, b, c, d, e, f);       \
    }

TRAPPED(MPI_Init_thread)
TRAPPED(MPI_Comm_split)
TRAPPED(MPI_Win_allocate_shared)
TRAPPED(MPI_Finalize)
TRAPPED(fsync)
TRAPPED(remove)
