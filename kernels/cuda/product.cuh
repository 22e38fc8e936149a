// A matrix product in tiles. `Operands` makes its loaders, with left<Shape>(rows) and
// right<Shape>(cols).
#pragma once

#include "kernels/cuda/turns.cuh"

// A thread block takes either the whole dot products of a large tile or a few chains of a small
// one.
using WholeShape = TileShape<128, 128, 8, 8>;
using SplitShape = TileShape<64, 64, 8, 8>;

struct Product {
    Tensor out;
    int depth;
    bool resume; // the totals start from `out`
};

// What a loader brings in: `depth` terms of up to `count` lines.
struct Portion {
    int first, count, first_term, depth;
};

template <class Shape> __host__ __device__ int count_tiles(const Tensor &out) {
    return CEIL_DIV(out.rows, Shape::ROWS) * CEIL_DIV(out.cols, Shape::COLS);
}

template <class Shape> struct ProductTile {
    int row, col;
    Tensor out;

    // Tiles go down bands of rows, so that those in flight share both operands in the cache.
    __device__ ProductTile(const Tensor &whole, unsigned index) {
        constexpr unsigned band_height = 2048 / Shape::ROWS;
        unsigned band_tiles = band_height * CEIL_DIV(whole.cols, Shape::COLS);
        unsigned top = index / band_tiles * band_height, within = index % band_tiles;
        unsigned height = min(band_height, CEIL_DIV(whole.rows, Shape::ROWS) - top);
        row = (top + within % height) * Shape::ROWS;
        col = within / height * Shape::COLS;
        out = corner(whole, row, col);
    }

    template <bool ONE_CHAIN, class Sums, class Shared, class Operands>
    __device__ void multiply(Sums &totals, Shared &shared, const Operands &operands, int first_term,
                             int depth) const {
        multiply_tile<Shape, ONE_CHAIN>(
            totals, shared, operands.template left<Shape>({row, out.rows, first_term, depth}),
            operands.template right<Shape>({col, out.cols, first_term, depth}), depth);
    }
};

template <class Operands>
__global__ void __launch_bounds__(WholeShape::THREADS, 1)
    multiply_whole(Product product, Operands operands) {
    using Shape = WholeShape;
    __shared__ Shape::Shared shared;
    ProductTile<Shape> tile(product.out, blockIdx.x);
    Shape::Sums totals = {};
    await_inputs();
    if (product.resume)
        load_sums<Shape>(totals, tile.out);
    tile.multiply<false>(totals, shared, operands, 0, product.depth);
    store_sums<Shape>(tile.out, totals);
}

template <int CHAINS, class Operands>
__global__ void __launch_bounds__(SplitShape::THREADS, CHAINS == 1 ? 6 : 4)
    multiply_split(Product product, Operands operands, unsigned *next_ticket, unsigned *turns) {
    using Shape = SplitShape;
    __shared__ Shape::Shared shared;
    await_inputs();
    int ticket = take_ticket(next_ticket), tiles = count_tiles<Shape>(product.out);
    ProductTile<Shape> tile(product.out, ticket % tiles);
    Turn turn = {turns + ticket % tiles, ticket / tiles, static_cast<int>(gridDim.x) / tiles};
    Shape::Sums chains[CHAINS] = {};
#pragma unroll
    for (int chain = 0; chain < CHAINS; chain++) {
        int first = (turn.index * CHAINS + chain) * DOT_BLOCK;
        tile.multiply<true>(chains[chain], shared, operands, first,
                            min(product.depth - first, DOT_BLOCK));
    }
    add_in_turn<Shape>(tile.out, turn, product.resume, [&](Shape::Sums &totals) {
#pragma unroll
        for (int chain = 0; chain < CHAINS; chain++)
            each_sum<Shape>([&](int i, int j) { totals[i][j] += chains[chain][i][j]; });
    });
}

constexpr int MOST_SPLIT_TILES = 8192;

// The time that each form takes for one term, in multiplications at the best rate of the tile loop.
struct ProductCosts {
    double whole, split;

    ProductCosts(const Kernels *k, const Tensor &out) {
        constexpr double split_speed = 0.86;
        constexpr double least_share = 0.75; // of a tile; fewer tiles only queue for their turns
        int multiprocessors = workspace_of(k).multiprocessors, tiles = count_tiles<SplitShape>(out);
        whole = 1.0 * CEIL_DIV(count_tiles<WholeShape>(out), multiprocessors) * WholeShape::ROWS *
                WholeShape::COLS;
        double share = MAX(1.0 * tiles / multiprocessors, least_share);
        split = tiles > MOST_SPLIT_TILES
                    ? INFINITY
                    : share * SplitShape::ROWS * SplitShape::COLS / split_speed;
    }
};

template <class Operands>
void multiply_in_tiles(const Kernels *k, Product product, Operands operands) {
    const Workspace &workspace = workspace_of(k);
    ProductCosts costs(k, product.out);
    if (costs.whole <= costs.split || product.depth == 0)
        return launch(k, multiply_whole<Operands>,
                      {dim3(count_tiles<WholeShape>(product.out)), WholeShape::THREADS}, product,
                      operands);
    // Two chains halve the queue of turns, which is what bounds a product of few tiles.
    int tiles = count_tiles<SplitShape>(product.out),
        chains = tiles < workspace.multiprocessors ? 2 : 1;
    launch(k, chains == 2 ? multiply_split<2, Operands> : multiply_split<1, Operands>,
           {dim3(tiles * CEIL_DIV(product.depth, chains * DOT_BLOCK)), SplitShape::THREADS},
           product, operands, workspace.ticket, workspace.tile_turns);
}
