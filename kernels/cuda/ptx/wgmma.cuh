// A warpgroup's instructions for tensor cores. They need sm_90a.
#pragma once

#include "kernels/cuda/warpgroup.cuh"

// clang-format off
#define NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NAMES_32 NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_48 NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define NAMES_64 NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_128 NAMES_64 \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, " \
    "%49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_256 NAMES_128 \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, " \
    "%81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, " \
    "%98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, " \
    "%113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

#define SUMS_8(j) "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
#define SUMS_16(j) SUMS_8(j), SUMS_8((j) + 1)
#define SUMS_32(j) SUMS_16(j), SUMS_16((j) + 2)
#define SUMS_48(j) SUMS_32(j), SUMS_16((j) + 4)
#define SUMS_64(j) SUMS_32(j), SUMS_32((j) + 4)
#define SUMS_128(j) SUMS_64(j), SUMS_64((j) + 8)
#define SUMS_256(j) SUMS_128(j), SUMS_128((j) + 16)

// The inputs' numbers follow those of the sums.
#define WGMMA(COLS, TYPES, TRANSPOSITIONS, CONTINUES, OPERANDS, ...)                               \
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, " CONTINUES ", 0;\n"                            \
                 "wgmma.mma_async.sync.aligned.m64n" #COLS TYPES " {" NAMES_##COLS "}, "           \
                 OPERANDS ", p, 1, 1" TRANSPOSITIONS ";\n}"                                        \
                 : SUMS_##COLS(0) : "r"(continues), __VA_ARGS__)

#define DEFINE_GROUP_STEP(COLS, ...)                                                               \
    template <Terms TERMS>                                                                         \
    __device__ __forceinline__ void start_group_step(Chains<COLS> &chains, uint64_t left,          \
                                                     uint64_t right, int continues) {              \
        auto &sums = chains.sums;                                                                  \
        if constexpr (TERMS == Terms::BF16)                                                        \
            WGMMA(COLS, "k16.f32.bf16.bf16", ", 0, 0", __VA_ARGS__, "l"(left), "l"(right));        \
        else if constexpr (TERMS == Terms::BF16_COLUMNS)                                           \
            WGMMA(COLS, "k16.f32.bf16.bf16", ", 1, 1", __VA_ARGS__, "l"(left), "l"(right));        \
        else if constexpr (TERMS == Terms::E4M3)                                                   \
            WGMMA(COLS, "k32.f32.e4m3.e4m3", "", __VA_ARGS__, "l"(left), "l"(right));              \
        else                                                                                       \
            WGMMA(COLS, "k32.f32.e5m2.e4m3", "", __VA_ARGS__, "l"(left), "l"(right));              \
    }

#define HELD_OPERANDS                                                                              \
    "r"(left.pairs[0]), "r"(left.pairs[1]), "r"(left.pairs[2]), "r"(left.pairs[3]), "l"(right)

#define DEFINE_HELD_GROUP_STEP(COLS, ...)                                                          \
    template <Terms TERMS>                                                                         \
    __device__ __forceinline__ void start_group_step(Chains<COLS> &chains, const Fragment &left,   \
                                                     uint64_t right, int continues) {              \
        auto &sums = chains.sums;                                                                  \
        if constexpr (TERMS == Terms::BF16)                                                        \
            WGMMA(COLS, "k16.f32.bf16.bf16", ", 0", __VA_ARGS__, HELD_OPERANDS);                   \
        else                                                                                       \
            WGMMA(COLS, "k16.f32.bf16.bf16", ", 1", __VA_ARGS__, HELD_OPERANDS);                   \
    }

// One step of GROUP_ROWS x COLS chains, of which each warp holds STEP_ROWS rows. Unless it
// `continues`, they start from zero.
DEFINE_GROUP_STEP(16, "%8", "%9, %10")
DEFINE_GROUP_STEP(32, "%16", "%17, %18")
DEFINE_GROUP_STEP(48, "%24", "%25, %26")
DEFINE_GROUP_STEP(64, "%32", "%33, %34")
DEFINE_GROUP_STEP(128, "%64", "%65, %66")
DEFINE_GROUP_STEP(256, "%128", "%129, %130")

// The same in bf16, with each warp's rows of the left operand in its registers.
DEFINE_HELD_GROUP_STEP(64, "%32", "{%33, %34, %35, %36}, %37")
DEFINE_HELD_GROUP_STEP(128, "%64", "{%65, %66, %67, %68}, %69")
// clang-format on

// Keeps the compiler from moving any use of the chains across this point.
template <int COLS> __device__ __forceinline__ void pin(Chains<COLS> &chains) {
    chains.each([](int, int, float &sum) { asm volatile("" : "+f"(sum)::"memory"); });
}

__device__ __forceinline__ void begin_step_batch() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void end_step_batch() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int NEWEST> __device__ __forceinline__ void await_step_batches_but() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(NEWEST) : "memory");
}

// As __syncthreads, whose barrier is number 0.
__device__ __forceinline__ void synchronize_group() {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + threadIdx.x / GROUP_THREADS), "n"(GROUP_THREADS)
                 : "memory");
}
