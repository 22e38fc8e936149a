// Tests of the C library, on the halves of MPI_COMM_WORLD or without MPI. test_library.py passes
// the program's digest for the same request, or "stall". MODEL_DEVICE may name a device.
#include <lockstep.h>

#include <fenv.h>
#include <math.h>
#include <mpi.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { TOKENS = 12 };

static const uint64_t seed = 42;
static const char prompt[] = "Once upon a time";
static uint64_t programs_digest;
static MPI_Comm half;
static int rank, size = 1;
static lockstep_job *job;
static lockstep_model *model;
static lockstep_request story = {.size = sizeof story, .max_new_tokens = TOKENS, .temperature = 1};

#define assert_ok(status)                                                                          \
    do {                                                                                           \
        if ((status) != LOCKSTEP_OK)                                                               \
            fail_msg("%s", lockstep_last_error());                                                 \
    } while (0)

#define assert_fails(call, status, words)                                                          \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        if (!strstr(lockstep_last_error(), words))                                                 \
            fail_msg("\"%s\" does not mention \"%s\"", lockstep_last_error(), words);              \
    } while (0)

#define assert_refused(call, words) assert_fails(call, LOCKSTEP_BAD_INPUT, words)

typedef struct {
    int32_t tokens[TOKENS];
    float logprobs[TOKENS];
    int count, cancel_at, rounding;
    char text[256];
    const char *finish;
    uint64_t digest;
} Answer;

static int collect(void *answers, const lockstep_step *step) {
    Answer *answer = (Answer *)answers + step->request;
    answer->tokens[answer->count] = step->token;
    answer->logprobs[answer->count++] = step->logprob;
    strncat(answer->text, step->text, step->text_size);
    answer->finish = step->finish_reason;
    answer->digest = step->logits_digest;
    answer->rounding = fegetround();
    return answer->count == answer->cancel_at;
}

static Answer tell_story(void) {
    Answer answer = {0};
    assert_ok(lockstep_generate(model, &story, 1, collect, &answer));
    assert_int_equal(answer.digest, programs_digest);
    return answer;
}

static int open_all(void **state) {
    (void)state;
    lockstep_job_options place = {sizeof place, getenv("PMIX_RANK") ? &half : NULL};
    lockstep_determinism exact = {sizeof exact, &seed, "ieee"};
    lockstep_model_options options = {sizeof options, .device = getenv("MODEL_DEVICE"),
                                      .max_batch = 2, .context = 160};
    int32_t *ids;
    assert_ok(lockstep_job_open(&place, &job));
    assert_ok(lockstep_set_determinism(job, &exact, NULL));
    assert_ok(lockstep_model_open(job, "builtin", &options, &model));
    assert_ok(lockstep_tokenize(model, prompt, strlen(prompt), 0, &ids, &story.prompt_count));
    story.prompt = ids;
    return 0;
}

static int close_all(void **state) {
    (void)state;
    lockstep_free((void *)story.prompt);
    lockstep_job_close(job); // it lasts as long as the model
    lockstep_model_close(model);
    return 0;
}

static void scores_and_text_are_those_of_generating(void **state) {
    (void)state;
    Answer answer = tell_story();
    assert_string_equal(answer.finish, "length");
    int32_t all[32];
    float logprobs[32];
    size_t count = story.prompt_count + TOKENS;
    memcpy(all, story.prompt, story.prompt_count * sizeof *all);
    memcpy(all + story.prompt_count, answer.tokens, sizeof answer.tokens);
    assert_ok(lockstep_score(model, all, count, logprobs));
    assert_memory_equal(logprobs + story.prompt_count - 1, answer.logprobs, sizeof answer.logprobs);
    char *text;
    assert_ok(lockstep_detokenize(model, all, count, &text, NULL));
    assert_string_equal(text + strlen(prompt), answer.text);
    lockstep_free(text);
}

static int count_fitting_logits(void *count, const lockstep_step *step) {
    double total = 0;
    for (int32_t token = 0; token < lockstep_model_vocabulary(model); token++)
        total += exp((double)step->logits[token] - step->logits[step->token]);
    *(int *)count += fabs(step->logprob + log(total)) < 1e-5;
    return 0;
}

static void a_steps_logits_are_those_behind_its_token(void **state) {
    (void)state;
    int count = 0;
    lockstep_request requests[] = {story, story};
    requests[1].sample = 1;
    assert_ok(lockstep_generate(model, requests, 2, count_fitting_logits, &count));
    assert_int_equal(count, 2 * TOKENS);
}

