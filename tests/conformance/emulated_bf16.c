// Replaces kernels/x86/avx512bf16.c beside a product.c that is compiled with emulated_bf16.h.
#include "kernels/backends.h"

#include <stdlib.h>

bool emulate_wrong_order;

bool processor_has_avx512bf16(void) {
    emulate_wrong_order = getenv("EMULATE_WRONG_ORDER") != NULL;
    return true;
}

bool avx512bf16_is_faster(void) {
    return false;
}
