// Alone in its file, so that a test can link an emulation in its place.
#include "kernels/backends.h"

bool processor_has_avx512bf16(void) {
    return __builtin_cpu_supports("avx512bf16");
}
