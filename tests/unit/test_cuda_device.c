// A GPU's memory, copies and failures. tests/conformance covers its kernels.
#include "base/numbers.h"
#include "device/device.h"
#include "tests/unit/testing.h"

#include <stdio.h>

enum { CANNOT_RUN_HERE = 77, ROWS = 5, COLS = 7, ROOM = 64, TIMEOUT_SECONDS = 60 };

typedef enum { PAGEABLE, PINNED, ON_GPU, PLACE_COUNT } Place;

static Arena arena;
static Error error;

static Device *open_gpu(void) {
    Device *gpu;
    assert_ok(device_open_cuda(&arena, 0, &gpu, &error), error);
    return gpu;
}

static uint16_t *alloc_in(Device *gpu, Place place) {
    size_t bytes = ROOM * sizeof(uint16_t);
    uint16_t *memory = place == PAGEABLE ? arena_alloc(&arena, bytes, 1, &error)
                       : place == PINNED ? gpu->alloc_host(gpu, &arena, bytes, &error)
                                         : gpu->alloc(gpu, &arena, bytes, &error);
    assert_ok(memory, error);
    assert_true(place == PAGEABLE || (size_t)memory % 256 == 0);
    return memory;
}

static void check_copy(Device *gpu, Place to, size_t to_stride, Place from, size_t from_stride) {
    uint16_t numbers[ROOM], expected[ROOM] = {0}, found[ROOM];
    for (int i = 0; i < ROOM; i++)
        numbers[i] = (uint16_t)(i + 1);
    for (size_t row = 0; row < ROWS; row++)
        memcpy(expected + row * to_stride, numbers + row * from_stride, COLS * sizeof *numbers);
    Tensor source = {alloc_in(gpu, from), FORMAT_BF16, ROWS, COLS, from_stride};
    Tensor target = {alloc_in(gpu, to), FORMAT_BF16, ROWS, COLS, to_stride};
    device_copy_bytes(gpu, source.data, numbers, sizeof numbers);
    gpu->copy(gpu, tensor_rows(target, 0, 0), tensor_rows(source, 1, 0));
    gpu->copy(gpu, target, source);
    device_copy_bytes(gpu, found, target.data, sizeof found);
    assert_ok(device_finish(gpu, TIMEOUT_SECONDS, &error), error);
    assert_memory_equal(found, expected, sizeof found);
}

static void copies_take_any_strides_and_direction(void **state) {
    (void)state;
    static const size_t strides[][2] = {{COLS, COLS}, {9, COLS}, {8, 11}, {COLS, 0}};
    Device *gpu = open_gpu();
    for (Place to = PAGEABLE; to < PLACE_COUNT; to++)
        for (Place from = PAGEABLE; from < PLACE_COUNT; from++)
            for (size_t i = 0; i < COUNT_OF(strides); i++)
                check_copy(gpu, to, strides[i][0], from, strides[i][1]);
}

static void running_out_of_memory_leaves_the_gpu_usable(void **state) {
    (void)state;
    Device *gpu = open_gpu();
    assert_true(gpu->free_bytes(gpu) > 0);
    assert_null(gpu->alloc(gpu, &arena, (size_t)1 << 42, &error));
    assert_int_equal(error.status, STATUS_BROKEN);
    assert_non_null(strstr(error.message, "after 0.00 GB, this rank needs at least 4398.05 GB"));
    assert_ok(gpu->alloc(gpu, &arena, 0, &error) && gpu->alloc_host(gpu, &arena, 0, &error), error);
    check_copy(gpu, ON_GPU, COLS, PINNED, COLS);
}

static void a_failure_stays_for_every_poll(void **state) {
    (void)state;
    Device *gpu = open_gpu();
    device_copy_bytes(gpu, NULL, alloc_in(gpu, ON_GPU), 4);
    device_copy_bytes(gpu, alloc_in(gpu, ON_GPU), alloc_in(gpu, ON_GPU), 4);
    for (int poll = 0; poll < 2; poll++) {
        Error failure = {0};
        assert_false(device_finish(gpu, TIMEOUT_SECONDS, &failure));
        assert_int_equal(failure.status, STATUS_BROKEN);
        assert_non_null(strstr(failure.message, "while copying"));
    }
}

typedef struct {
    Device *gpu;
    uint16_t *to, *from;
    bool waits; // which cannot be recorded
} Relay;

static bool relay(void *context, Error *failure) {
    Relay *work = context;
    device_copy_bytes(work->gpu, work->to, work->from, 4);
    return !work->waits || device_finish(work->gpu, TIMEOUT_SECONDS, failure);
}

static void a_graph_runs_only_when_replayed_and_reads_memory_afresh(void **state) {
    (void)state;
    Device *gpu = open_gpu();
    Relay work = {gpu, alloc_in(gpu, PINNED), alloc_in(gpu, PINNED)};
    work.from[0] = 1;
    void *graph = gpu->record(gpu, &arena, (DeviceWork){relay, &work}, &error);
    assert_ok(graph && device_finish(gpu, TIMEOUT_SECONDS, &error), error);
    assert_int_equal(work.to[0], 0);
    for (; work.from[0] < 4; work.from[0]++) {
        gpu->replay(gpu, graph);
        assert_ok(device_finish(gpu, TIMEOUT_SECONDS, &error), error);
        assert_int_equal(work.to[0], work.from[0]);
    }
}

static void a_failed_capture_leaves_the_gpu_usable(void **state) {
    (void)state;
    Device *gpu = open_gpu();
    Relay work = {gpu, alloc_in(gpu, PINNED), alloc_in(gpu, PINNED), .waits = true};
    assert_null(gpu->record(gpu, &arena, (DeviceWork){relay, &work}, &error));
    check_copy(gpu, ON_GPU, COLS, PINNED, COLS);
}

static void an_absent_index_is_refused(void **state) {
    (void)state;
    Device *gpu;
    assert_refused(device_open_cuda(&arena, 4096, &gpu, &error), error, "no GPU 4096");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_take_any_strides_and_direction),
        cmocka_unit_test(running_out_of_memory_leaves_the_gpu_usable),
        cmocka_unit_test(a_failure_stays_for_every_poll),
        cmocka_unit_test(a_graph_runs_only_when_replayed_and_reads_memory_afresh),
        cmocka_unit_test(a_failed_capture_leaves_the_gpu_usable),
        cmocka_unit_test(an_absent_index_is_refused),
    };
    int count;
    const char *why_none;
    if (device_count_cuda(&count, &why_none, &error) && count == 0) {
        printf("skipped: %s\n", why_none);
        return CANNOT_RUN_HERE;
    }
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_release(&arena);
    return failures;
}
