#include "parallel/group.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "parallel/transport.h"

#define LONGEST_MESSAGE ((size_t)1 << 30)
enum { MOST_QUEUED = 32 };

static bool moves_device_memory(const Group *group) {
    return group->device->kind == DEVICE_CPU || group->data != group->host;
}

bool group_reserve(Arena *arena, Group *group, size_t bytes, Error *error) {
    if (group->size == 1 || bytes <= group->staging_bytes)
        return true;
    Device *device = group->device;
    group->staging_bytes = bytes;
    group->staging = (moves_device_memory(group) ? device->alloc
                                                 : device->alloc_host)(device, arena, bytes, error);
    return group->staging != NULL;
}

bool group_finish(Group *group, Error *error) {
    if (group->choice != TRANSPORT_NCCL || group->world->size == 1)
        return device_finish(group->device, group->world->timeout_seconds, error);
    for (double since = clock_seconds();;) {
        bool idle;
        TRY(group->device->poll(group->device, &idle, error));
        if (idle)
            return true;
        TRY((group->size == 1 || group->data->check(group->data, error)) &&
            watchdog_pause(group->world, since, error));
    }
}

// Behind a stalled NCCL peer the GPU's queue would fill, and a launch then blocks with no deadline.
static bool limit_queue(Group *group, Error *error) {
    return group->choice != TRANSPORT_NCCL || ++group->collectives % MOST_QUEUED != 0 ||
           group_finish(group, error);
}

// Copies a tensor to where the transport can move it.
static bool stage(Group *group, Tensor staged, Tensor tensor, Error *error) {
    group->device->copy(group->device, staged, tensor);
    return moves_device_memory(group) || group_finish(group, error);
}

static Tensor staged_part(const Group *group, Tensor tensor, Range columns) {
    size_t offset = (size_t)columns.begin * tensor.rows * format_size(tensor.format);
    return tensor_dense((char *)group->staging + offset, tensor.format, tensor.rows,
                        range_size(columns));
}

bool group_gather_columns(Group *group, Tensor tensor, Split columns, Error *error) {
    if (group->size == 1 || tensor.rows == 0)
        return true;
    TRY(limit_queue(group, error));
    for (int rank = 0; rank < group->size; rank++)
        group->offsets[rank + 1] =
            (size_t)split_range(columns, rank).end * tensor.rows * format_size(tensor.format);
    if (tensor.rows == 1 && moves_device_memory(group))
        return group->data->all_gather(group->data, tensor.data, group->offsets, error);

    Range mine = split_range(columns, group->rank);
    TRY(stage(group, staged_part(group, tensor, mine),
              tensor_cols(tensor, mine.begin, range_size(mine)), error) &&
        group->data->all_gather(group->data, group->staging, group->offsets, error));
    if (tensor.rows == 1) {
        group->device->copy(group->device, tensor,
                            staged_part(group, tensor, (Range){0, tensor.cols}));
        return true;
    }
    for (int rank = 0; rank < group->size; rank++) {
        Range part = split_range(columns, rank);
        if (rank != group->rank)
            group->device->copy(group->device, tensor_cols(tensor, part.begin, range_size(part)),
                                staged_part(group, tensor, part));
    }
    return true;
}

// Gathers a run of the tensor's bytes, which are taken two at a time.
static bool gather_window(Group *group, Tensor tensor, Split rows, size_t start, size_t bytes,
                          Error *error) {
    for (int rank = 0; rank < group->size; rank++) {
        size_t end = split_range(rows, rank).end * tensor_row_bytes(tensor);
        group->offsets[rank + 1] = MIN(MAX(end, start) - start, bytes);
    }
    char *window = (char *)tensor.data + start;
    TRY(limit_queue(group, error));
    if (moves_device_memory(group))
        return group->data->all_gather(group->data, window, group->offsets, error);
    Tensor staged = tensor_dense(group->staging, FORMAT_BF16, 1, (int)(bytes / 2));
    Tensor whole = tensor_dense(window, FORMAT_BF16, 1, staged.cols);
    int first = (int)(group->offsets[group->rank] / 2),
        count = (int)(group->offsets[group->rank + 1] / 2) - first;
    TRY(stage(group, tensor_cols(staged, first, count), tensor_cols(whole, first, count), error) &&
        group->data->all_gather(group->data, staged.data, group->offsets, error));
    group->device->copy(group->device, whole, staged);
    return true;
}

bool group_gather_rows(Group *group, Tensor tensor, Split rows, Error *error) {
    size_t total = tensor.rows * tensor_row_bytes(tensor);
    // Every rank must cut the same windows, also where only some of them stage through the host.
    bool any_stage = false;
    for (int rank = 0; rank < group->world->size; rank++)
        any_stage |=
            group->world->ranks[rank].device_kind == DEVICE_CUDA && group->data == group->host;
    size_t window = any_stage ? ROW_GATHER_BYTES : LONGEST_MESSAGE;
    for (size_t start = 0; start < total && group->size > 1; start += window)
        TRY(gather_window(group, tensor, rows, start, MIN(total - start, window), error));
    return true;
}

bool group_reserve_exchange(Arena *arena, Group *group, size_t block_bytes, Error *error) {
    size_t bytes = block_bytes * group->size;
    return group->size == 1 ||
           (group_reserve(arena, group, 2 * bytes, error) &&
            (group->inbox = group->device->alloc(group->device, arena, bytes, error)));
}

bool group_exchange(Group *group, const Tensor *sent, Tensor *received, size_t block_bytes,
                    Error *error) {
    Device *device = group->device;
    char *outbox = group->staging, *inbox = group->inbox;
    size_t bytes = block_bytes * group->size;
    for (int rank = 0; rank < group->size; rank++) {
        if (rank == group->rank) {
            received[rank] = sent[rank];
            continue;
        }
        Tensor part = sent[rank];
        device->copy(device,
                     tensor_dense(outbox + rank * block_bytes, part.format, part.rows, part.cols),
                     part);
        received[rank] = tensor_dense(inbox + rank * block_bytes, part.format, received[rank].rows,
                                      received[rank].cols);
    }
    if (group->size == 1)
        return true;
    TRY(limit_queue(group, error));
    if (moves_device_memory(group))
        return group->data->exchange(group->data, inbox, outbox, block_bytes, error);
    TRY(group_finish(group, error) &&
        group->data->exchange(group->data, outbox + bytes, outbox, block_bytes, error));
    device_copy_bytes(device, inbox, outbox + bytes, bytes);
    return true;
}

bool group_all_reduce(Group *group, Tensor tensor, Error *error) {
    if (group->size == 1 || tensor.rows == 0)
        return true;
    TRY(limit_queue(group, error));
    size_t count = (size_t)tensor.rows * (size_t)tensor.cols;
    if (moves_device_memory(group) && (tensor.rows == 1 || tensor.stride == (size_t)tensor.cols))
        return group->data->all_reduce(group->data, tensor.data, count, error);
    Tensor staged = staged_part(group, tensor, (Range){0, tensor.cols});
    TRY(stage(group, staged, tensor, error) &&
        group->data->all_reduce(group->data, staged.data, count, error));
    group->device->copy(group->device, tensor, staged);
    return true;
}

bool group_gather_words(Group *group, uint64_t mine, const uint64_t **words, Error *error) {
    group->words[group->rank] = mine;
    *words = group->words;
    for (int rank = 0; rank <= group->size; rank++)
        group->offsets[rank] = (size_t)rank * sizeof mine;
    return group->size == 1 ||
           group->host->all_gather(group->host, group->words, group->offsets, error);
}
