#include "integration/accuracy/rule.h"

#include "base/progress.h"
#include "kernels/arithmetic.h"

#include <math.h>

// A tensor of zeros has an error of 1, and must not pass however poor the reference is.
#define LOOSEST_LIMIT 0.8

const Bounds f32_bounds = {.logits = 1e-4, .loss = 1e-5, .gradient = 1e-3, .vector = 1e-3};
const Bounds bf16_bounds = {.logits = 0.03, .loss = 0.005, .gradient = 0.25, .vector = 0.25};
// In a trained model, float8's noise on a norm's gradient can be as large as the gradient.
const Bounds float8_bounds = {.logits = 0.25, .loss = 0.05, .gradient = LOOSEST_LIMIT, .vector = 2};

const char *const accuracy_status_names[] = {
    [ACCURACY_PASS] = "pass",
    [ACCURACY_FAIL] = "fail_accuracy",
    [ACCURACY_FAIL_TO_RUN] = "fail_to_run",
    [ACCURACY_OUT_OF_MEMORY] = "OOM",
    [ACCURACY_REFERENCE_FAILED] = "eager_fail_to_run",
    [ACCURACY_REFERENCE_DIFFERS] = "eager_two_runs_differ",
    [ACCURACY_FP64_FAILED] = "fp64_failed",
};

// PyTorch's limit for a result whose reference is not finite.
#define LIMIT_WITHOUT_REFERENCE 0.04
enum { SMALL_TENSOR = 1000, ELEMENTS_PER_NOTE = 1 << 22 };

static double value_at(Values values, size_t index) {
    if (index % ELEMENTS_PER_NOTE == 0)
        progress_note();
    switch (values.type) {
    case ELEMENT_F64:
        return ((const double *)values.data)[index];
    case ELEMENT_F32:
        return ((const float *)values.data)[index];
    case ELEMENT_BF16:
        return from_bf16(((const uint16_t *)values.data)[index]);
    default:
        return from_f16(((const uint16_t *)values.data)[index]);
    }
}

bool values_check_finite(Values values, size_t count, const char *name, Error *error) {
    for (size_t i = 0; i < count; i++)
        if (!isfinite(value_at(values, i)))
            return BROKEN(error, "element %zu of %s is %s", i, name,
                          isnan(value_at(values, i)) ? "NaN" : "infinite");
    return true;
}

// A long double holds the square of any double.
typedef struct {
    long double base, other, difference, product;
} Sums;

static Sums sum_products(Values base, Values other, size_t count) {
    Sums sums = {0};
    for (size_t i = 0; i < count; i++) {
        long double a = value_at(base, i), b = value_at(other, i);
        sums.base += a * a;
        sums.other += b * b;
        sums.difference += (a - b) * (a - b);
        sums.product += a * b;
    }
    return sums;
}

// Where fp64 is all zeros there is nothing to divide by, so this is the plain RMS.
static double error_of(Sums sums, size_t count) {
    long double scale = sums.base > 0 ? sums.base : (long double)count;
    return sums.difference == 0 ? 0 : (double)sqrtl(sums.difference / scale);
}

static void judge_by_cosine(Values reference, Values result, TensorFinding *finding) {
    Sums sums = sum_products(reference, result, finding->count);
    long double lengths = sqrtl(sums.base * sums.other);
    finding->limit = 1 - LEAST_COSINE;
    finding->error = sums.difference == 0 ? 0
                     : lengths == 0       ? 1
                                          : (double)(1 - sums.product / lengths);
}

static double multiplier_for(Rule rule, bool half, const TensorFinding *finding) {
    if (rule.multiplier > 0)
        return rule.multiplier;
    // The error of one number, or of a vector with a few large ones, may be small by luck.
    if (finding->is_model_vector)
        return finding->role == ROLE_LOSS ? 10 : 8;
    return half || finding->count < SMALL_TENSOR || rule.tolerance >= 0.02 ? 3 : 2;
}

void judge_by_rule(Rule rule, bool half, Values golden, Values reference, Values result,
                   TensorFinding *finding) {
    size_t count = finding->count;
    if (rule.cosine) {
        judge_by_cosine(reference, result, finding);
        return;
    }
    Sums sums = sum_products(golden, result, count);
    finding->error = error_of(sums, count);
    finding->reference_error = error_of(sum_products(golden, reference, count), count);
    finding->limit = LIMIT_WITHOUT_REFERENCE;
    if (!isfinite(finding->reference_error))
        return;
    finding->multiplier = multiplier_for(rule, half, finding);
    finding->limit = finding->multiplier * finding->reference_error;
    if (sums.base > 0)
        finding->limit = fmin(finding->limit + rule.tolerance / 10, LOOSEST_LIMIT);
}

void judge_by_bound(Bounds bounds, Values golden, Values result, TensorFinding *finding) {
    TensorRole role = finding->role;
    Sums sums = sum_products(golden, result, finding->count);
    finding->error = error_of(sums, finding->count);
    finding->limit = role == ROLE_LOGITS || role == ROLE_FORWARD ? bounds.logits
                     : role == ROLE_LOSS                         ? bounds.loss
                     : finding->is_model_vector                  ? bounds.vector
                                                                 : bounds.gradient;
    if (finding_passes(finding) && sums.other == 0 && sums.base > 0)
        finding->defect = "it is all zeros";
}

Bounds rule_reference_bounds(Rule rule, Bounds stated) {
    double bound = rule.reference_bound;
    return bound > 0 ? (Bounds){bound, bound, bound, bound} : stated;
}

void judgement_conclude(Judgement *judgement) {
    judgement->status = ACCURACY_PASS;
    for (int i = 0; i < judgement->finding_count; i++) {
        const TensorFinding *finding = &judgement->findings[i];
        if (role_is_checked(finding->role) && !finding_passes(finding))
            judgement->status = ACCURACY_FAIL;
    }
}
