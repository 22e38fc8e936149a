// Alone in its file, so that a test can link an emulation in its place.
#include "kernels/backends.h"

#include <cpuid.h>

bool processor_has_avx512bf16(void) {
    return __builtin_cpu_supports("avx512bf16");
}

// Only where that has been measured. gcc 12 has no names for these families.
bool avx512bf16_is_faster(void) {
    enum { ZEN_4 = 0x19, ZEN_5 = 0x1a }; // Zen 3 shares the first, but lacks the instruction
    unsigned version, unused;
    if (!__builtin_cpu_is("amd") || !__get_cpuid(1, &version, &unused, &unused, &unused))
        return false;
    unsigned family = (version >> 8 & 0xf) + (version >> 20 & 0xff);
    return family == ZEN_4 || family == ZEN_5;
}
