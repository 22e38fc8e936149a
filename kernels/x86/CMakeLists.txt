# isa_available must check every extension that is named here.
set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mtune=skylake-avx512
                 -mprefer-vector-width=512)
add_cpu_kernels(avx2 kernels/x86/avx2.h -mavx2 -mfma -mtune=haswell)
add_cpu_kernels(avx512 kernels/x86/avx512.h ${avx512_flags})
add_cpu_kernels(avx512bf16 kernels/x86/avx512bf16.h ${avx512_flags})
target_sources(lockstep_core PRIVATE avx512bf16.c)
