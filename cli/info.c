// lockstep info
#include "cli/command.h"
#include "device/system.h"
#include "generate/result.h"

#include <sched.h>
#include <sys/utsname.h>

#ifdef __clang__
#define COMPILER __VERSION__
#else
#define COMPILER "GCC " __VERSION__
#endif

static void write_build(Buffer *out) {
    char mpi[128];
    world_library_version(mpi, sizeof mpi);
    buffer_printf(out, "lockstep:   " LOCKSTEP_VERSION "\n");
    buffer_printf(out, "formats:    arithmetic %d, result %d, trace %d\n", ARITHMETIC_VERSION,
                  RESULT_FORMAT, TRACE_FORMAT);
    buffer_printf(out, "build:      " LOCKSTEP_BUILD ", " COMPILER "\n");
    buffer_printf(out, "MPI:        %s\n", mpi);
    buffer_printf(out, "CUDA:       %s%s\n",
                  LOCKSTEP_HAS_CUDA ? LOCKSTEP_CUDA_VERSION : "not built",
                  LOCKSTEP_HAS_NCCL ? ", with NCCL" : "");
}

static void write_host(Buffer *out) {
    struct utsname system = {0};
    cpu_set_t allowed = {0};
    char processor[128];
    uname(&system);
    sched_getaffinity(0, sizeof allowed, &allowed);
    system_processor_name(processor, sizeof processor);
    buffer_printf(out, "system:     %s %s %s\n", system.sysname, system.release, system.machine);
    buffer_printf(out, "CPU:        %s, %d processors, %.1f GB free\n", processor,
                  CPU_COUNT(&allowed), (double)system_available_bytes() / 1e9);
    buffer_printf(out, "isa:       ");
    for (Isa isa = ISA_SCALAR; isa_names[isa]; isa++)
        if (isa_available(isa))
            buffer_printf(out, " %s", isa_names[isa]);
    buffer_printf(out, "\n");
}

// A GPU's failure belongs in the report, so it is no error here.
static void write_gpus(Buffer *out) {
    int count = 0;
    const char *why_none = "";
    Error failure;
    if (!device_count_cuda(&count, &why_none, &failure))
        buffer_printf(out, "GPU:        failed (%s)\n", failure.message);
    else if (count == 0)
        buffer_printf(out, "GPU:        none (%s)\n", why_none);
    for (int index = 0; index < count; index++) {
        Arena arena = {0};
        Device *gpu;
        if (device_open_cuda(&arena, index, &gpu, &failure))
            buffer_printf(out, "GPU %d:      %s, %s at %s, %.1f GB free\n", index, gpu->name,
                          gpu->uuid, gpu->pci, (double)gpu->free_bytes(gpu) / 1e9);
        else
            buffer_printf(out, "GPU %d:      failed (%s)\n", index, failure.message);
        arena_release(&arena);
    }
}

void info_write(Buffer *out) {
    write_build(out);
    write_host(out);
    write_gpus(out);
}

static bool run_info(Invocation *invocation, Error *error) {
    TRY(parse_arguments(invocation, (const OptionGroup[]){{0}}, NULL, error));
    if (invocation->world->rank != 0)
        return true;
    Buffer *out = buffer_new(invocation->arena, error);
    TRY(out);
    info_write(out);
    return buffer_check(out, error) && print_result(invocation, buffer_text(out), error);
}

const Command info_command = {"info", "Print versions, the CPU, GPUs and build options", "",
                              "  lockstep info\n", run_info};
