#include "kernels/backends.h"

const char *const isa_names[] = {"auto", "scalar", "avx2", "avx512", "avx512bf16", "neon", NULL};

typedef bool (*Open)(Arena *arena, Kernels *kernels, Error *error);

// NULL if this build or this processor lacks the instruction set.
static Open find_backend(Isa isa) {
#ifdef __x86_64__
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (avx512 && processor_has_avx512bf16() &&
        (isa == ISA_AVX512_BF16 || (isa == ISA_AUTO && avx512bf16_is_faster())))
        return avx512bf16_open;
    if (avx512 && (isa == ISA_AUTO || isa == ISA_AVX512))
        return avx512_open;
    if (avx2 && (isa == ISA_AUTO || isa == ISA_AVX2))
        return avx2_open;
#elif defined(__aarch64__)
    if (isa == ISA_AUTO || isa == ISA_NEON)
        return neon_open;
#endif
    return isa == ISA_AUTO || isa == ISA_SCALAR ? reference_open : NULL;
}

bool isa_available(Isa isa) {
    return find_backend(isa) != NULL;
}

KernelLimits kernels_least_limits(void) {
    return (KernelLimits){.format = FORMAT_BF16,
                          .rows = 1,
                          .sample_rows = 1,
                          .depth = 1,
                          .vocabulary = 1,
                          .context = 1,
                          .heads = {.query_count = 1, .kv_count = 1, .size = 2, .group_size = 1}};
}

bool kernels_open(Arena *arena, Device *device, Isa isa, bool exact, KernelLimits limits,
                  Kernels *kernels, Error *error) {
    *kernels = (Kernels){.device = device, .limits = limits, .attention_dot = limits.dot};
#if LOCKSTEP_HAS_CUDA
    if (device->kind == DEVICE_CUDA)
        return cuda_open(arena, exact, kernels, error);
#endif
    (void)exact; // a CPU's fastest kernels are the exact ones
    Open open = find_backend(isa);
    if (!open)
        return BAD_INPUT(error, "--isa %s is not available with this processor and build",
                         isa_names[isa]);
    return open(arena, kernels, error);
}

void kernels_matmul_swiglu(const Kernels *k, Tensor out, Tensor gate_up, Tensor x, Matrix weight) {
    if (k->matmul_swiglu && k->matmul_swiglu(k, out, x, weight))
        return;
    k->matmul(k, gate_up, x, weight);
    k->swiglu(k, out, tensor_cols(gate_up, 0, out.cols), tensor_cols(gate_up, out.cols, out.cols));
}

void kernels_rope_attention(const Kernels *k, Tensor out, Tensor queries, KvPages cache, Tensor qkv,
                            Heads heads, const Row *rows, const float *rotations, int longest) {
    if (k->rope_attention &&
        k->rope_attention(k, out, queries, cache, qkv, heads, rows, rotations, longest))
        return;
    k->rope_store(k, queries, cache, qkv, heads, rows, rotations);
    k->attention(k, out, queries, cache, heads, rows, longest);
}
