// Finds the first wrong element of a record, in the values-R.bin files that --trace-values writes.
#pragma once

#include "base/tensor.h"
#include "integration/compare.h"

typedef struct {
    int rank;          // that computed it
    const char *trace; // its label
    const char *place;
    uint32_t bits;
    float value;
} ElementValue;

typedef enum { ELEMENTS_UNKNOWN, ELEMENTS_ALIKE, ELEMENTS_DIFFER } ElementFinding;

typedef struct {
    ElementFinding finding;
    Format format;
    int row, col;
    ElementValue found, expected;
    int64_t ulps;               // -1 if either is NaN
    size_t differing, compared; // of the elements that both those ranks computed
    int wrong_ranks;            // how many computed a wrong element; 0 if no value has a majority
} WrongElement;

// Holds what the odd ranks computed against what the others did. For a sharded operation every
// rank of a run is odd, and this tells which of them is to blame.
bool elements_compare(const Comparison *comparison, WrongElement *element, Error *error);
