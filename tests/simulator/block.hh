// Runs a thread block on one host thread. A warp goes on until all of its lanes wait, so that a
// missing barrier shows as a wrong result.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <vector_types.h>

extern uint3 threadIdx, blockIdx;
extern dim3 gridDim;

namespace simulator {

constexpr unsigned LANES = 32;
constexpr int POISON = -1; // bytes of it are NaN in every format

// Ends the process if a rule of the hardware is broken.
void require(bool holds, const char *rule);

// Asynchronous work, which is put off until its thread waits for it.
class Batches {
  public:
    void add(std::function<void()> work) {
        pending.emplace_back(ended, std::move(work));
    }

    void end_batch() {
        ended++;
    }

    void finish_all_but(size_t newest) {
        for (; !pending.empty() && pending.front().first + newest < ended; pending.pop_front())
            pending.front().second();
    }

    bool is_empty() const {
        return pending.empty();
    }

  private:
    std::deque<std::pair<size_t, std::function<void()>>> pending; // with the number of its batch
    size_t ended = 0;
};

struct Thread {
    Batches copies, products;
    bool awaited_inputs = false, fenced_products = false;
};

Thread &this_thread();

// Lets the others run until the word changes.
void await_change(const uint64_t &word);

// Lets every other warp go as far as it can.
void yield();

enum class Team { WARP, WARPGROUP, BLOCK };

// Waits for the whole team. The last to arrive gets all their records before another goes on, and
// the others get NULL.
void *const *arrive(Team team, void *record);

template <class Record, class Combine> void meet(Team team, Record &own, Combine combine) {
    if (void *const *records = arrive(team, &own))
        combine(reinterpret_cast<Record *const *>(records));
}

unsigned block_size();

// The shared memory that the launch reserved, and its addresses as the instructions take them.
constexpr unsigned FIRST_SHARED_ADDRESS = 1040; // only a multiple of 16 is promised
char *shared_at(unsigned address);

struct Launch {
    dim3 blocks;
    unsigned threads;
    size_t shared_bytes;
    bool starts_early;
    std::function<void()> kernel;
};

// Blocks run one after another. They, and their warps, go forwards or backwards by a seeded coin.
void run_grid(const Launch &launch);

} // namespace simulator
