// The rules of kernels/tensor_core.h that the product uses, by name.
#pragma once

#include "kernels/tensor_core.h"

typedef enum { RULE_IEEE, RULE_SM90, RULE_FLOAT8_FORWARD, RULE_FLOAT8_BACKWARD, RULE_COUNT } Rule;

static inline const char *rule_name(Rule rule) {
    return (const char *[]){"ieee", "sm90", "float8-forward", "float8-backward"}[rule];
}

static inline DotRule dot_rule(Rule rule) {
    return (DotRule[]){{0},
                       sm90_rule(),
                       float8_rule(E4M3_LOWEST_EXPONENT, E4M3_LOWEST_EXPONENT, 0),
                       float8_rule(E5M2_LOWEST_EXPONENT, E4M3_LOWEST_EXPONENT, DOT_BLOCK)}[rule];
}
