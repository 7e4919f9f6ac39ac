#include "vmm/disk/drive.hpp"

namespace cairn::vmm {
namespace {

constexpr u64 max_size = 1 * GiB;  ///< Of a part. It fits the 32 bits in which the guest is told.

block::Channel& channel_of(const GuestDisk& grant) {
    return *reinterpret_cast<block::Channel*>(grant.channel.address);
}

/// Makes the limits whole blocks. Returns false if the unit makes no sense.
bool sanitize(block::Unit& unit) {
    if (!is_power_of_two(unit.block_size) || unit.block_size < Drive::sector_size ||
        unit.block_size > page_size)
        return false;
    for (u64* limit : {&unit.max_transfer, &unit.max_write_zeroes, &unit.max_discard})
        *limit = align_down(std::min(*limit, max_size), unit.block_size);
    return unit.max_transfer != 0 && unit.size % unit.block_size == 0;
}

/// The client's owner until there is a first request.
struct Nobody {
    void on_epoch() {}
    void on_answer(u32, block::Status) {}
    static bool on_replay(u32) { return false; }
};

}  // namespace

Drive::Drive(GuestMemory& memory, const GuestDisk& grant, unsigned number)
    : memory_(memory), grant_(grant), client_(channel_of(grant), grant.life),
      complain(Text<16>("disk{}", number)) {}

Drive::Presence Drive::connect() {
    Nobody nobody;
    client_.poll(nobody);
    if (!client_.is_connected())
        return Presence::awaited;
    const block::Channel& channel = channel_of(grant_);
    bool exists = channel.unit_count != 0;
    unit_ = channel.units[0];
    std::atomic_signal_fence(std::memory_order_seq_cst);  // No second load after the checks.
    if (exists && sanitize(unit_))
        return Presence::present;
    complain("blksvc has no usable disk \"{}\"; its log says why, and which there are",
             std::string_view(grant_.serial));
    return Presence::missing;
}

[[gnu::cold, gnu::noinline]] bool Drive::refuse(DiskJob& job, std::string_view reason,
                                                block::Status status) {
    complain("a request {}; the guest gets an I/O error", reason);
    job.status = status;
    return false;
}

}  // namespace cairn::vmm
