#include "tests/conformance/cases.h"
#include "tests/conformance/trial.h"

typedef enum { SPREAD, PEAKED, TIED, ZEROS, EXTREME, SOME_NOT_FINITE, LOGIT_KINDS } Logits;

typedef struct {
    int vocabulary;
    Logits logits;
    int first_request, rows;
} Shape;

// A given token of 0 stands for a random one, and a negative top-k counts back from the vocabulary.
static const SampleRequest settings[] = {
    {.given_token = CHOOSE_TOKEN, .temperature = 1, .top_p = 1},
    {.given_token = CHOOSE_TOKEN, .temperature = 0.7f, .top_k = 50, .top_p = 0.9f},
    {.given_token = CHOOSE_TOKEN, .temperature = 0, .top_k = 3, .top_p = 0.5f},
    {.given_token = CHOOSE_TOKEN, .temperature = 1, .top_p = 0.95f},
    {.given_token = CHOOSE_TOKEN, .temperature = 1.5f, .top_k = 2, .top_p = 1},
    {.given_token = 0, .temperature = 0.5f, .top_k = 1, .top_p = 0.1f},
    {.given_token = CHOOSE_TOKEN, .temperature = 1e-5f, .top_p = 1},
    {.given_token = CHOOSE_TOKEN, .temperature = 1e-40f, .top_k = 7, .top_p = 0.7f},
    {.given_token = CHOOSE_TOKEN, .temperature = 1, .top_k = 1, .top_p = 1},
    {.given_token = CHOOSE_TOKEN, .temperature = 2, .top_p = 1e-20f},
    {.given_token = CHOOSE_TOKEN, .temperature = 1, .top_k = -1, .top_p = 0x1.fffffep-1f},
    {.given_token = CHOOSE_TOKEN, .temperature = 1e30f, .top_k = 1500, .top_p = 0.5f},
    {.given_token = CHOOSE_TOKEN, .temperature = 0.3f, .top_k = INT32_MAX, .top_p = 0.3f},
};

enum { EVERY_REQUEST = 2 * COUNT_OF(settings) };

static SampleRequest make_request(Dice *dice, int number, int vocabulary) {
    SampleRequest request = settings[number % COUNT_OF(settings)];
    request.processed = number % 2;
    request.source.seed = roll(dice);
    request.source.stream = roll(dice);
    request.position = roll_below(dice, 1 << 20);
    if (request.given_token != CHOOSE_TOKEN)
        request.given_token = roll_below(dice, vocabulary);
    if (request.top_k < 0)
        request.top_k += vocabulary;
    return request;
}

static void fill_logits(Dice *dice, Tensor row, Logits kind) {
    static const float not_finite[] = {NAN, INFINITY, -INFINITY};
    float *logits = row.data;
    fill_values(dice, row, kind == TIED ? INTEGERS : kind == EXTREME ? WIDE : ORDINARY);
    for (int id = 0; id < row.cols; id++)
        if (kind == PEAKED)
            logits[id] = logits[id] * logits[id] * logits[id] * 8 - 70;
        else if (kind == ZEROS)
            logits[id] = logits[id] < -1.5f ? -1 : logits[id] * 0;
    if (kind == EXTREME) { // their difference overflows
        logits[roll_below(dice, row.cols)] = -3e38f;
        float other = roll_below(dice, 2) ? 3e38f : 0;
        logits[roll_below(dice, row.cols)] = other;
    }
    if (kind == SOME_NOT_FINITE && roll_below(dice, 3)) {
        int id = roll_below(dice, 2) ? row.cols - 1 : roll_below(dice, row.cols);
        logits[id] = not_finite[roll_below(dice, COUNT_OF(not_finite))];
    }
}

static void sample_scenario(Trial *trial, const void *context) {
    const Shape *shape = context;
    int rows = shape->rows;
    float *values = trial_alloc(trial, (size_t)rows * shape->vocabulary, sizeof *values);
    Tensor logits = tensor_dense(values, FORMAT_F32, rows, shape->vocabulary);
    SampleRequest *requests = trial_alloc(trial, rows, sizeof *requests);
    SampleResult *results = trial_alloc(trial, rows, sizeof *results);
    for (int row = 0; row < rows; row++) {
        fill_logits(&trial->dice, tensor_rows(logits, row, 1), shape->logits);
        requests[row] = make_request(&trial->dice, shape->first_request + row, logits.cols);
        // The structure's padding is compared too.
        size_t used = offsetof(SampleRequest, processed) + sizeof requests->processed;
        memset((char *)&requests[row] + used, 0, sizeof *requests - used);
        results[row] = (SampleResult){INT32_MAX / 2, 1};
    }
    logits = upload(trial, "logits", logits);
    results = upload_words(trial, "results", results, rows * sizeof *results);
    trial->k->sample(trial->k, results, logits,
                     upload_words(trial, "requests", requests, rows * sizeof *requests));
}

static void check(const Backend *backend, Shape shape) {
    KernelLimits limits = kernels_least_limits();
    limits.rows = limits.sample_rows = MAX(shape.rows, 1);
    limits.vocabulary = shape.vocabulary;
    conform(backend, limits, sample_scenario, &shape,
            "vocabulary %d, logits of kind %d, %d requests from number %d", shape.vocabulary,
            shape.logits, shape.rows, shape.first_request);
}

void sample_conforms(void **state) {
    static const int vocabularies[] = {1, 2, 3, 5, 31, 32, 33, 259, 1023, 1024, 1025, 4099};
    check(*state, (Shape){7, SPREAD, 0, 0});
    for (Logits logits = SPREAD; logits < LOGIT_KINDS; logits++) {
        for (size_t i = 0; i < COUNT_OF(vocabularies); i++)
            check(*state, (Shape){vocabularies[i], logits, 0, EVERY_REQUEST});
        check(*state, (Shape){49152, logits, 3 * (int)logits, 1});
        check(*state, (Shape){128256, logits, logits < TIED ? 13 * (int)logits : 8, 4});
    }
}
