#include "kernels/backends.h"

const char *const isa_names[] = {"auto", "scalar", "avx2", "avx512", "avx512bf16", "neon", NULL};

bool isa_available(Isa isa) {
    return isa == ISA_AUTO || isa == ISA_SCALAR;
}

bool kernels_open(Arena *arena, Device *device, Isa isa, bool exact, KernelLimits limits,
                  Kernels *kernels, Error *error) {
    *kernels = (Kernels){.device = device, .limits = limits};
#if LOCKSTEP_HAS_CUDA
    if (device->kind == DEVICE_CUDA)
        return cuda_open(arena, exact, kernels, error);
#endif
    (void)exact; // a CPU's fastest kernels are the exact ones
    if (!isa_available(isa))
        return BAD_INPUT(error, "--isa %s is not available with this processor and build",
                         isa_names[isa]);
    return reference_open(arena, kernels, error);
}
