// Only the simulator can tell whether the library, which reports no count, launches graphs.
#include "include/lockstep.h"
#include "tests/simulator/stream.hh"

#include <csetjmp>
#include <cstdarg>

extern "C" {
#include <cmocka.h>
}

namespace {

int graphs_in_eight_tokens(uint64_t flags) {
    const int32_t prompt[] = {1, 2, 3};
    lockstep_request request{};
    request.size = sizeof request;
    request.prompt = prompt;
    request.prompt_count = std::size(prompt);
    request.max_new_tokens = 8;
    lockstep_model_options options{};
    options.size = sizeof options;
    options.device = "cuda";
    options.flags = flags;
    lockstep_job *job;
    lockstep_model *model;
    int before = simulator::graph_launches;
    assert_int_equal(lockstep_job_open(nullptr, &job), LOCKSTEP_OK);
    assert_int_equal(lockstep_model_open(job, "builtin", &options, &model), LOCKSTEP_OK);
    assert_int_equal(lockstep_generate(model, &request, 1, nullptr, nullptr), LOCKSTEP_OK);
    lockstep_model_close(model);
    lockstep_job_close(job);
    return simulator::graph_launches - before;
}

// The prompt's pass and three more come before the recording.
void a_model_decodes_in_graphs(void **) {
    assert_int_equal(graphs_in_eight_tokens(0), 4);
}

void its_flag_stops_them(void **) {
    assert_int_equal(graphs_in_eight_tokens(LOCKSTEP_NO_GRAPHS), 0);
}

} // namespace

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(a_model_decodes_in_graphs),
        cmocka_unit_test(its_flag_stops_them),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
