// The digest of a checkpoint's weights, which the ranks compute together.
#include "model/checkpoint.h"

#include "base/digest.h"
#include "base/numbers.h"

#define PIECE_BYTES ((size_t)1 << 18) // part of the digest's definition

// The digest is the sum of one digest for each piece of each weight, so any rank can take any.
static bool digest_pieces(Arena *arena, World *world, const ModelConfig *config,
                          const Checkpoint *checkpoint, int turn, int readers, uint64_t *sum,
                          Error *error) {
    char *piece;
    TRY(ALLOC(arena, piece, PIECE_BYTES, error));
    for (int index = 0; index < weight_count(config); index++) {
        const StoredTensor *tensor = checkpoint->weights[index];
        WeightSpec spec = weight_spec(config, index);
        uint64_t label = digest_bytes(spec.name, strlen(spec.name),
                                      digest_bytes(tensor->dtype, strlen(tensor->dtype), 0));
        for (uint64_t done = 0; done < tensor->bytes; done += PIECE_BYTES) {
            turn = (turn + 1) % readers;
            if (turn != 0)
                continue;
            size_t size = MIN(tensor->bytes - done, PIECE_BYTES);
            TRY(file_read_at(tensor->file, tensor->offset + done, piece, size, error));
            *sum += digest_bytes(piece, size, label + done);
            world_progress(world);
        }
    }
    return true;
}

static bool share_hashing(Arena *arena, World *world, const ModelConfig *config,
                          const Checkpoint *checkpoint, uint64_t *digest, Error *error) {
    uint64_t copy = 0, sum = 0, *copies, *sums;
    if (checkpoint)
        copy = checkpoint->identity + config_digest(config) +
               (uint64_t)world->ranks[world->rank].host_index;
    TRY(ALLOC(arena, copies, world->size, error) && ALLOC(arena, sums, world->size, error) &&
        world_gather(world, &copy, sizeof copy, copies, error));
    int turn = 0, readers = 1;
    for (int rank = 0; rank < world->size; rank++) {
        turn += copies[rank] == copy && rank < world->rank;
        readers += copies[rank] == copy && rank != world->rank;
    }
    bool hashed =
        !checkpoint || digest_pieces(arena, world, config, checkpoint, turn, readers, &sum, error);
    TRY(world_settle(world, hashed, error) && world_gather(world, &sum, sizeof sum, sums, error));
    *digest = 0;
    for (int rank = 0; rank < world->size; rank++)
        *digest += copies[rank] == copy ? sums[rank] : 0;
    return true;
}

bool checkpoint_digest(World *world, const ModelConfig *config, const Checkpoint *checkpoint,
                       uint64_t *digest, Error *error) {
    Arena scratch = {0};
    bool done = share_hashing(&scratch, world, config, checkpoint, digest, error);
    arena_release(&scratch);
    return done;
}
