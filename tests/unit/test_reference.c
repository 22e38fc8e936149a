// The reference kernels, in f32, against the textbook formulas in double precision.
#include "tests/unit/testing.h"

#include "kernels/kernels.h"

enum { ROWS = 300, DEPTH = 1301, HEAD = 6, QUERY_HEADS = 4, KV_HEADS = 2, PAGES = 3 };

static const Heads heads = {QUERY_HEADS, KV_HEADS, HEAD, .group_size = 3, .group_offset = 1};
static Arena arena;
static Kernels k;

static int open_reference(void **state) {
    (void)state;
    KernelLimits limits = {FORMAT_F32, ROWS, .depth = DEPTH, .context = ROWS, .heads = heads};
    Error error;
    Device *device;
    return !(device_open_cpu(&arena, 1, &device, &error) &&
             kernels_open(&arena, device, ISA_SCALAR, true, limits, &k, &error));
}

static int close_reference(void **state) {
    (void)state;
    arena_release(&arena);
    return 0;
}

static Tensor random_tensor(int rows, int cols) {
    static uint64_t stream;
    Tensor tensor;
    Error error;
    assert_ok(device_tensor(k.device, &arena, FORMAT_F32, rows, cols, &tensor, &error), error);
    k.fill_normal(&k, tensor, (NormalFill){{1, stream++}, 0, cols, 1, 1});
    return tensor;
}

static double at(Tensor tensor, int row, int col) {
    return *(const float *)tensor_at(tensor, row, col);
}

static void assert_near(double value, double expected, double tolerance) {
    if (!(fabs(value - expected) <= tolerance))
        fail_msg("%.9g is not within %g of %.9g", value, tolerance, expected);
}

static void matmul_is_a_matrix_product(void **state) {
    (void)state;
    Tensor x = random_tensor(3, DEPTH), weight = random_tensor(5, DEPTH), out = random_tensor(3, 5);
    Matrix matrix = {random_tensor(5, DEPTH).data, FORMAT_F32, 5, DEPTH};
    k.pack(&k, matrix, 0, weight);
    k.matmul(&k, out, x, matrix);
    for (int row = 0; row < out.rows; row++)
        for (int col = 0; col < out.cols; col++) {
            double dot = 0;
            for (int i = 0; i < DEPTH; i++)
                dot += at(x, row, i) * at(weight, col, i);
            assert_near(at(out, row, col), dot, 5e-5);
        }
}

static void add_norm_is_rms_norm_of_the_sum(void **state) {
    (void)state;
    Tensor a = random_tensor(1, DEPTH), b = random_tensor(1, DEPTH), sum = random_tensor(1, DEPTH);
    Tensor weight = random_tensor(1, DEPTH), normed = random_tensor(1, DEPTH);
    k.add_norm(&k, normed, sum, a, b, weight.data, 0.25f);
    double mean_square = 0;
    for (int i = 0; i < DEPTH; i++)
        mean_square += pow(at(a, 0, i) + at(b, 0, i), 2) / DEPTH;
    for (int i = 0; i < DEPTH; i++) {
        double exact = at(a, 0, i) + at(b, 0, i);
        assert_near(at(sum, 0, i), exact, 1e-6);
        assert_near(at(normed, 0, i), exact / sqrt(mean_square + 0.25) * at(weight, 0, i), 3e-6);
    }
}

static void swiglu_is_silu_times_up(void **state) {
    (void)state;
    Tensor gate = random_tensor(1, DEPTH), up = random_tensor(1, DEPTH);
    Tensor out = random_tensor(1, DEPTH);
    k.swiglu(&k, out, gate, up);
    for (int i = 0; i < DEPTH; i++) {
        double sigmoid = (1 + tanh(at(gate, 0, i) / 2)) / 2;
        assert_near(at(out, 0, i), at(gate, 0, i) * sigmoid * at(up, 0, i), 3e-6);
    }
}

static double angle(int position, int pair) {
    return position * pow(100, -2.0 * pair / HEAD);
}

// RoPE makes a score depend only on the angle between the two positions.
static double score(Tensor qkv, int row, int head, int key_row, int kv_head) {
    double dot = 0;
    for (int pair = 0; pair < HEAD / 2; pair++) {
        int query = head * HEAD + pair, key = (QUERY_HEADS + kv_head) * HEAD + pair;
        double a = at(qkv, row, query), b = at(qkv, row, query + HEAD / 2);
        double c = at(qkv, key_row, key), d = at(qkv, key_row, key + HEAD / 2);
        double turn = angle(row - key_row, pair);
        dot += (a * c + b * d) * cos(turn) + (a * d - b * c) * sin(turn);
    }
    return dot / sqrt(HEAD);
}

static void check_head(Tensor out, Tensor qkv, int row, int head) {
    int kv_head = head < 2 ? 0 : 1;
    double total = 0, values[HEAD] = {0};
    for (int key_row = 0; key_row <= row; key_row++) {
        double weight = exp(score(qkv, row, head, key_row, kv_head));
        total += weight;
        for (int i = 0; i < HEAD; i++)
            values[i] += weight * at(qkv, key_row, (QUERY_HEADS + KV_HEADS + kv_head) * HEAD + i);
    }
    for (int i = 0; i < HEAD; i++)
        assert_near(at(out, row, head * HEAD + i), values[i] / total, 3e-6);
}

static void attention_is_causal_softmax_with_rope(void **state) {
    (void)state;
    Row rows[ROWS];
    float rotations[ROWS * HEAD];
    for (int row = 0; row < ROWS; row++) {
        rows[row] = (Row){.position = row};
        for (int pair = 0; pair < HEAD / 2; pair++) {
            rotations[row * HEAD + pair] = (float)cos(angle(row, pair));
            rotations[row * HEAD + HEAD / 2 + pair] = (float)sin(angle(row, pair));
        }
    }
    const int32_t page_table[PAGES] = {2, 0, 1};
    Tensor pages = random_tensor(PAGES * KV_HEADS, (int)k.kv_page_bytes(FORMAT_F32, HEAD) / 4);
    KvPages cache = {pages.data, FORMAT_F32, page_table, PAGES};
    Tensor qkv = random_tensor(ROWS, (QUERY_HEADS + 2 * KV_HEADS) * HEAD);
    Tensor queries = random_tensor(ROWS, QUERY_HEADS * HEAD);
    Tensor out = random_tensor(ROWS, QUERY_HEADS * HEAD);
    k.rope_store(&k, queries, cache, qkv, heads, rows, rotations);
    k.attention(&k, out, queries, cache, heads, rows, ROWS);
    for (int row = 0; row < ROWS; row++)
        for (int head = 0; head < QUERY_HEADS; head++)
            check_head(out, qkv, row, head);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmul_is_a_matrix_product),
        cmocka_unit_test(add_norm_is_rms_norm_of_the_sum),
        cmocka_unit_test(swiglu_is_silu_times_up),
        cmocka_unit_test(attention_is_causal_softmax_with_rope),
    };
    return cmocka_run_group_tests(tests, open_reference, close_reference);
}