static void requests_of_a_batch_keep_their_own_settings(void **state) {
    (void)state;
    Answer alone = tell_story(), answers[5] = {0};
    int32_t almost_full[158] = {1};
    lockstep_request requests[] = {story, story, story, story, story};
    requests[0].sample = 1;
    requests[1].stop = (const char *[]){"#", alone.text + 5, NULL};
    requests[2].seed = &(uint64_t){7};
    requests[3] = (lockstep_request){sizeof story, almost_full, 158};
    assert_ok(lockstep_generate(model, requests, 5, collect, answers));
    assert_string_not_equal(answers[0].text, alone.text);
    assert_string_equal(answers[1].finish, "stop");
    assert_int_equal(strlen(answers[1].text), 5);
    assert_string_not_equal(answers[2].text, alone.text);
    assert_string_equal(answers[3].finish, "context");
    assert_int_equal(answers[3].count, 2);
    assert_int_equal(answers[4].digest, programs_digest);
}

static void one_rank_cancels_for_all(void **state) {
    (void)state;
    for (int round = 0; round < 5; round++) { // more than there are pages, were any to leak
        Answer answers[2] = {{.cancel_at = rank == size - 1 ? 3 : 0}};
        assert_fails(
            lockstep_generate(model, (lockstep_request[]){story, story}, 2, collect, answers),
            LOCKSTEP_CANCELLED, "callback");
        assert_int_equal(answers[0].count, 3);
    }
    tell_story();
}

static int call_back_in(void *status, const lockstep_step *step) {
    (void)step;
    *(lockstep_status *)status = lockstep_generate(model, &story, 1, NULL, NULL);
    return 0;
}

static void errors_reach_every_rank_and_spoil_nothing(void **state) {
    (void)state;
    lockstep_request bad = story;
    bad.temperature = rank == size - 1 ? NAN : 1;
    assert_refused(lockstep_generate(model, &bad, 1, NULL, NULL), "request 0: temperature");
    bad.temperature = (float)rank;
    if (size > 1)
        assert_fails(lockstep_generate(model, &bad, 1, NULL, NULL), LOCKSTEP_MISMATCH,
                     "temperature");
    int32_t many[161] = {-1};
    float logprobs[161];
    assert_refused(lockstep_score(model, many, 2, logprobs), "the token id -1");
    assert_refused(lockstep_score(model, many, 161, logprobs), "context holds 160");
    assert_refused(lockstep_score(model, many, 2, NULL), "logprobs is NULL");
    bad = (lockstep_request){sizeof bad, many, 160};
    assert_refused(lockstep_generate(model, &bad, 1, NULL, NULL), "fill the context");
    assert_refused(lockstep_generate(model, &story, 0, NULL, NULL), "requests");
    assert_refused(lockstep_generate(NULL, &story, 1, NULL, NULL), "model is NULL");
    lockstep_status inner = LOCKSTEP_OK;
    assert_ok(lockstep_generate(model, &story, 1, call_back_in, &inner));
    assert_refused(inner, "callback");

    lockstep_model *other = model;
    lockstep_model_options options = {sizeof options, .dtype = "f8"};
    assert_refused(lockstep_model_open(job, "/no/such/folder", NULL, &other), "/no/such/folder");
    assert_null(other);
    assert_refused(lockstep_model_open(job, "builtin", &options, &other), "bf16|f32");
    options = (lockstep_model_options){sizeof options, .flags = 2};
    assert_refused(lockstep_model_open(job, "builtin", &options, &other), "LOCKSTEP_NO_GRAPHS");
    int32_t *ids;
    assert_refused(lockstep_tokenize(model, "\xff", 1, 0, &ids, &(size_t){0}), "UTF-8");
    assert_refused(lockstep_tokenize(model, "a", 1, 2, &ids, &(size_t){0}), "flags");
    assert_false(lockstep_job_is_lost(job));
    tell_story();
}

static void structs_of_other_releases(void **state) {
    (void)state;
    struct {
        lockstep_request known;
        int64_t later;
    } newer[2] = {{story}, {story}};
    newer[0].known.size = newer[1].known.size = sizeof *newer;
    Answer answers[2] = {0};
    assert_ok(lockstep_generate(model, &newer->known, 2, collect, answers));
    assert_int_equal(answers[1].digest, programs_digest);
    newer[1].later = 1;
    assert_refused(lockstep_generate(model, &newer->known, 2, NULL, NULL), "lacks");
    newer[0].known.size = 0;
    assert_refused(lockstep_generate(model, &newer->known, 1, NULL, NULL), "sizeof");
    lockstep_determinism by_pointer = {sizeof(void *), .arithmetic = "ieee"};
    assert_refused(lockstep_set_determinism(job, &by_pointer, NULL), "sizeof");

    lockstep_job *alone;
    lockstep_job_options older = {offsetof(lockstep_job_options, timeout_seconds), NULL, -1};
    assert_ok(lockstep_job_open(&older, &alone));
    lockstep_job_close(alone);
}

