#include "parallel/mesh.h"

#include "base/numbers.h"

bool degrees_resolve(Degrees *degrees, int ranks, Error *error) {
    if (degrees->shards < 0)
        degrees->shards = MAX(ranks / degrees->replicas / degrees->tensor, 1);
    if ((double)degrees->replicas * degrees->shards * degrees->tensor == ranks)
        return true;
    return BAD_INPUT(
        error,
        "parallelism: data_parallel_replicate_degree (%d) x data_parallel_shard_degree "
        "(%d) x tensor_parallel_degree (%d) must equal the number of ranks (%d)",
        degrees->replicas, degrees->shards, degrees->tensor, ranks);
}

bool mesh_open(Arena *arena, Group *everyone, Degrees degrees, Mesh *mesh, Error *error) {
    int data = degrees.replicas * degrees.shards;
    TRY(group_split(arena, everyone, 1, degrees.tensor, &mesh->tensor, error) &&
        group_split(arena, everyone, degrees.tensor, data, &mesh->data, error));
    mesh->everyone = everyone;
    mesh->shards = mesh->replicas = mesh->data;
    return (degrees.shards == data ||
            group_split(arena, everyone, degrees.tensor, degrees.shards, &mesh->shards, error)) &&
           (degrees.replicas == data ||
            group_split(arena, everyone, degrees.tensor * degrees.shards, degrees.replicas,
                        &mesh->replicas, error));
}

Range mesh_shard_rows(const Mesh *mesh, int rows, int data_rank) {
    return split_range(split_evenly(rows, mesh->shards->size), data_rank % mesh->shards->size);
}

Range mesh_updated_rows(const Mesh *mesh, int rows, int data_rank) {
    Range shard = mesh_shard_rows(mesh, rows, data_rank);
    Range part = split_range(split_evenly(range_size(shard), mesh->replicas->size),
                             data_rank / mesh->shards->size);
    return (Range){shard.begin + part.begin, shard.begin + part.end};
}
