#include "drivers/ahci/disk.hpp"

#include "lib/block_check.hpp"
#include "lib/power_of_two.hpp"

namespace cairn::ahci {
namespace {

using ata::Identity;
using block::Operation;
using block::Status;

constexpr u64 max_sectors28 = 256;

/// A power of two, so that ranges meet where the disk's pages do.
constexpr u64 range_sectors = std::bit_floor(ata::max_range_sectors);

auto text_at(const Identity& identity, unsigned first, unsigned count) {
    Text<2 * Identity::model_words> text;
    for (u16 word : std::span(identity.words).subspan(first, count))
        text.append("{}{}", char(word >> 8), char(word));
    std::string_view trimmed = text.view();
    trimmed.remove_prefix(std::min(trimmed.find_first_not_of(' '), trimmed.size()));
    return printable(trimmed.substr(0, trimmed.find_last_not_of(' ') + 1));
}

/// FNV-1a of the model and the serial number, which no restart and no other cable changes.
u64 fingerprint(const Identity& identity) {
    u64 hash = 0xcbf2'9ce4'8422'2325;
    std::span words = identity.words;
    for (auto text : {words.subspan(Identity::model, Identity::model_words),
                      words.subspan(Identity::serial, Identity::serial_words)}) {
        for (u16 word : text)
            hash = (hash ^ word) * 0x100'0000'01b3;
    }
    return hash;
}

}  // namespace

std::optional<ata::CommandFis> choose_dma_mode(const Identity& identity) {
    u16 modes = identity.words[Identity::ultra_dma_modes];
    u64 supported = bits(modes, 6, 0), selected = bits(modes, 14, 8);
    if (!identity.has(Identity::has_ultra_dma_modes) || supported == 0 || selected != 0)
        return std::nullopt;
    return make_fis(ata::commands::set_features, ata::features::transfer_mode,
                    u16(ata::features::ultra_dma + std::bit_width(supported) - 1));
}

Text<160> name_of(const Identity& identity) {
    return Text<160>("{} ({})", text_at(identity, Identity::model, Identity::model_words),
                     text_at(identity, Identity::serial, Identity::serial_words));
}

Result<Disk, const char*> Disk::from(const Identity& identity, const Controller& controller) {
    auto vouches_for = [&](Identity::Flag flag) {
        return identity.is_valid(flag.word) && identity.has(flag);
    };
    Disk disk;
    u64 sectors48 = identity.number(Identity::sectors48, 4);
    disk.has_lba48_ = vouches_for(Identity::has_lba48) && sectors48 != 0;
    u64 sectors = disk.has_lba48_ ? sectors48 : identity.number(Identity::sectors28, 2);
    u64 sector_size = vouches_for(Identity::has_long_sectors)
                          ? identity.number(Identity::sector_words, 2) * sizeof(u16)
                          : 512;

    if (!identity.has(Identity::has_lba) || !identity.has(Identity::has_dma))
        return "it lacks DMA or linear addresses";
    if (identity.has(Identity::is_locked))
        return "it is locked; have the firmware ask for its password";
    if (sector_size < 512 || sector_size > page_size || !is_power_of_two(sector_size))
        return "its sectors do not have 512, 1024, 2048 or 4096 bytes; format it so";
    if (sectors == 0 || sectors > bit(disk.has_lba48_ ? 48 : 28))
        return "it gives an impossible size";

    // A word that a disk does not know may be all ones.
    auto offers = [&](Identity::Flag flag) {
        return disk.has_lba48_ && identity.words[flag.word] != 0xffff && identity.has(flag);
    };
    if (offers(Identity::has_queue) && controller.has(Capabilities::queueing))
        disk.queue_depth_ =
            std::min(identity.words[Identity::last_tag] % max_slots + 1, controller.slots());
    if (disk.has_lba48_ && vouches_for(Identity::has_flush_ext))
        disk.flush_ = ata::commands::flush_ext;
    else if (vouches_for(Identity::has_flush) || identity.has(Identity::uses_write_cache))
        disk.flush_ = ata::commands::flush;

    // No transfer is larger than a region can be, so each segment takes one.
    disk.unit_ = {
        .size = sectors * sector_size,
        .block_size = u32(sector_size),
        .flags = controller.has(Capabilities::wide_addresses) ? 0 : block::Unit::narrow_addresses,
        .max_transfer = disk.has_lba48_ ? DataRegion::max_size : max_sectors28 * sector_size,
        .max_discard =
            offers(Identity::has_trim) ? ata::ranges_per_block * range_sectors * sector_size : 0,
        .identity = fingerprint(identity),
    };
    return disk;
}

Result<u16, Status> Disk::describe(const block::Request& request, CommandMemory& memory,
                                   const Controller& controller) const {
    const block::Command& command = request.command;
    if (command.operation == Operation::flush)
        return flush_ ? Result<u16, Status>(0) : Status::ok;
    if (auto checked = check_range(command, unit_); !checked)
        return checked.error().status;
    if (command.size == 0)
        return Status::invalid;

    if (command.operation == Operation::discard) {
        u64 next = sectors(command.offset), end = next + sectors(command.size);
        for (u64& range : memory.ranges) {
            u64 count = std::min(end - next, range_sectors);
            range = count ? ata::trim_range(next, count) : 0;
            next += count;
        }
        memory.regions[0] =
            DataRegion::of(controller.device_address(memory.ranges), sizeof(memory.ranges));
        return u16{1};
    }

    u64 left = command.size;
    for (u32 index = 0; index < command.segment_count; ++index) {
        auto [address, size] = request.segments[index];
        if ((address | size) % 2 || size == 0 || size > left ||
            !controller.can_reach(address, size))
            return Status::invalid;
        memory.regions[index] = DataRegion::of(address, size);
        left -= size;
    }
    return left == 0 ? Result<u16, Status>(command.segment_count) : Status::invalid;
}

ata::CommandFis Disk::fis_for(const block::Command& command, std::optional<u32> queue_tag) const {
    using namespace ata::commands;
    if (command.operation == Operation::flush)
        return make_fis(flush_);
    if (command.operation == Operation::discard)
        return make_fis(manage_data_set, ata::data_set_trim, 1, ata::Address::of(0));

    bool writes = command.operation == Operation::write;
    u64 first = sectors(command.offset);
    u16 count = u16(sectors(command.size));
    if (queue_tag)
        return make_fis(writes ? write_queued : read_queued, count,
                        u16(*queue_tag << ata::CommandFis::tag_shift), ata::Address::of(first));
    if (has_lba48_)
        return make_fis(writes ? write_dma_ext : read_dma_ext, 0, count, ata::Address::of(first));
    return make_fis(writes ? write_dma : read_dma, 0, count % max_sectors28,
                    ata::Address::of(bits(first, 23, 0), ata::Address::is_lba | u8(first >> 24)));
}

}  // namespace cairn::ahci
