// The same check on a user's own tensors, read one at a time.
#include "base/numbers.h"
#include "base/safetensors.h"
#include "integration/accuracy/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { NOT_REAL = -1 };

static const struct {
    const char *dtype;
    size_t bytes;
} element_types[] = {[ELEMENT_F64] = {"F64", 8},
                     [ELEMENT_F32] = {"F32", 4},
                     [ELEMENT_BF16] = {"BF16", 2},
                     [ELEMENT_F16] = {"F16", 2}};

typedef struct {
    Arena *arena;
    AccuracyFiles files;
    Rule rule;
    TensorSet golden, reference, result;
    Judgement *of_reference, *of_result;
    Error *error;
} Checker;

static int type_of(const StoredTensor *tensor) {
    for (size_t i = 0; i < COUNT_OF(element_types); i++)
        if (strcmp(tensor->dtype, element_types[i].dtype) == 0)
            return (int)i;
    return NOT_REAL;
}

static bool open_set(const Checker *checker, const char *path, TensorSet *set) {
    File *file;
    return file_open(checker->arena, path, &file, checker->error) &&
           safetensors_open(checker->arena, file, set, checker->error);
}

static bool read_values(Arena *arena, const StoredTensor *tensor, Values *values, Error *error) {
    void *data = arena_alloc(arena, tensor->bytes, 1, error);
    *values = (Values){data, MAX(type_of(tensor), 0)};
    return data && file_read_at(tensor->file, tensor->offset, data, tensor->bytes, error);
}

static bool same_shape(const StoredTensor *a, const StoredTensor *b) {
    return a->dimensions == b->dimensions &&
           memcmp(a->shape, b->shape, a->dimensions * sizeof *a->shape) == 0;
}

static TensorFinding describe(const StoredTensor *tensor) {
    TensorFinding finding = {tensor->name, ROLE_OTHER};
    if (text_starts_with(text_of(tensor->name), ACTIVATION_PREFIX))
        finding.role = ROLE_BACKWARD;
    if (type_of(tensor) != NOT_REAL)
        finding.count = tensor->bytes / element_types[type_of(tensor)].bytes;
    Buffer layout = {0};
    buffer_printf(&layout, "%.16s [", tensor->dtype);
    for (int i = 0; i < tensor->dimensions; i++)
        buffer_printf(&layout, "%s%" PRIu64, i ? ", " : "", tensor->shape[i]);
    snprintf(finding.layout, sizeof finding.layout, "%.90s]", buffer_text(&layout).data);
    buffer_free(&layout);
    return finding;
}

static TensorFinding *add_finding(Judgement *judgement, const StoredTensor *tensor) {
    TensorFinding *finding = &judgement->findings[judgement->finding_count++];
    *finding = describe(tensor);
    return finding;
}

// The golden and the reference are the yardstick, so a mismatch between them is bad input.
static bool check_pair(const Checker *checker, const StoredTensor *golden,
                       const StoredTensor *reference) {
    AccuracyFiles files = checker->files;
    if (!golden || !reference)
        return BAD_INPUT(
            checker->error, "%s lacks %s, which %s has", golden ? files.reference : files.golden,
            (golden ? golden : reference)->name, golden ? files.golden : files.reference);
    return (same_shape(golden, reference) &&
            (type_of(golden) == NOT_REAL) == (type_of(reference) == NOT_REAL)) ||
           BAD_INPUT(checker->error, "%s is %s in %s, but %s in %s", golden->name,
                     describe(golden).layout, files.golden, describe(reference).layout,
                     files.reference);
}

static bool check_yardstick(const Checker *checker, Notices notices) {
    const StoredTensor *narrow = NULL;
    for (size_t i = 0; i < checker->golden.count; i++) {
        const StoredTensor *golden = &checker->golden.tensors[i];
        TRY(check_pair(checker, golden, tensor_set_find(checker->reference, golden->name)));
        narrow = type_of(golden) > ELEMENT_F64 ? golden : narrow;
    }
    size_t elements = 0;
    for (size_t i = 0; i < checker->reference.count; i++) {
        const StoredTensor *reference = &checker->reference.tensors[i];
        TRY(checker->rule.cosine ||
            check_pair(checker, tensor_set_find(checker->golden, reference->name), reference));
        TensorFinding finding = describe(reference);
        elements += role_is_checked(finding.role) ? finding.count : 0;
    }
    if (narrow)
        notice(notices, "%s holds %s tensors; a golden should be F64", checker->files.golden,
               narrow->dtype);
    return elements > 0 || BAD_INPUT(checker->error, "%s holds no floating-point tensor to check",
                                     checker->files.reference);
}

