// The instruction set that this folder is being compiled for. Its header gives:
//   ISA_NAME, ISA_OPEN   its name, and its function in kernels/backends.h
//   Vector, LANES        a register of floats, and how many it holds
//   TILE_ROWS            the rows of two Vectors each that leave four registers free
//   vector_broadcast(x)
//   vector_fma(a, b, sum)          a * b + sum, for one float b
//   vector_multiply_halves(a, b)   in each 64-bit lane, the product of the two low halves
//   vector_truncate(x)             to 32-bit integers, toward zero; anything if out of range
//   vector_max_shorts(a, b)        of signed 16-bit lanes
//   vector_dot_pairs(a, b, sum)    optional: two fma on each lane's pair of bf16, the odd one first
#pragma once

#include VECTOR_HEADER

#include <stdint.h>
#include <string.h>

// Gives a function a linker name of its own for each instruction set.
#define PER_ISA(name) __asm__(ISA_NAME "_" #name)

// For a function whose constant arguments must shape its code.
#define TEMPLATE static inline __attribute__((always_inline))

// For a loop over registers.
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

typedef uint32_t VectorBits __attribute__((vector_size(sizeof(Vector))));
typedef int16_t VectorShorts __attribute__((vector_size(sizeof(Vector))));

TEMPLATE VectorShorts vector_larger_shorts(VectorShorts a, VectorShorts b) {
    return (VectorShorts)vector_max_shorts(a, b);
}

TEMPLATE Vector vector_load(const void *from) {
    Vector vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

TEMPLATE void vector_store(void *to, Vector vector) {
    memcpy(to, &vector, sizeof vector);
}
