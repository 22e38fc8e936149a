#include "parallel/shard_plan.h"

#include "base/numbers.h"

// Matrices are packed in panels of rows, so shards in multiples of this waste the least.
enum { ROW_UNIT = 16 };

static int split_boundary(Split split, int part) {
    int64_t units = (int64_t)CEIL_DIV(split.total, split.unit) * part / split.parts;
    return (int)MIN(CEIL_DIV(units, split.merge) * split.unit, split_size(split));
}

Range split_range(Split split, int part) {
    return (Range){split_boundary(split, part), split_boundary(split, part + 1)};
}

int split_size(Split split) {
    return split.total / split.merge;
}

ShardPlan shard_plan(ModelShape shape, int ranks, int rank) {
    int size = shape.head_size, group_size = shape.heads / shape.kv_heads;
    ShardPlan plan = {
        .vocabulary = {shape.vocabulary, ROW_UNIT, ranks, 1},
        .hidden = {shape.hidden, ROW_UNIT, ranks, 1},
        .ffn = {shape.ffn, ROW_UNIT, ranks, 1},
        .queries = {shape.heads * size, size, ranks, 1},
        .keys = {shape.heads * size, size, ranks, group_size},
    };
    Range queries = split_range(plan.queries, rank);
    int first = queries.begin / size, count = range_size(queries) / size;
    int first_kv = first / group_size;
    int kv_count = count > 0 ? CEIL_DIV(first + count, group_size) - first_kv : 0;
    plan.heads = (Heads){count, kv_count, size, group_size, first % group_size};
    plan.kv_rows = (Range){first_kv * size, (first_kv + kv_count) * size};
    return plan;
}
