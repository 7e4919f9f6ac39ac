// The block protocol, which a VMM speaks to blksvc and blksvc to a disk driver.
//
// A channel is root's memory and outlives both ends. An epoch is one life of the client with one
// life of the server. The server announces it once no request of an earlier epoch can still run,
// and the client then sends all that is unanswered. Both ignore entries of other epochs.
#pragma once

#include <bit>
#include <cairn/ring.hpp>

namespace cairn::block {

inline constexpr u32 depth = 128;  ///< Requests under way on one channel.
inline constexpr u32 max_segments = 62;
inline constexpr u32 max_units = 64;

enum class Operation : u8 { read, write, flush, write_zeroes, discard };

enum class Status : u8 { ok, io_error, invalid, read_only, unsupported };

/// Toward blksvc, `address` is an offset into the disk's window, or `direct_base` plus an offset
/// into the guest's RAM; each segment starts at a multiple of 4 and is whole blocks long.
///
/// Toward a driver it is the device's address. The first segment starts at a multiple of 4, and
/// where two segments meet, both are at a page boundary.
struct Segment {
    u64 address, size;
};

inline constexpr u64 direct_base = u64{1} << 48;

struct Command {
    Operation operation;
    u8 segment_count;  ///< For reads and writes. Their sizes add up to `size`.
    u16 unit;
    u32 reserved;
    u64 offset, size;  ///< In bytes, and whole blocks. A flush has neither.
};

struct alignas(64) Request {
    Command command;
    Segment segments[max_segments];
};

/// A disk: a namespace of a controller, or the one disk of a VMM's channel.
struct Unit {
    static constexpr u32 read_only = 1 << 0;
    static constexpr u32 narrow_addresses = 1 << 1;  ///< Its device reaches only the first 4 GiB.

    u64 size;
    u32 block_size;  ///< A power of two, from 512 to 4,096.
    u32 flags;
    u64 max_transfer;                   ///< The largest `size` of a read or write.
    u64 max_write_zeroes, max_discard;  ///< The same, or 0 if the unit cannot do it.
    u64 identity;  ///< A driver's name for it, which is the same in each of the driver's lives.

    bool operator==(const Unit&) const = default;
};

struct alignas(8) Epoch {
    u32 client_life, server_life;  ///< Both come from root.

    bool operator==(const Epoch& other) const {
        return std::bit_cast<u64>(*this) == std::bit_cast<u64>(other);
    }
};

struct Submission {
    Epoch epoch;
    u32 tag;  ///< Its index in `requests`, where it stays unchanged until it is answered.
};

struct Completion {
    Epoch epoch;
    u32 tag;
    Status status;
};

/// Twice the depth, because entries of the last epoch may still be there.
using Submissions = Ring<Submission, 2 * depth>;
using Completions = Ring<Completion, 2 * depth>;

struct alignas(page_size) Channel {
    /// Storing it publishes the three fields below.
    std::atomic<Epoch> epoch;
    u32 server_faults;  ///< How often the server has crashed or hung. Being killed does not count.
    u32 unit_count;     ///< 0 if the server has nothing for this client.
    Unit units[max_units];

    Submissions submissions;
    Completions completions;
    Request requests[depth];
};

static_assert(sizeof(Request) == KiB && sizeof(Unit) == 48 && sizeof(Channel) == 140 * KiB);

}  // namespace cairn::block
