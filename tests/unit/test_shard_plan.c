#include "tests/unit/testing.h"

#include "base/numbers.h"
#include "parallel/shard_plan.h"

static const ModelShape shapes[] = {
    {5, 3, 1, 1, 1, 2},
    {259, 67, 139, 6, 2, 10},
    {1101, 203, 301, 7, 7, 6},
    {49152, 576, 1536, 9, 3, 64},
    {128256, 8192, 28672, 64, 8, 128},
    {1 << 22, 1 << 20, 1 << 20, 1 << 10, 2, 1 << 10},
};

static const int rank_counts[] = {1, 2, 3, 4, 5, 7, 8, 13, 64, 1000};

static void for_each_layout(void (*check)(ModelShape, int)) {
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        for (size_t j = 0; j < COUNT_OF(rank_counts); j++)
            check(shapes[i], rank_counts[j]);
}

static void assert_tiles(Split split, int total) {
    int end = 0;
    for (int part = 0; part < split.parts; part++) {
        Range range = split_range(split, part);
        assert_int_equal(range.begin, end);
        assert_in_range(range_size(range), 0, total / split.parts + 2 * split.unit);
        if (range_size(range) > 0) {
            assert_int_equal(range.begin % split.unit, 0);
        }
        end = range.end;
    }
    assert_int_equal(end, total);
    assert_int_equal(split_size(split), total);
}

static void check_splits(ModelShape shape, int ranks) {
    ShardPlan plan = shard_plan(shape, ranks, ranks - 1);
    assert_tiles(plan.vocabulary, shape.vocabulary);
    assert_tiles(plan.hidden, shape.hidden);
    assert_tiles(plan.ffn, shape.ffn);
    assert_tiles(plan.queries, shape.heads * shape.head_size);
    assert_tiles(plan.keys, shape.kv_heads * shape.head_size);
}

static void check_heads(ModelShape shape, int ranks) {
    int head = 0, group = shape.heads / shape.kv_heads;
    for (int rank = 0; rank < ranks; rank++) {
        ShardPlan plan = shard_plan(shape, ranks, rank);
        Heads heads = plan.heads;
        assert_in_range(heads.query_count, shape.heads / ranks, CEIL_DIV(shape.heads, ranks));
        assert_int_equal(range_size(plan.kv_rows), heads.kv_count * shape.head_size);
        int local = -1;
        for (int i = 0; i < heads.query_count; i++, head++) {
            local = (heads.group_offset + i) / heads.group_size;
            assert_int_equal(plan.kv_rows.begin / shape.head_size + local, head / group);
        }
        assert_int_equal(heads.kv_count, local + 1);
        Range owned = split_range(plan.keys, rank);
        assert_true(range_size(owned) == 0 ||
                    (owned.begin >= plan.kv_rows.begin && owned.end <= plan.kv_rows.end));
    }
    assert_int_equal(head, shape.heads);
}

static void every_row_has_one_owner_and_shares_are_even(void **state) {
    (void)state;
    for_each_layout(check_splits);
}

static void a_rank_holds_just_the_kv_heads_that_its_queries_read(void **state) {
    (void)state;
    for_each_layout(check_heads);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_has_one_owner_and_shares_are_even),
        cmocka_unit_test(a_rank_holds_just_the_kv_heads_that_its_queries_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
