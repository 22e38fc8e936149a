#include "generate/scheduler.h"

#include "base/numbers.h"

bool scheduler_allocate(Arena *arena, Scheduler *s, int most_rows, Error *error) {
    Device *device = s->cache->device;
    size_t row_bytes = most_rows * sizeof(Row), output_bytes = most_rows * sizeof(int32_t);
    TRY(ALLOC(arena, s->slots, s->slot_count, error) &&
        ALLOC(arena, s->active, s->slot_count, error) &&
        ALLOC(arena, s->labels, most_rows, error) &&
        ALLOC(arena, s->output_labels, most_rows, error));
    for (int slot = 0; slot < s->slot_count; slot++)
        s->slots[slot].request = -1;
    return (s->rows = device->alloc_host(device, arena, row_bytes, error)) &&
           (s->outputs = device->alloc_host(device, arena, output_bytes, error)) &&
           (s->device_rows = device->alloc(device, arena, row_bytes, error)) &&
           (s->device_outputs = device->alloc(device, arena, output_bytes, error));
}

static int positions_of(const Scheduler *s, int request) {
    return request_positions(s->workload, &s->workload->requests[request], s->context);
}

static void drop_finished(Scheduler *s) {
    int kept = 0;
    for (int i = 0; i < s->active_count; i++) {
        Slot *slot = &s->slots[s->active[i]];
        if (s->responses[slot->request].finish == UNFINISHED) {
            s->active[kept++] = s->active[i];
        } else {
            kv_cache_release(s->cache, s->active[i], positions_of(s, slot->request));
            slot->request = -1;
        }
    }
    s->active_count = kept;
}

// A sequence gets all the pages that it may need, so none is ever evicted.
static void admit_waiting(Scheduler *s) {
    for (int slot = 0; s->next_request < s->workload->count; s->next_request++) {
        if (s->responses[s->next_request].finish != UNFINISHED)
            continue;
        while (slot < s->slot_count && s->slots[slot].request >= 0)
            slot++;
        if (slot == s->slot_count ||
            !kv_cache_reserve(s->cache, slot, positions_of(s, s->next_request)))
            return;
        s->responses[s->next_request].slot = slot;
        s->slots[slot] = (Slot){s->next_request, 0};
        s->active[s->active_count++] = slot;
    }
}

static int32_t token_at(const Request *request, const Response *response, size_t position) {
    if (position < request->prompt.count)
        return request->prompt.ids[position];
    size_t index = position - request->prompt.count;
    return index < request->expected.count ? request->expected.ids[index] : response->ids[index];
}

static void feed(Scheduler *s, Pass *pass, int slot_index) {
    Slot *slot = &s->slots[slot_index];
    const Request *request = &s->workload->requests[slot->request];
    int position = slot->fed++, length = (int)request->prompt.count;
    int32_t token = token_at(request, &s->responses[slot->request], (size_t)position);
    RowLabel label = {slot->request, position + 1};
    if (s->workload->score || position >= length - 1) {
        s->output_labels[pass->output_count] = label;
        s->outputs[pass->output_count++] = pass->count;
    }
    s->labels[pass->count] = label;
    s->rows[pass->count++] = (Row){token, position, slot_index};
    pass->longest = MAX(pass->longest, position + 1);
}

Pass scheduler_next_pass(Scheduler *s) {
    drop_finished(s);
    admit_waiting(s);
    Pass pass = {.rows = s->device_rows,
                 .labels = s->labels,
                 .outputs = s->device_outputs,
                 .output_labels = s->output_labels};
    s->prompt_rows = 0;
    for (int i = 0; i < s->active_count; i++) {
        const Slot *slot = &s->slots[s->active[i]];
        int length = request_known_positions(&s->workload->requests[slot->request]);
        if (slot->fed >= length)
            feed(s, &pass, s->active[i]);
        for (; slot->fed < length && s->prompt_rows < s->prefill_chunk; s->prompt_rows++)
            feed(s, &pass, s->active[i]);
    }
    Device *device = s->cache->device;
    device_copy_bytes(device, s->device_rows, s->rows, pass.count * sizeof(Row));
    if (pass.output_count < pass.count)
        device_copy_bytes(device, s->device_outputs, s->outputs,
                          pass.output_count * sizeof(int32_t));
    return pass;
}
