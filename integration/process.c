// A keeper process stands between the runner and the command. Orphans become its children, so it
// finds even those that left their process group, as MPI ranks and daemons do.
#include "integration/process.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

// The first lets mpirun remove its shared memory. The second ends the wait for a process that is
// stuck in a driver.
static const double grace_seconds = 3, kill_seconds = 30;

static volatile sig_atomic_t interruption, running_keeper;

static void interrupt(int signal_number) {
    int saved = errno;
    interruption = signal_number;
    if (running_keeper)
        kill(running_keeper, SIGTERM);
    errno = saved;
}

void process_catch_interruptions(void) {
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction old, action = {.sa_handler = interrupt, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        if (sigaction(signals[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(signals[i], &action, NULL);
}

int process_interruption(void) {
    return interruption;
}

static pid_t parent_of(pid_t process) {
    char path[64], line[512] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", (int)process);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return 0;
    ssize_t size = read(descriptor, line, sizeof line - 1);
    close(descriptor);
    // The line reads "PID (NAME) STATE PARENT", and a name may hold anything.
    const char *name_end = size > 0 ? strrchr(line, ')') : NULL;
    return name_end ? (pid_t)strtol(name_end + strlen(") S"), NULL, 10) : 0;
}

static void signal_children(int signal_number, pid_t spared_group) {
    DIR *processes = opendir("/proc");
    if (!processes)
        return;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
        if (process > 0 && parent_of(process) == getpid() && getpgid(process) != spared_group)
            kill(process, signal_number);
    }
    closedir(processes);
}

static bool has_children(void) {
    pid_t reaped;
    while ((reaped = waitpid(-1, NULL, WNOHANG)) > 0)
        continue;
    return reaped == 0;
}

static void end_descendants(pid_t group) {
    if (!has_children())
        return;
    kill(-group, SIGTERM);
    signal_children(SIGTERM, group); // a second SIGTERM would make mpirun skip its clean-up
    for (double start = clock_seconds(); has_children(); clock_sleep(0.01)) {
        double waited = clock_seconds() - start;
        if (waited > kill_seconds)
            return;
        if (waited > grace_seconds)
            signal_children(SIGKILL, 0);
    }
}

// Returns 0 or an errno.
static int spawn(const Process *process, pid_t *child) {
    const int writing = O_WRONLY | O_CREAT | O_TRUNC;
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, process->output_path, writing, 0666);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, process->log_path, writing, 0666);
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);
    int cause = posix_spawnp(child, process->arguments[0], &files, &attributes, process->arguments,
                             process->environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return cause;
}

static ProcessExit await(pid_t child, double deadline, const sigset_t *awaited) {
    for (;;) {
        int status;
        if (waitpid(child, &status, WNOHANG) == child)
            return WIFEXITED(status) ? (ProcessExit){PROCESS_EXITED, WEXITSTATUS(status)}
                                     : (ProcessExit){PROCESS_KILLED, WTERMSIG(status)};
        double left = deadline - clock_seconds();
        if (left <= 0)
            return (ProcessExit){PROCESS_TIMED_OUT};
        struct timespec pause = {.tv_nsec = (long)(MIN(left, 0.5) * 1e9)};
        if (sigtimedwait(awaited, NULL, &pause) == SIGTERM)
            return (ProcessExit){PROCESS_INTERRUPTED};
    }
}

static ProcessExit keep(const Process *process, pid_t runner, const sigset_t *awaited) {
    setsid(); // the terminal's Ctrl-C then reaches only the runner, which passes it on
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != runner || interruption)
        return (ProcessExit){PROCESS_INTERRUPTED};
    pid_t child;
    int cause = spawn(process, &child);
    if (cause)
        return (ProcessExit){PROCESS_NOT_STARTED, cause};
    ProcessExit ending = await(child, clock_seconds() + process->timeout_seconds, awaited);
    end_descendants(child);
    return ending;
}

static bool run_keeper(const Process *process, ProcessExit *shared, Error *error) {
    sigset_t awaited, before;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGTERM);
    signal(SIGCHLD, SIG_DFL); // if it were ignored, no exit code would be kept
    pthread_sigmask(SIG_BLOCK, &awaited, &before);
    pid_t runner = getpid(), keeper = fork();
    if (keeper == 0) {
        *shared = keep(process, runner, &awaited);
        _exit(0);
    }
    int cause = errno, status = 0;
    running_keeper = MAX(keeper, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (keeper < 0)
        return BROKEN(error, "cannot start a process: %s", strerror(cause));
    if (interruption)
        kill(keeper, SIGTERM);
    while (waitpid(keeper, &status, 0) < 0 && errno == EINTR)
        continue;
    running_keeper = 0;
    if (WIFSIGNALED(status))
        *shared = (ProcessExit){PROCESS_KILLED, WTERMSIG(status)};
    return true;
}

bool process_run(const Process *process, ProcessExit *ending, Error *error) {
    ProcessExit *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return BROKEN(error, "cannot start a process: %s", strerror(errno));
    *shared = (ProcessExit){PROCESS_INTERRUPTED};
    bool ran = run_keeper(process, shared, error);
    *ending = *shared;
    munmap(shared, sizeof *shared);
    return ran;
}
