#include "generate/scheduler.h"

#include "base/numbers.h"

// Fewer positions of a partial page cost less to compute again than a pass spent waiting for them.
enum { LEAST_COPIED = 8 };

bool scheduler_allocate(Arena *arena, Scheduler *s, int most_rows, Error *error) {
    Device *device = s->cache->device;
    size_t row_bytes = most_rows * sizeof(Row), output_bytes = most_rows * sizeof(int32_t);
    TRY(ALLOC(arena, s->slots, s->slot_count, error) &&
        ALLOC(arena, s->active, s->slot_count, error) &&
        ALLOC(arena, s->finished, s->slot_count, error) &&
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

static bool is_finished(const Scheduler *s, int request) {
    return s->responses[request].finish != UNFINISHED;
}

static bool is_waiting(const Slot *slot) {
    return slot->fed < slot->loan.positions;
}

static void set_aside_finished(Scheduler *s) {
    int kept = 0;
    for (int i = 0; i < s->active_count; i++) {
        if (is_finished(s, s->slots[s->active[i]].request))
            s->finished[s->finished_count++] = s->active[i];
        else
            s->active[kept++] = s->active[i];
    }
    s->active_count = kept;
}

static void release(Scheduler *s, int slot) {
    kv_cache_trim(s->cache, slot, 0);
    s->slots[slot].request = -1;
}

static void release_finished(Scheduler *s) {
    while (s->finished_count > 0)
        release(s, s->finished[--s->finished_count]);
}

void scheduler_start(Scheduler *s, const Workload *workload, Response *responses) {
    while (s->active_count > 0)
        release(s, s->active[--s->active_count]);
    s->workload = workload;
    s->responses = responses;
    s->next_request = 0;
}

// Improves on `best` if one of these slots has more of `wanted` at the start of its prompt.
static void find_lender(const Scheduler *s, const int *slots, int count, TokenIds wanted,
                        Loan *best) {
    for (int i = 0; i < count && (size_t)best->positions < wanted.count; i++) {
        TokenIds offered = s->workload->requests[s->slots[slots[i]].request].prompt;
        int most = (int)MIN(offered.count, wanted.count), common = 0;
        if (most <= best->positions || offered.ids[best->positions] != wanted.ids[best->positions])
            continue;
        while (common < most && offered.ids[common] == wanted.ids[common])
            common++;
        if (common > best->positions)
            *best = (Loan){common, slots[i]};
    }
}

static Loan best_loan(const Scheduler *s, TokenIds prompt) {
    Loan loan = {0};
    if (!s->shares_prompts)
        return loan;
    prompt.count--; // the last row gives the sequence's first logits
    find_lender(s, s->active, s->active_count, prompt, &loan);
    find_lender(s, s->finished, s->finished_count, prompt, &loan);
    if (loan.positions % KEY_BLOCK < LEAST_COPIED)
        loan.positions -= loan.positions % KEY_BLOCK;
    else
        loan.partial_page = kv_cache_page(s->cache, loan.lender, loan.positions - 1);
    return loan;
}

// Ends a sequence's wait, if earlier passes have computed what it borrows.
static void collect_loan(Scheduler *s, int slot_index) {
    Slot *slot = &s->slots[slot_index];
    Loan loan = slot->loan;
    if (!is_waiting(slot) ||
        (loan.lender != slot_index && s->slots[loan.lender].fed < loan.positions))
        return;
    if (loan.positions % KEY_BLOCK != 0)
        kv_cache_copy_page(s->cache, kv_cache_page(s->cache, slot_index, loan.positions),
                           loan.partial_page);
    slot->fed = loan.positions;
}

// A slot that holds the loan's whole pages and no others. A finished lender hands over its own.
static int take_slot(Scheduler *s, Loan loan, int *search_from) {
    int pages = loan.positions / KEY_BLOCK, slot;
    for (int i = 0; i < s->finished_count && loan.positions > 0; i++)
        if (s->finished[i] == loan.lender) {
            s->finished[i] = s->finished[--s->finished_count];
            kv_cache_trim(s->cache, loan.lender, pages);
            return loan.lender;
        }
    if (s->active_count + s->finished_count == s->slot_count) {
        release(s, slot = s->finished[--s->finished_count]);
    } else {
        while (s->slots[*search_from].request >= 0)
            *search_from = (*search_from + 1) % s->slot_count;
        slot = *search_from;
    }
    kv_cache_share(s->cache, slot, loan.lender, pages);
    return slot;
}

// A sequence gets all the pages that it may need, so none is ever evicted.
static bool reserve(Scheduler *s, int slot, int request) {
    if (kv_cache_reserve(s->cache, slot, positions_of(s, request)))
        return true;
    release_finished(s);
    return kv_cache_reserve(s->cache, slot, positions_of(s, request));
}

static void admit_waiting(Scheduler *s) {
    int search_from = 0;
    for (; s->next_request < s->workload->count && s->active_count < s->slot_count;
         s->next_request++) {
        int request = s->next_request;
        if (is_finished(s, request))
            continue;
        Loan loan = best_loan(s, s->workload->requests[request].prompt);
        int slot = take_slot(s, loan, &search_from);
        if (!reserve(s, slot, request)) {
            release(s, slot);
            return;
        }
        s->responses[request].slot = slot;
        s->slots[slot] = (Slot){request, 0, loan};
        s->active[s->active_count++] = slot;
        collect_loan(s, slot); // at once, for a finished lender's partial page may be free by now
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
    // Oldest first, since a lender may itself be a borrower; and before any lender is dropped.
    for (int i = 0; i < s->active_count; i++)
        collect_loan(s, s->active[i]);
    set_aside_finished(s);
    admit_waiting(s);
    release_finished(s);
    Pass pass = {.rows = s->device_rows,
                 .labels = s->labels,
                 .outputs = s->device_outputs,
                 .output_labels = s->output_labels};
    s->prompt_rows = 0;
    for (int i = 0; i < s->active_count; i++) {
        const Slot *slot = &s->slots[s->active[i]];
        if (is_waiting(slot))
            continue;
        int length = request_known_positions(&s->workload->requests[slot->request]);
        if (slot->fed >= length)
            feed(s, &pass, s->active[i]);
        for (; slot->fed < length && s->prompt_rows < s->prefill_chunk; s->prompt_rows++)
            feed(s, &pass, s->active[i]);
    }
    pass.decodes = s->prompt_rows == 0;
    Device *device = s->cache->device;
    device_copy_bytes(device, s->device_rows, s->rows, pass.count * sizeof(Row));
    if (pass.output_count < pass.count)
        device_copy_bytes(device, s->device_outputs, s->outputs,
                          pass.output_count * sizeof(int32_t));
    return pass;
}
