// The library on a GPU. Only the simulator can tell whether it launches graphs, since it reports no
// count.
#include "include/lockstep.h"
#include "tests/simulator/stream.hh"

#include <csetjmp>
#include <cstdarg>
#include <vector>

extern "C" {
#include <cmocka.h>
}

namespace {

struct Model {
    lockstep_job *job;
    lockstep_model *model;

    // Without an arithmetic, it runs in fast mode.
    Model(const char *device, const char *arithmetic, uint64_t flags) {
        const uint64_t seed = 1;
        lockstep_determinism exact{};
        exact.size = sizeof exact;
        exact.seed = &seed;
        exact.arithmetic = arithmetic;
        lockstep_model_options options{};
        options.size = sizeof options;
        options.device = device;
        options.flags = flags;
        assert_int_equal(lockstep_job_open(nullptr, &job), LOCKSTEP_OK);
        assert_int_equal(lockstep_set_determinism(job, &exact, nullptr), LOCKSTEP_OK);
        assert_int_equal(lockstep_model_open(job, "builtin", &options, &model), LOCKSTEP_OK);
    }

    ~Model() {
        lockstep_model_close(model);
        lockstep_job_close(job);
    }

    void generate(int tokens, lockstep_step_callback *on_step, void *context) const {
        const int32_t prompt[] = {1, 2, 3};
        lockstep_request request{};
        request.size = sizeof request;
        request.prompt = prompt;
        request.prompt_count = std::size(prompt);
        request.max_new_tokens = tokens;
        assert_int_equal(lockstep_generate(model, &request, 1, on_step, context), LOCKSTEP_OK);
    }
};

int graphs_in_eight_tokens(uint64_t flags) {
    int before = simulator::graph_launches;
    Model("cuda", nullptr, flags).generate(8, nullptr, nullptr);
    return simulator::graph_launches - before;
}

// The prompt's pass and three more come before the recording.
void a_model_decodes_in_graphs(void **) {
    assert_int_equal(graphs_in_eight_tokens(0), 4);
}

void its_flag_stops_them(void **) {
    assert_int_equal(graphs_in_eight_tokens(LOCKSTEP_NO_GRAPHS), 0);
}

int keep_first_logit(void *logits, const lockstep_step *step) {
    static_cast<std::vector<float> *>(logits)->push_back(step->logits[0]);
    return 0;
}

std::vector<float> first_logits_after_a_call_without_callback(const char *device) {
    Model model(device, "ieee", 0);
    std::vector<float> logits;
    model.generate(2, nullptr, nullptr);
    model.generate(3, keep_first_logit, &logits);
    return logits;
}

void a_callback_sees_the_cpus_logits(void **) {
    std::vector<float> logits = first_logits_after_a_call_without_callback("cuda");
    assert_int_equal(logits.size(), 3);
    assert_true(logits == first_logits_after_a_call_without_callback("cpu"));
}

} // namespace

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(a_model_decodes_in_graphs),
        cmocka_unit_test(its_flag_stops_them),
        cmocka_unit_test(a_callback_sees_the_cpus_logits),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
