#include "tests/simulator/block.hh"

#include "base/numbers.h"

#include <boost/context/fiber.hpp>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <utility>
#include <vector>

uint3 threadIdx, blockIdx;
dim3 gridDim;

namespace simulator {
namespace {

using boost::context::fiber;

constexpr unsigned MOST_THREADS = 1024, GROUP_SIZE = 4 * LANES;

struct Stack {
    unsigned index;

    boost::context::stack_context allocate() const {
        constexpr size_t bytes = (128 << 10) + 320; // uneven, to spread the stacks over the cache
        static char stacks[MOST_THREADS][bytes];
        boost::context::stack_context stack;
        stack.size = bytes;
        stack.sp = stacks[index] + bytes;
        return stack;
    }

    void deallocate(boost::context::stack_context &) const {}
};

struct Task {
    fiber own; // empty while it runs, and once it has ended
    const uint64_t *awaited;
    uint64_t seen;

    bool is_ready() const {
        return own && (!awaited || *awaited != seen);
    }
};

struct Meeting {
    uint64_t round;
    unsigned arrived;
};

unsigned thread_count;
uint64_t sweep; // over all warps
Thread threads[MOST_THREADS];
Task tasks[MOST_THREADS];
fiber scheduler;
void *records[MOST_THREADS];
Meeting meetings[3][MOST_THREADS / LANES]; // for each Team
std::vector<char> shared;

unsigned in_order(unsigned i, unsigned count, bool backwards) {
    return backwards ? count - 1 - i : i;
}

bool run_ready_lanes(unsigned warp, bool backwards) {
    bool ran = false;
    for (unsigned i = 0; i < LANES; i++) {
        threadIdx.x = warp * LANES + in_order(i, LANES, backwards);
        if (Task &task = tasks[threadIdx.x]; task.is_ready()) {
            task.own = std::move(task.own).resume();
            ran = true;
        }
    }
    return ran;
}

void run_block(const Launch &launch, bool backwards) {
    auto run_thread = [&](fiber &&caller) {
        scheduler = std::move(caller);
        this_thread().awaited_inputs = !launch.starts_early;
        launch.kernel();
        require(this_thread().awaited_inputs, "a thread must call await_inputs before it returns");
        require(this_thread().copies.is_empty() && this_thread().products.is_empty(),
                "a thread must wait for its copies and products before it returns");
        return std::move(scheduler);
    };
    std::fill(shared.begin(), shared.end(), POISON);
    for (unsigned i = 0; i < thread_count; i++)
        tasks[i] = {fiber(std::allocator_arg, Stack{i}, run_thread), nullptr, 0};
    for (bool ran = true; std::exchange(ran, false); sweep++)
        for (unsigned i = 0, warps = CEIL_DIV(thread_count, LANES); i < warps; i++)
            while (run_ready_lanes(in_order(i, warps, backwards), backwards))
                ran = true;
    for (threadIdx.x = 0; threadIdx.x < thread_count; threadIdx.x++)
        require(!tasks[threadIdx.x].own, "deadlock: a thread waits for what will never come");
}

} // namespace

void require(bool holds, const char *rule) {
    if (holds)
        return;
    fprintf(stderr, "simulator: %s (last at thread %u of block %u, %u, %u)\n", rule, threadIdx.x,
            blockIdx.x, blockIdx.y, blockIdx.z);
    abort();
}

Thread &this_thread() {
    return threads[threadIdx.x];
}

void await_change(const uint64_t &word) {
    tasks[threadIdx.x].awaited = &word;
    tasks[threadIdx.x].seen = word;
    scheduler = std::move(scheduler).resume();
}

void yield() {
    await_change(sweep);
}

void *const *arrive(Team team, void *record) {
    unsigned size = team == Team::WARP ? LANES : team == Team::BLOCK ? thread_count : GROUP_SIZE;
    unsigned index = threadIdx.x / size;
    Meeting &meeting = meetings[static_cast<int>(team)][index];
    records[threadIdx.x] = record;
    if (++meeting.arrived < size) {
        await_change(meeting.round);
        return nullptr;
    }
    meeting = {meeting.round + 1, 0};
    return &records[static_cast<size_t>(index) * size];
}

unsigned block_size() {
    return thread_count;
}

char *shared_at(unsigned address) {
    require(address - FIRST_SHARED_ADDRESS < shared.size(),
            "an address lies outside shared memory");
    return &shared[address - FIRST_SHARED_ADDRESS];
}

void run_grid(const Launch &launch) {
    static std::mt19937 coin;
    require(launch.threads - 1 < MOST_THREADS, "a block has 1 to 1,024 threads");
    gridDim = launch.blocks;
    thread_count = launch.threads;
    shared = std::vector<char>(launch.shared_bytes);
    bool blocks_backwards = coin() % 2;
    unsigned count = gridDim.x * gridDim.y * gridDim.z;
    for (unsigned i = 0; i < count; i++) {
        unsigned block = in_order(i, count, blocks_backwards);
        blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y,
                    block / gridDim.x / gridDim.y};
        run_block(launch, coin() % 2);
    }
}

} // namespace simulator
