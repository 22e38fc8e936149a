// The files of `lockstep accuracy`.
#include "tests/fuzz/fuzz.h"

#include "base/files.h"
#include "integration/accuracy/check.h"

bool fuzz_expected(Arena *arena, Text input, Error *error) {
    Expected expected;
    Buffer *out = buffer_new(arena, error);
    TRY(out && expected_read(arena, put_file("known.csv", input), &expected, error));
    expected_compare(&expected, &(AccuracyReport){.judgements = &(Judgement){"fast"}, .count = 1},
                     false, out);
    EXPECT(is_safe_to_print(buffer_text(out)));
    return true;
}

bool fuzz_tensors(Arena *arena, Text input, Error *error) {
    AccuracyFiles files = {put_file("golden", take_part(&input))};
    files.reference = put_file("reference", take_part(&input));
    files.result = put_file("result", input);
    AccuracyReport report = {"", "", "", .rule.tolerance = 1e-4};
    report.rule.cosine = !path_exists(files.golden);
    files.golden = report.rule.cosine ? NULL : files.golden;
    Buffer *out = buffer_new(arena, error);
    TRY(out && accuracy_check_files(arena, files, no_notices, &report, error));
    accuracy_write_text(&report, true, out);
    EXPECT(is_safe_to_print(buffer_text(out)));
    accuracy_write_csv(&report, out);
    return true;
}
