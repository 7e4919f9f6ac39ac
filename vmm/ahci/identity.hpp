// What a SATA disk tells its driver about itself. Sections are those of ACS-3.
#pragma once

#include "lib/ata.hpp"
#include <array>
#include <cairn/block.hpp>
#include <string_view>

namespace cairn::vmm::ahci {

inline constexpr u16 max_trim_blocks = 8;  ///< Of ranges, in one TRIM.

/// With larger sectors, Linux 6.1 fails each TRIM before it sends it, and logs a warning.
constexpr bool can_trim(const block::Unit& unit) {
    return unit.max_discard != 0 && unit.block_size == ata::data_block_size &&
           !(unit.flags & block::Unit::read_only);
}

/// What a driver can change, which no reset undoes. Only the write cache makes a difference.
struct Settings {
    /// Both return whether the disk has that.
    bool set_multiple(u8 sectors);
    bool set_transfer_mode(u8 mode);

    bool uses_write_cache = true;
    u8 multiple = 16;
    u8 dma_mode = ata::features::ultra_dma + 6;
};

/// The queued command that has failed, until its log is read.
struct QueueError {
    u8 source = ata::QueueErrorLog::not_queued;
    ata::StatusFis registers{};
};

ata::Identity identity_of(const block::Unit& unit, std::string_view serial,
                          const Settings& settings);
std::array<u16, ata::data_block_size / 2> log_directory();
ata::QueueErrorLog log_of(const QueueError& error);

}  // namespace cairn::vmm::ahci
