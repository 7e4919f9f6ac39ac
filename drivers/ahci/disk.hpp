// What a disk says that it can do, and how a request becomes a command for it.
#pragma once

#include "drivers/ahci/controller.hpp"
#include "lib/format.hpp"

namespace cairn::ahci {

constexpr ata::CommandFis make_fis(u8 command, u16 features = 0, u16 count = 0,
                                   ata::Address address = {}) {
    return {.type = ata::FisType::to_device,
            .flags = ata::FisFlags::command,
            .command = command,
            .features_low = u8(features),
            .address = address,
            .features_high = u8(features >> 8),
            .count = count};
}

/// The command that selects the disk's best DMA mode, if it has none. Only a disk behind a bridge
/// cares.
std::optional<ata::CommandFis> choose_dma_mode(const ata::Identity& identity);

/// The model and the serial number, fit for the log.
Text<160> name_of(const ata::Identity& identity);

class Disk {
public:
    /// The error says why it cannot be served.
    static Result<Disk, const char*> from(const ata::Identity& identity,
                                          const Controller& controller);

    const block::Unit& unit() const { return unit_; }
    u32 queue_depth() const { return queue_depth_; }  ///< 1 without queueing.
    bool has_cache() const { return flush_ != 0; }

    /// Checks a request. Returns its answer if that needs no command, and otherwise how many of
    /// `memory`'s regions it has filled.
    Result<u16, block::Status> describe(const block::Request& request, CommandMemory& memory,
                                        const Controller& controller) const;

    /// For a request that `describe` has passed. Only a read or a write can have a `queue_tag`.
    ata::CommandFis fis_for(const block::Command& command, std::optional<u32> queue_tag) const;

private:
    u64 sectors(u64 bytes) const { return bytes >> std::countr_zero(unit_.block_size); }

    block::Unit unit_{};
    u32 queue_depth_ = 1;
    bool has_lba48_ = false;
    u8 flush_ = 0;  ///< The command, or 0 if the disk has no cache.
};

}  // namespace cairn::ahci
