// Places in shared memory that TMA fills in turn, and that warps give back when they are done.
#pragma once

#include "kernels/cuda/ptx/tma.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"

struct Place {
    int index = 0, lap = 0;

    __device__ void advance(int places) {
        if (++index == places)
            index = 0, lap++;
    }
};

template <int MOST_PLACES> struct Ring {
    Barrier filled[MOST_PLACES], emptied[MOST_PLACES];

    // The whole thread block calls it. `readers` counts the warps, or the threads, that release.
    __device__ void init(int readers) {
        if (threadIdx.x < MOST_PLACES) {
            filled[threadIdx.x].init(1);
            emptied[threadIdx.x].init(readers);
        }
        __syncthreads();
    }

    // One thread calls it, and gives the barrier to its copies.
    __device__ Barrier &start_filling(Place place, int bytes) {
        emptied[place.index].await(place.lap - 1);
        filled[place.index].arrive_expecting(bytes);
        return filled[place.index];
    }

    __device__ void await(Place place) {
        filled[place.index].await(place.lap);
    }

    // Each warp calls it, after `await`, if only its products have read the place.
    __device__ void release(Place place) {
        if (threadIdx.x % WARP == 0)
            emptied[place.index].arrive();
    }

    // One lane's release does not cover what the others have loaded.
    __device__ void release_by_thread(Place place) {
        emptied[place.index].arrive();
    }
};

// Runs a warpgroup's chains through `stages` places; start_stage() begins the steps at `place`. One
// stage is always under way, so a place is released a stage late.
template <class Sums, class AnyRing, class Start>
__device__ __forceinline__ void continue_chains(Sums &sums, AnyRing &ring, Place &place, int places,
                                                int stages, Start start_stage) {
    pin(sums);
    start_stage();
#pragma unroll 1
    for (int stage = 1; stage < stages; stage++) {
        Place previous = place;
        place.advance(places);
        start_stage();
        await_step_batches_but<1>();
        ring.release(previous);
    }
    await_step_batches_but<0>();
    pin(sums);
    ring.release(place);
    place.advance(places);
}
