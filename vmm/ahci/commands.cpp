// What the disk on a port does with each command. Sections are those of ACS-3.
#include "vmm/ahci/port.hpp"

namespace cairn::vmm::ahci {
namespace {

using Protocol = Command::Protocol;
using block::Status;

/// Of a command that names sectors.
namespace trait {
constexpr unsigned writes = 1 << 0, wide = 1 << 1, pio = 1 << 2, forced = 1 << 3, no_data = 1 << 4;
}

constexpr u16 is_active = 0xff;  ///< A power mode.

constexpr std::string_view bad_regions =
    "has data regions outside RAM, or too few or too small ones";

/// For what a driver may well try, which is not worth a line in the log.
bool decline(Command& command) {
    command.status = Status::unsupported;
    return false;
}

bool flush(Command& command) {
    command.make_flush();
    return true;
}

}  // namespace

bool Port::reject(Command& command, std::string_view reason) {
    return refuse(command, reason, Status::unsupported);
}

/// The disk never sleeps, but what would put it to sleep makes its writes stable. Only a packet
/// device knows `device_reset`, but GRUB sends it after any error, and is stuck if it fails.
bool Port::execute(Command& command) {
    namespace code = ata::commands;
    using namespace trait;
    switch (command.fis.command) {
    case code::read_queued:
    case code::read_dma_ext: return begin_transfer(command, wide);
    case code::write_queued:
    case code::write_dma_ext: return begin_transfer(command, writes | wide);
    case code::write_dma_fua_ext: return begin_transfer(command, writes | wide | forced);
    case code::read_dma: return begin_transfer(command, 0);
    case code::write_dma: return begin_transfer(command, writes);
    case code::read:
    case code::read_multiple: return begin_transfer(command, pio);
    case code::write:
    case code::write_multiple: return begin_transfer(command, writes | pio);
    case code::read_ext:
    case code::read_multiple_ext: return begin_transfer(command, wide | pio);
    case code::write_ext:
    case code::write_multiple_ext: return begin_transfer(command, writes | wide | pio);
    case code::write_multiple_fua_ext: return begin_transfer(command, writes | wide | pio | forced);
    case code::verify: return begin_transfer(command, no_data);
    case code::verify_ext: return begin_transfer(command, wide | no_data);
    case code::manage_data_set: return begin_trim(command);
    case code::flush:
    case code::flush_ext:
    case code::standby:
    case code::standby_now:
    case code::sleep: return flush(command);
    case code::idle:
    case code::idle_now:
    case code::device_reset: return false;
    case code::check_power: command.fis.count = is_active; return false;
    case code::set_features: return set_features(command);
    case code::set_multiple:
        return state_.settings.set_multiple(u8(command.fis.count)) ? false : decline(command);
    case code::identify: return identify(command);
    case code::read_log_ext:
    case code::read_log_dma_ext: return read_log(command);
    default: return decline(command);
    }
}

bool Port::begin_transfer(Command& command, unsigned traits) {
    const ata::CommandFis& fis = command.fis;
    bool is_queued = command.protocol == Protocol::queued, writes = traits & trait::writes;
    u64 first = fis.address.lba48();
    u32 count = u16((is_queued ? fis.features() : fis.count) - 1) + 1U;
    if (!(traits & trait::wide)) {
        if (!(fis.address.device & ata::Address::is_lba))
            return reject(command, "names a cylinder, a head and a sector");
        first = fis.address.lba28();
        count = u8(fis.count - 1) + 1U;
    }
    u32 size = count * unit_.block_size;
    if (!aim(command, writes ? Operation::write : Operation::read, sector_of(first), size) ||
        (traits & trait::no_data))
        return false;

    bool is_forced =
        is_queued ? fis.address.device & ata::Address::force_unit_access : traits & trait::forced;
    command.must_be_stable = writes && (is_forced || !state_.settings.uses_write_cache);
    if ((traits & trait::pio) && !writes)
        command.protocol = Protocol::pio_in;
    command.data_size = command.data_left = size;
    return next_batch(command);
}

bool Port::proceed(Command& command) {
    return command.operation == Operation::discard ? next_range(command) : next_batch(command);
}

/// The last job has left its offset and its cursor where this one starts.
bool Port::next_batch(Command& command) {
    u32 size = command.data.load(memory_, command.cursor, command.data_left);
    command.size = align_down(size, unit_.block_size);
    if (command.size == 0)
        return reject(command, bad_regions);
    command.data_left -= u32(command.size);
    command.needs_flush = command.must_be_stable && command.data_left == 0;
    return true;
}

/// 7.5
bool Port::begin_trim(Command& command) {
    const ata::CommandFis& fis = command.fis;
    if (fis.features() != ata::data_set_trim || !can_trim(unit_) || fis.count == 0 ||
        fis.count > max_trim_blocks)
        return decline(command);
    command.data_left = fis.count * ata::data_block_size;
    return load_whole(command, command.data_left) && next_range(command);
}

bool Port::next_range(Command& command) {
    while (command.data_left != 0) {
        u64 range = command.data.read<u64>(memory_, command.cursor);
        command.data_left -= sizeof(range);
        if (u64 count = bits(range, 63, 48))
            return aim(command, Operation::discard, sector_of(bits(range, 47, 0)),
                       count * unit_.block_size);
    }
    return false;
}

/// 7.45. Turning the cache off empties it.
bool Port::set_features(Command& command) {
    namespace features = ata::features;
    Settings& settings = state_.settings;
    switch (command.fis.features_low) {
    case features::enable_write_cache: settings.uses_write_cache = true; return false;
    case features::disable_write_cache: settings.uses_write_cache = false; return flush(command);
    case features::transfer_mode:
        return settings.set_transfer_mode(u8(command.fis.count)) ? false : decline(command);
    case features::enable_look_ahead:
    case features::disable_look_ahead:
    case features::keep_settings: return false;
    default: return decline(command);
    }
}

[[gnu::noinline]] bool Port::identify(Command& command) {
    command.protocol = Protocol::pio_in;
    return answer(command, identity_of(unit_, grant_.serial, state_.settings));
}

/// 7.22. Each log has one page. The address is the log's number, with the page's above it.
[[gnu::noinline]] bool Port::read_log(Command& command) {
    const ata::CommandFis& fis = command.fis;
    if (fis.command == ata::commands::read_log_ext)
        command.protocol = Protocol::pio_in;
    if (fis.count == 1 && fis.address.lba48() == ata::logs::directory)
        return answer(command, log_directory());
    if (fis.count == 1 && fis.address.lba48() == ata::logs::queue_error)
        return answer(command, log_of(std::exchange(state_.queue_error, {})));
    return decline(command);
}

template <typename Block>
bool Port::answer(Command& command, const Block& block) {
    if (load_whole(command, sizeof(block)))
        command.data.write(memory_, command.cursor, block);
    return false;
}

/// Returns whether one batch of regions holds all the data.
bool Port::load_whole(Command& command, u32 size) {
    command.data_size = size;
    return command.data.load(memory_, command.cursor, size) == size || reject(command, bad_regions);
}

}  // namespace cairn::vmm::ahci