static bool judge_result(Arena *scratch, const Checker *checker, const StoredTensor *stored,
                         Values golden, Values reference) {
    const StoredTensor *found = tensor_set_find(checker->result, stored->name);
    if (!found && !role_is_checked(describe(stored).role))
        return true;
    TensorFinding *finding = add_finding(checker->of_result, stored);
    Values result;
    if (!found) {
        finding->defect = "the result lacks it";
        return true;
    }
    if (!same_shape(found, stored) || strcmp(found->dtype, stored->dtype) != 0) {
        finding->defect =
            arena_printf(checker->arena, checker->error, "the result's dtype or shape differs: %s",
                         describe(found).layout);
        return finding->defect != NULL;
    }
    TRY(read_values(scratch, found, &result, checker->error));
    if (type_of(stored) != NOT_REAL)
        judge_by_rule(checker->rule, result.type >= ELEMENT_BF16, golden, reference, result,
                      finding);
    else if (found->bytes != stored->bytes ||
             memcmp(result.data, reference.data, found->bytes) != 0)
        finding->defect = "it is not equal to the reference";
    return true;
}

static bool judge_tensor(Arena *scratch, const Checker *checker, const StoredTensor *stored) {
    Error *error = checker->error;
    Values golden = {0}, reference;
    TRY(read_values(scratch, stored, &reference, error));
    if (type_of(stored) == NOT_REAL || checker->rule.cosine)
        return judge_result(scratch, checker, stored, golden, reference);
    TensorFinding *finding = add_finding(checker->of_reference, stored);
    TRY(read_values(scratch, tensor_set_find(checker->golden, stored->name), &golden, error));
    Error failure;
    if (!values_check_finite(golden, finding->count, stored->name, &failure)) {
        checker->of_reference->cause =
            arena_printf(checker->arena, error, "the fp64 run failed: in %s, %s",
                         checker->files.golden, failure.message);
        return checker->of_reference->cause != NULL;
    }
    judge_by_bound(rule_reference_bounds(checker->rule, bf16_bounds), golden, reference, finding);
    return judge_result(scratch, checker, stored, golden, reference);
}

static int by_place(const void *left, const void *right) {
    const StoredTensor *a = left, *b = right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static int by_numbered_name(const void *left, const void *right) {
    return strverscmp(((const StoredTensor *)left)->name, ((const StoredTensor *)right)->name);
}

// A file's own order is taken for that of the computation, unless its writer sorted the names,
// which would put layer 10 before layer 2.
static void put_in_order(StoredTensor *tensors, size_t count) {
    qsort(tensors, count, sizeof *tensors, by_place);
    for (size_t i = 1; i < count; i++)
        if (strcmp(tensors[i - 1].dtype, tensors[i].dtype) == 0 &&
            strcmp(tensors[i - 1].name, tensors[i].name) > 0)
            return;
    qsort(tensors, count, sizeof *tensors, by_numbered_name);
}

static bool judge_all(const Checker *checker) {
    size_t count = checker->reference.count;
    StoredTensor *ordered;
    TRY(ALLOC(checker->arena, ordered, count, checker->error));
    memcpy(ordered, checker->reference.tensors, count * sizeof *ordered);
    put_in_order(ordered, count);
    for (size_t i = 0; i < count && !checker->of_reference->cause; i++) {
        Arena scratch = {0};
        bool judged = judge_tensor(&scratch, checker, &ordered[i]);
        arena_release(&scratch);
        TRY(judged);
    }
    for (size_t i = 0; i < checker->result.count; i++) {
        const StoredTensor *tensor = &checker->result.tensors[i];
        if (role_is_checked(describe(tensor).role) &&
            !tensor_set_find(checker->reference, tensor->name))
            add_finding(checker->of_result, tensor)->defect = "only the result has it";
    }
    return true;
}

bool accuracy_check_files(Arena *arena, AccuracyFiles files, Notices notices,
                          AccuracyReport *report, Error *error) {
    Judgement *both;
    TRY(ALLOC(arena, both, 2, error));
    both[0].name = "reference";
    both[1].name = "result";
    Checker checker = {
        arena, files, report->rule, .of_reference = both, .of_result = both + 1, .error = error};
    TRY((report->rule.cosine || open_set(&checker, files.golden, &checker.golden)) &&
        open_set(&checker, files.reference, &checker.reference) &&
        open_set(&checker, files.result, &checker.result) && check_yardstick(&checker, notices) &&
        ALLOC(arena, both[0].findings, checker.reference.count, error) &&
        ALLOC(arena, both[1].findings, checker.reference.count + checker.result.count, error) &&
        judge_all(&checker));
    for (int i = 0; i < 2; i++) {
        judgement_conclude(&both[i]);
        if (both[0].cause)
            both[i] = (Judgement){both[i].name, ACCURACY_FP64_FAILED, both[0].cause};
    }
    // Without a golden, nothing judges the reference.
    report->judgements = both + report->rule.cosine;
    report->count = 2 - report->rule.cosine;
    return true;
}
