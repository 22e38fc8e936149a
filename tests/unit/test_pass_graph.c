// When passes are recorded and replayed, on a device that only lists what it is asked.
#include "generate/pass_graph.h"
#include "tests/unit/testing.h"

// A letter for each event: issued, recorded, replayed, destroyed, or a notice.
static char events[64];
static bool recording_fails;

static void note(char event) {
    events[strlen(events)] = event;
}

static bool issue(void *context, Error *error) {
    (void)context, (void)error;
    note('i');
    return true;
}

static void destroy(void *graph) {
    (void)graph;
    note('d');
}

static void *record(Device *device, Arena *arena, DeviceWork work, Error *error) {
    (void)work;
    note('R');
    bool recorded =
        recording_fails ? BROKEN(error, "no luck") : arena_own(arena, destroy, device, error);
    return recorded ? device : NULL;
}

static void replay(Device *device, void *graph) {
    assert_ptr_equal(graph, device);
    note('p');
}

static void hear(void *context, const char *message) {
    (void)context;
    assert_non_null(strstr(message, "without a CUDA graph: no luck"));
    note('N');
}

// Five passes of each shape.
static const char *events_of(const PassShape *shapes, int count) {
    Arena arena = {0};
    Error error;
    Device device = {.record = record, .replay = replay};
    PassGraph *graph;
    memset(events, 0, sizeof events);
    assert_ok(pass_graph_create(&arena, &device, (Notices){hear}, &graph, &error), error);
    for (int pass = 0; pass < 5 * count; pass++)
        assert_ok(pass_graph_issue(graph, shapes[pass / 5], (DeviceWork){issue}, &error), error);
    arena_release(&arena);
    return events;
}

static const PassShape shapes[] = {{2, 128}, {2, 256}, {1, 256}};

static void a_graph_serves_only_its_own_shape(void **state) {
    (void)state;
    recording_fails = false;
    assert_string_equal(events_of(shapes, 3), "iiiRppdiiiRppdiiiRppd");
}

static void a_failed_capture_is_told_once_and_loses_no_pass(void **state) {
    (void)state;
    recording_fails = true;
    assert_string_equal(events_of(shapes, 2), "iiiRNiiiiiii");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_graph_serves_only_its_own_shape),
        cmocka_unit_test(a_failed_capture_is_told_once_and_loses_no_pass),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
