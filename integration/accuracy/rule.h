// When a tensor counts as accurate. docs/accuracy.md states the rule and the bounds.
#pragma once

#include "base/error.h"

#include <stddef.h>

typedef enum { ELEMENT_F64, ELEMENT_F32, ELEMENT_BF16, ELEMENT_F16 } ElementType;

typedef struct {
    const void *data;
    ElementType type;
} Values;

bool values_check_finite(Values values, size_t count, const char *name, Error *error);

// Activations and their gradients show where an error starts, but fail nothing.
#define ACTIVATION_PREFIX "activation."
typedef enum {
    ROLE_LOGITS,
    ROLE_LOSS,
    ROLE_GRADIENT,
    ROLE_OTHER, // a user's tensor
    ROLE_FORWARD,
    ROLE_BACKWARD,
} TensorRole;

static inline bool role_is_checked(TensorRole role) {
    return role < ROLE_FORWARD;
}

// The most error that each kind of tensor may have.
typedef struct {
    double logits, loss, gradient;
    double vector; // the gradient of a norm or a bias
} Bounds;

extern const Bounds f32_bounds, bf16_bounds, float8_bounds;

#define LEAST_COSINE 0.99

typedef struct {
    double tolerance;
    double multiplier;      // 0 for PyTorch's choice
    double reference_bound; // 0 for the stated ones
    bool cosine;            // against the reference, in place of all else
} Rule;

// An error is the RMS of the difference from fp64, over fp64's own RMS. With --cosine it is one
// minus the cosine.
typedef struct {
    const char *name;
    TensorRole role;
    size_t count;
    bool is_model_vector; // the loss, or the gradient of a norm or a bias
    char layout[96];      // such as "F32 [2, 3]"
    const char *defect;   // why it could not be measured, or NULL
    double error, reference_error, limit;
    double multiplier; // 0 unless the limit follows the reference's error
} TensorFinding;

static inline bool finding_passes(const TensorFinding *finding) {
    return !finding->defect && finding->error <= finding->limit;
}

// These complete a finding that has its role and count. `half` says that 16-bit numbers went into
// the result.
void judge_by_rule(Rule rule, bool half, Values golden, Values reference, Values result,
                   TensorFinding *finding);
void judge_by_bound(Bounds bounds, Values golden, Values result, TensorFinding *finding);

// What the reference itself is held to.
Bounds rule_reference_bounds(Rule rule, Bounds stated);

// PyTorch's statuses, and one for an fp64 run that failed.
typedef enum {
    ACCURACY_PASS,
    ACCURACY_FAIL,
    ACCURACY_FAIL_TO_RUN,
    ACCURACY_OUT_OF_MEMORY,
    ACCURACY_REFERENCE_FAILED,
    ACCURACY_REFERENCE_DIFFERS,
    ACCURACY_FP64_FAILED,
} AccuracyStatus;

extern const char *const accuracy_status_names[];

typedef struct {
    const char *name;
    AccuracyStatus status;
    const char *cause;       // of a status that no finding explains
    TensorFinding *findings; // in the order of their computation
    int finding_count;
} Judgement;

// Sets the status from the findings.
void judgement_conclude(Judgement *judgement);
