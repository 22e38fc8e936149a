#include "tests/simulator/tma.hh"

#include "tests/simulator/block.hh"
#include "tests/simulator/memory.hh"

#include <cstring>
#include <map>

namespace simulator {
namespace {

struct Map {
    const char *data;
    size_t element_bytes, line_bytes, rows, stride; // of the matrix
    unsigned box_bytes, box_rows;
    bool swizzle;
};

struct Box {
    Map map;
    unsigned to;
    size_t first_byte, first_row;

    // Calls visit(place in shared memory, row of the matrix, byte of the row) for each byte.
    template <class Visit> void each_byte(Visit visit) const {
        for (unsigned row = 0, address = to; row < map.box_rows; row++)
            for (unsigned byte = 0; byte < map.box_bytes; byte++, address++)
                visit(*shared_at(map.swizzle ? swizzled(address) : address), first_row + row,
                      first_byte + byte);
    }

    void copy() const {
        each_byte([&](char &place, size_t row, size_t byte) {
            place = row < map.rows && byte < map.line_bytes ? map.data[row * map.stride + byte] : 0;
        });
    }
};

std::multimap<const Mbarrier *, Box> under_way;

void start(const Box &box, const Mbarrier &arrived) {
    box.each_byte([](char &place, size_t, size_t) { place = POISON; });
    under_way.emplace(&arrived, box);
}

} // namespace

void Mbarrier::count(int arrivals, int more_bytes) {
    require(arrivals <= pending, "a barrier has had more arrivals than it expects");
    pending -= arrivals;
    bytes += more_bytes;
    if (pending == 0 && bytes == 0)
        pending = expected, parity ^= 1;
}

void Mbarrier::await(int phase) {
    static_assert(sizeof *this == sizeof(uint64_t));
    while (parity == (phase & 1U)) {
        auto entry = under_way.extract(this);
        if (entry.empty()) {
            await_change(*reinterpret_cast<const uint64_t *>(this));
            continue;
        }
        const Box &box = entry.mapped();
        box.copy();
        count(0, -static_cast<int>(box.map.box_bytes * box.map.box_rows));
    }
}

void start_box_copy(unsigned to, const CUtensorMap &map, int col, int row, Mbarrier &arrived) {
    Map matrix;
    memcpy(&matrix, &map, sizeof matrix);
    Box box = {matrix, to, col * matrix.element_bytes, static_cast<size_t>(row)};
    require(to % (matrix.swizzle ? 1024 : 128) == 0 && box.first_byte % 16 == 0,
            "a box must be aligned");
    start(box, arrived);
}

void start_span_copy(unsigned to, const void *from, unsigned bytes, Mbarrier &arrived) {
    require((to | reinterpret_cast<uintptr_t>(from) | bytes) % 16 == 0, "a span must be aligned");
    start({{static_cast<const char *>(from), 1, bytes, 1, 0, bytes, 1, false}, to, 0, 0}, arrived);
}

} // namespace simulator

// The limits are those that cuda.h states.
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *data, const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *, CUtensorMapInterleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
    using namespace simulator;
    unsigned element_bytes = type == CU_TENSOR_MAP_DATA_TYPE_UINT8 ? 1 : 8;
    Map matrix = {static_cast<char *>(data),
                  element_bytes,
                  sizes[0] * element_bytes,
                  sizes[1],
                  strides[0],
                  box[0] * element_bytes,
                  box[1],
                  swizzle == CU_TENSOR_MAP_SWIZZLE_128B};
    bool aligned = (reinterpret_cast<uintptr_t>(data) | matrix.stride | matrix.box_bytes) % 16 == 0;
    bool fits = sizes[0] > 0 && sizes[1] > 0 && matrix.stride >= matrix.line_bytes &&
                box[0] <= 256 && box[1] <= 256 && (!matrix.swizzle || matrix.box_bytes <= 128);
    if (rank != 2 || !is_on_device(data) || !aligned || !fits)
        return CUDA_ERROR_INVALID_VALUE;
    static_assert(sizeof matrix <= sizeof *map);
    memcpy(map, &matrix, sizeof matrix);
    return CUDA_SUCCESS;
}
