# Every arm64 processor has NEON, so there are no flags and nothing to check.
add_cpu_kernels(neon kernels/arm/neon.h)
