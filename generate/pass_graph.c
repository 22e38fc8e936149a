#include "generate/pass_graph.h"

// Recording costs several passes' launches, which a batch that keeps changing would not win back.
enum { REPEATS_BEFORE_RECORDING = 3, FAILED = -1 };

static void forget(void *resource) {
    PassGraph *graph = resource;
    arena_release(&graph->arena);
    graph->recorded = NULL;
}

bool pass_graph_create(Arena *arena, Device *device, Notices notices, PassGraph **graph,
                       Error *error) {
    TRY(ALLOC(arena, *graph, 1, error));
    **graph = (PassGraph){device, notices};
    return arena_own(arena, forget, *graph, error);
}

static void record(PassGraph *graph, DeviceWork work) {
    Error failure;
    graph->recorded = graph->device->record(graph->device, &graph->arena, work, &failure);
    if (!graph->recorded) {
        notice(graph->notices, "going on without a CUDA graph: %s", failure.message);
        graph->repeats = FAILED;
    }
}

bool pass_graph_issue(PassGraph *graph, PassShape shape, DeviceWork work, Error *error) {
    if (graph->repeats == FAILED)
        return work.issue(work.context, error);
    if (shape.rows != graph->shape.rows || shape.longest != graph->shape.longest) {
        forget(graph);
        graph->shape = shape;
        graph->repeats = 0;
    } else if (++graph->repeats == REPEATS_BEFORE_RECORDING) {
        record(graph, work);
    }
    if (!graph->recorded)
        return work.issue(work.context, error);
    graph->device->replay(graph->device, graph->recorded);
    return true;
}
