// What virtio-blk's driver and device exchange (Virtio 1.2, section 5.2).
#pragma once

#include <cairn/types.hpp>

namespace cairn::vmm::virtio::disk {

inline constexpr u32 serial_size = 20;

namespace feature {
inline constexpr u64 size_max = bit(1), segment_max = bit(2), read_only = bit(5),
                     block_size = bit(6), flush = bit(9), discard = bit(13), write_zeroes = bit(14);
}

struct Configuration {
    u64 sectors;
    u32 size_max, segment_max;
    u32 geometry;
    u32 block_size;
    u32 topology[2];
    u8 writeback, unused;
    u16 queue_count;
    u32 max_discard_sectors, max_discard_ranges, discard_alignment;
    u32 max_write_zeroes_sectors, max_write_zeroes_ranges;
    u8 write_zeroes_may_unmap, padding[7];
};

enum class Type : u32 {
    read = 0,
    write = 1,
    flush = 4,
    serial = 8,
    discard = 11,
    write_zeroes = 13
};

struct Header {
    Type type;
    u32 reserved;
    u64 sector;
};

/// The data of a discard or a write of zeroes.
struct Range {
    static constexpr u32 may_unmap = 1;

    u64 sector;
    u32 sectors, flags;
};

enum class Outcome : u8 { ok, io_error, unsupported };

static_assert(offsetof(Configuration, max_discard_sectors) == 36 && sizeof(Configuration) == 64 &&
              sizeof(Header) == 16 && sizeof(Range) == 16);

}  // namespace cairn::vmm::virtio::disk
