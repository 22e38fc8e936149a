// The end of each x86 vector header.
#pragma once

// Given the intrinsic, gcc reorders a tile's steps and then spills its sums.
static inline __attribute__((always_inline)) Vector vector_fma(Vector a, float b, Vector sum) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(vector_broadcast(b)));
    return sum;
}
