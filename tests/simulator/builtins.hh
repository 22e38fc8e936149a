// What nvcc gives a kernel without being asked. Every simulated source starts with it.
#pragma once

#define __shared__ static
#include "tests/simulator/stream.hh"

#include <cmath>
#include <cstring>
#include <tuple>
#include <utility>

#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __forceinline__
#define __forceinline__ inline
#define cudaLaunchKernelEx launch_simulated

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel *kernel, cudaFuncAttribute attribute, int value) {
    return cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel), attribute, value);
}

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *found, Kernel *kernel) {
    return cudaFuncGetAttributes(found, reinterpret_cast<const void *>(kernel));
}

template <class... Parameters, class... Arguments>
cudaError_t launch_simulated(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                             const Arguments &...arguments) {
    return simulator::launch(
        *config, reinterpret_cast<const void *>(kernel),
        [kernel, copies = std::tuple<Parameters...>(arguments...)] { std::apply(kernel, copies); });
}

using std::isfinite;

template <class A, class B, class Common = std::common_type_t<A, B>> Common min(A a, B b) {
    static_assert(std::is_integral_v<Common>);
    return std::min<Common>(a, b);
}

template <class A, class B, class Common = std::common_type_t<A, B>> Common max(A a, B b) {
    static_assert(std::is_integral_v<Common>);
    return std::max<Common>(a, b);
}

inline float __uint_as_float(unsigned bits) {
    return __builtin_bit_cast(float, bits);
}

inline int __popc(unsigned bits) {
    return __builtin_popcount(bits);
}

inline int __clzll(uint64_t bits) {
    return bits ? __builtin_clzll(bits) : 64;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
    uint64_t bytes = uint64_t{high} << 32 | low;
    unsigned chosen = 0;
    for (int i = 0; i < 4; i++)
        chosen |= (bytes >> 8 * (choices >> 4 * i & 7) & 0xff) << 8 * i;
    return chosen;
}

// One thread runs at a time, so memory is coherent and every operation is atomic.
template <class T> T __ldcg(const T *address) {
    return *address;
}

inline void __threadfence() {}

inline unsigned atomicAdd(unsigned *word, unsigned amount) {
    return std::exchange(*word, *word + amount);
}

inline unsigned atomicMax(unsigned *word, unsigned value) {
    return std::exchange(*word, max(*word, value));
}

inline unsigned atomicInc(unsigned *word, unsigned last) {
    return std::exchange(*word, *word >= last ? 0 : *word + 1);
}

inline void __syncthreads() {
    simulator::arrive(simulator::Team::BLOCK, nullptr);
}

inline void __syncwarp() {
    simulator::arrive(simulator::Team::WARP, nullptr);
}

inline int __syncthreads_count(bool vote) {
    int count = vote;
    simulator::meet(simulator::Team::BLOCK, count, [](int *const *all) {
        int total = 0;
        for (unsigned i = 0; i < simulator::block_size(); i++)
            total += *all[i];
        for (unsigned i = 0; i < simulator::block_size(); i++)
            *all[i] = total;
    });
    return count;
}

inline bool __syncthreads_or(bool vote) {
    return __syncthreads_count(vote) > 0;
}

inline bool __syncthreads_and(bool vote) {
    return __syncthreads_count(!vote) == 0;
}

inline unsigned __ballot_sync(unsigned lanes, bool vote) {
    unsigned votes = vote;
    simulator::require(lanes == ~0U, "only whole warps vote here");
    simulator::meet(simulator::Team::WARP, votes, [](unsigned *const *all) {
        unsigned total = 0;
        for (unsigned i = 0; i < simulator::LANES; i++)
            total |= *all[i] << i;
        for (unsigned i = 0; i < simulator::LANES; i++)
            *all[i] = total;
    });
    return votes;
}

template <class T> T __shfl_sync(unsigned lanes, T value, unsigned source) {
    struct Shuffle {
        T given, taken;
        unsigned source;
    } own = {value, {}, source % simulator::LANES};
    simulator::require(lanes == ~0U, "only whole warps shuffle here");
    simulator::meet(simulator::Team::WARP, own, [](Shuffle *const *all) {
        for (unsigned i = 0; i < simulator::LANES; i++)
            all[i]->taken = all[all[i]->source]->given;
    });
    return own.taken;
}

template <class T> T __shfl_xor_sync(unsigned lanes, T value, unsigned mask) {
    return __shfl_sync(lanes, value, threadIdx.x ^ mask);
}

template <class T> T __shfl_up_sync(unsigned lanes, T value, unsigned distance) {
    unsigned lane = threadIdx.x % simulator::LANES;
    return __shfl_sync(lanes, value, lane >= distance ? lane - distance : lane);
}