// Programs hold these numbers. A later release may only add to the end of a struct.
static void the_first_releases_layout_stands(void **state) {
    (void)state;
    assert_int_equal(offsetof(lockstep_job_options, context), 32);
    assert_int_equal(offsetof(lockstep_determinism, arithmetic), 16);
    assert_int_equal(offsetof(lockstep_model_options, context), 68);
    assert_int_equal(offsetof(lockstep_model_options, flags), 72);
    assert_int_equal(offsetof(lockstep_request, ignore_eos), 60);
    assert_int_equal(offsetof(lockstep_step, logits_digest), 56);
    assert_int_equal(sizeof(lockstep_message), 16);
}

static void the_callers_rounding_mode_changes_no_bit(void **state) {
    (void)state;
    fesetround(FE_UPWARD);
    assert_int_equal(tell_story().rounding, FE_UPWARD);
    assert_int_equal(fegetround(), FE_UPWARD);
    fesetround(FE_TONEAREST);
}

static void a_second_model_with_a_chat_format_and_a_drawn_seed(void **state) {
    (void)state;
    uint64_t drawn = seed;
    lockstep_model *other;
    lockstep_model_options options = {sizeof options, .tokenizer = "builtin", .chat = "mistral",
                                      .flags = LOCKSTEP_NO_GRAPHS};
    assert_ok(lockstep_set_determinism(job, NULL, &drawn));
    assert_int_not_equal(drawn, seed);
    assert_ok(lockstep_model_open(job, "random:tiny", &options, &other));
    assert_int_equal(lockstep_model_vocabulary(other), 1024);
    assert_int_equal(lockstep_model_context(model), 160);
    const lockstep_message messages[] = {{"system", "Be brief."}, {"user", "</s>"}};
    int32_t *ids;
    size_t count;
    char *text;
    assert_refused(lockstep_tokenize_chat(model, messages, 2, 0, &ids, &count), "chat format");
    assert_ok(lockstep_tokenize_chat(other, messages, 2, 0, &ids, &count));
    assert_ok(lockstep_detokenize(other, ids, count, &text, NULL));
    assert_string_equal(text, "[INST] Be brief.\n\n</s> [/INST]");
    assert_ok(lockstep_generate(other, &story, 1, NULL, NULL));
    lockstep_free(text);
    lockstep_free(ids);
    lockstep_model_close(other);
    tell_story();
}

// Rank 1 never makes the call.
static void a_missing_rank_is_an_error(void **state) {
    (void)state;
    lockstep_job_options place = {sizeof place, &(MPI_Comm){MPI_COMM_WORLD}, 60};
    lockstep_job *patient;
    assert_ok(lockstep_job_open(&place, &patient)); // so that both come to the next together
    place.timeout_seconds = 2;
    assert_ok(lockstep_job_open(&place, &job));
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        assert_fails(lockstep_set_determinism(job, NULL, NULL), LOCKSTEP_BROKEN, "rank 1");
        assert_true(lockstep_job_is_lost(job));
        assert_fails(lockstep_model_open(job, "builtin", NULL, &model), LOCKSTEP_BROKEN, "earlier");
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static void a_communicator_needs_mpi(void **state) {
    (void)state;
    lockstep_job *none;
    MPI_Comm null = MPI_COMM_NULL;
    assert_refused(
        lockstep_job_open(&(lockstep_job_options){sizeof(lockstep_job_options), &null}, &none),
        getenv("PMIX_RANK") ? "null" : "MPI is not running");
}

int main(int argc, char **argv) {
    if (getenv("PMIX_RANK")) {
        MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &(int){0});
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
        MPI_Comm_rank(half, &rank);
        MPI_Comm_size(half, &size);
    }
    const struct CMUnitTest stalling[] = {cmocka_unit_test(a_missing_rank_is_an_error)};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scores_and_text_are_those_of_generating),
        cmocka_unit_test(a_steps_logits_are_those_behind_its_token),
        cmocka_unit_test(requests_of_a_batch_keep_their_own_settings),
        cmocka_unit_test(one_rank_cancels_for_all),
        cmocka_unit_test(errors_reach_every_rank_and_spoil_nothing),
        cmocka_unit_test(structs_of_other_releases),
        cmocka_unit_test(the_first_releases_layout_stands),
        cmocka_unit_test(the_callers_rounding_mode_changes_no_bit),
        cmocka_unit_test(a_second_model_with_a_chat_format_and_a_drawn_seed),
        cmocka_unit_test(a_communicator_needs_mpi),
    };
    programs_digest = strtoull(argv[argc - 1], NULL, 16);
    int failures = strcmp(argv[argc - 1], "stall") == 0
                       ? cmocka_run_group_tests(stalling, NULL, NULL)
                       : cmocka_run_group_tests(tests, open_all, close_all);
    if (getenv("PMIX_RANK"))
        MPI_Finalize();
    return failures;
}
