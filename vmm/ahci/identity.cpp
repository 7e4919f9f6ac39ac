#include "vmm/ahci/identity.hpp"

#include "lib/ahci.hpp"
#include "lib/power_of_two.hpp"
#include <algorithm>
#include <span>

namespace cairn::vmm::ahci {
namespace {

using ata::Identity;

constexpr Settings fastest;

/// Transfer modes (7.45.8) are a kind plus a number.
constexpr u8 mode_number = 7, pio_default = 0x00, pio = 0x08, multiword_dma = 0x20;

constexpr u8 last_mode(u8 kind) {
    switch (kind) {
    case pio_default: return pio_default + 1;
    case pio: return pio + 4;
    case multiword_dma: return multiword_dma + 2;
    default: return fastest.dma_mode;
    }
}

/// A bit for each mode of the kind that the disk has, and above them one for the mode in use.
u16 modes_word(u8 kind, u8 mode) {
    u64 chosen = (mode & ~mode_number) == kind ? bit(8 + (mode & mode_number)) : 0;
    return u16(chosen | (bit(last_mode(kind) - kind + 1) - 1));
}

void put_number(Identity& identity, unsigned first, unsigned count, u64 value) {
    for (u16& word : std::span(identity.words).subspan(first, count))
        word = u16(std::exchange(value, value >> 16));
}

void put_text(Identity& identity, unsigned first, unsigned count, std::string_view text) {
    auto at = [&](size_t index) { return u8(index < text.size() ? text[index] : ' '); };
    for (size_t index = 0; index < count; ++index)
        identity.words[first + index] = u16(at(2 * index) << 8 | at(2 * index + 1));
}

/// What makes the sum of all bytes zero.
u8 checksum_of(const auto& block) {
    u8 sum = 0;
    for (u8 byte : std::span(reinterpret_cast<const u8*>(&block), sizeof(block)))
        sum -= byte;
    return sum;
}

}  // namespace

bool Settings::set_multiple(u8 sectors) {
    if (sectors > fastest.multiple || (sectors != 0 && !is_power_of_two(sectors)))
        return false;
    multiple = sectors;
    return true;
}

bool Settings::set_transfer_mode(u8 mode) {
    u8 kind = mode & ~mode_number;
    bool is_dma = kind == multiword_dma || kind == ata::features::ultra_dma;
    if ((kind > pio && !is_dma) || mode > last_mode(kind))
        return false;
    if (is_dma)
        dma_mode = mode;
    return true;
}

/// 7.12.7. From ACS-3 on, a disk would need a log with a copy of all this, so it claims ACS-2.
Identity identity_of(const block::Unit& unit, std::string_view serial, const Settings& settings) {
    constexpr u16 fixed = 0x0040, complete = 0xc837, pio_3_and_4 = 0x0003, generations = 0x000e,
                  ata_4_to_acs_2 = 0x03f0, solid_state = 1, heads = 16, track_sectors = 63;
    u64 sectors = std::min(unit.size / unit.block_size, bit(48) - 1);
    Identity identity{};
    u16* words = identity.words;

    words[Identity::general] = fixed;
    words[Identity::specific] = complete;
    words[Identity::major_version] = ata_4_to_acs_2;
    words[Identity::rotation_rate] = solid_state;
    put_text(identity, Identity::serial, Identity::serial_words, serial);
    put_text(identity, Identity::firmware, Identity::firmware_words, "1");
    put_text(identity, Identity::model, Identity::model_words, "Cairn disk");

    words[Identity::cylinders] = u16(std::min<u64>(sectors / heads / track_sectors, 16383));
    words[Identity::heads] = heads;
    words[Identity::track_sectors] = track_sectors;
    put_number(identity, Identity::sectors28, 2, std::min(sectors, bit(28) - 1));
    put_number(identity, Identity::sectors48, 4, sectors);

    words[Identity::max_multiple] = 0x8000 | fastest.multiple;
    words[Identity::multiple] = settings.multiple ? 0x100 | settings.multiple : 0;
    words[Identity::multiword_dma_modes] = modes_word(multiword_dma, settings.dma_mode);
    words[Identity::ultra_dma_modes] = modes_word(ata::features::ultra_dma, settings.dma_mode);
    words[Identity::pio_modes] = pio_3_and_4;
    words[Identity::sata_capabilities] = generations;
    words[Identity::last_tag] = cairn::ahci::max_slots - 1;

    for (unsigned word : {Identity::capabilities + 1, Identity::supported + 1,
                          Identity::supported + 2, Identity::sector_sizes})
        words[word] = Identity::valid;
    for (Identity::Flag flag :
         {Identity::has_dma, Identity::has_lba, Identity::has_flow_control, Identity::has_pio_modes,
          Identity::has_ultra_dma_modes, Identity::has_queue, Identity::has_power_management,
          Identity::has_lba48, Identity::has_flush, Identity::has_flush_ext, Identity::has_logs,
          Identity::has_fua})
        identity.set(flag);

    // Three words say which of these are on, and the second of them has no mark of validity.
    std::copy_n(words + Identity::supported, 3, words + Identity::enabled);
    words[Identity::enabled + 1] &= ~Identity::valid_mask;
    identity.set(Identity::has_write_cache);
    if (settings.uses_write_cache)
        identity.set(Identity::uses_write_cache);

    if (unit.block_size != ata::data_block_size) {
        identity.set(Identity::has_long_sectors);
        put_number(identity, Identity::sector_words, 2, unit.block_size / 2);
    }
    if (can_trim(unit)) {
        identity.set(Identity::has_trim);
        words[Identity::max_trim_blocks] = max_trim_blocks;
    }
    words[Identity::integrity] = Identity::has_checksum;
    words[Identity::integrity] |= u16(checksum_of(identity) << 8);
    return identity;
}

/// 9.2: its version, and then each log's number of pages.
std::array<u16, ata::data_block_size / 2> log_directory() {
    std::array<u16, ata::data_block_size / 2> words{1};
    words[ata::logs::queue_error] = 1;
    return words;
}

ata::QueueErrorLog log_of(const QueueError& error) {
    ata::QueueErrorLog log{.source = error.source,
                           .status = error.registers.status,
                           .error = error.registers.error,
                           .address = error.registers.address,
                           .count = error.registers.count};
    log.checksum = checksum_of(log);
    return log;
}

}  // namespace cairn::vmm::ahci
