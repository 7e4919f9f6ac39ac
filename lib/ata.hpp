// What a SATA disk and its host say to each other. Sections are those of Serial ATA 3.2 for frames,
// and of the ATA command set ACS-3 for the rest.
#pragma once

#include <cairn/types.hpp>

namespace cairn::ata {

/// The unit of logs, of IDENTIFY DEVICE and of TRIM's ranges, whatever the disk's sectors are.
inline constexpr u32 data_block_size = 512;

/// Clause 7. "Ext" commands have 48-bit addresses, and the others 28.
namespace commands {
inline constexpr u8 manage_data_set = 0x06, device_reset = 0x08, read = 0x20, read_ext = 0x24,
                    read_dma_ext = 0x25, read_multiple_ext = 0x29, read_log_ext = 0x2f,
                    write = 0x30, write_ext = 0x34, write_dma_ext = 0x35, write_multiple_ext = 0x39,
                    write_dma_fua_ext = 0x3d, verify = 0x40, verify_ext = 0x42,
                    read_log_dma_ext = 0x47, read_queued = 0x60, write_queued = 0x61,
                    read_multiple = 0xc4, write_multiple = 0xc5, set_multiple = 0xc6,
                    read_dma = 0xc8, write_dma = 0xca, write_multiple_fua_ext = 0xce,
                    standby_now = 0xe0, idle_now = 0xe1, standby = 0xe2, idle = 0xe3,
                    check_power = 0xe5, sleep = 0xe6, flush = 0xe7, flush_ext = 0xea,
                    identify = 0xec, set_features = 0xef;
}

/// What `commands::set_features` does, in the features field.
namespace features {
inline constexpr u8 enable_write_cache = 0x02, transfer_mode = 0x03, spin_up = 0x07,
                    disable_look_ahead = 0x55, keep_settings = 0x66, disable_write_cache = 0x82,
                    enable_look_ahead = 0xaa;
inline constexpr u8 ultra_dma = 0x40;  ///< Plus its number: a transfer mode, in the count field.
}  // namespace features

/// 6.2
struct Status {
    static constexpr u8 error = 1 << 0, data_request = 1 << 3, seek_complete = 1 << 4,
                        fault = 1 << 5, ready = 1 << 6, busy = 1 << 7;
};

/// 6.3
struct Errors {
    static constexpr u8 aborted = 1 << 2, not_found = 1 << 4, uncorrectable = 1 << 6,
                        interface_crc = 1 << 7;
};

/// The count and the address in the first frame after a reset.
namespace signatures {
inline constexpr u32 disk = 0x0000'0101;
}

// Frames (10.5), which the specification calls FISes.

enum class FisType : u8 {
    to_device = 0x27,
    to_host = 0x34,
    pio_setup = 0x5f,
    device_bits = 0xa1,
};

/// Bits of a frame's `flags`. The low four name a port of a multiplier.
struct FisFlags {
    static constexpr u8 data_to_host = 1 << 5, interrupt = 1 << 6, command = 1 << 7;
};

/// The second and third word of all frames that carry registers.
struct Address {
    static constexpr u8 is_lba = 1 << 6, force_unit_access = 1 << 7;  ///< In `device`.

    u8 low[3];
    u8 device;  ///< A 28-bit address ends in its low four bits.
    u8 high[3];

    static constexpr Address of(u64 lba, u8 device = is_lba) {
        return {{u8(lba), u8(lba >> 8), u8(lba >> 16)},
                device,
                {u8(lba >> 24), u8(lba >> 32), u8(lba >> 40)}};
    }

    constexpr u64 lba28() const { return number(low) | bits(device, 3, 0) << 24; }
    constexpr u64 lba48() const { return number(low) | number(high) << 24; }

private:
    static constexpr u64 number(const u8 (&bytes)[3]) {
        return bytes[0] | bytes[1] << 8 | bytes[2] << 16;
    }
};

/// A count of 0 means the most: 256 sectors, or 65,536 with a 48-bit address. A queued command has
/// its count in the features, and its tag in bits 7 to 3 of `count`.
struct CommandFis {
    static constexpr u8 soft_reset = 1 << 2;  ///< In `control`, without FisFlags::command.
    static constexpr unsigned tag_shift = 3;

    FisType type;
    u8 flags, command, features_low;
    Address address;
    u8 features_high;
    u16 count;
    u8 isochronous, control;
    u32 auxiliary;

    constexpr u16 features() const { return u16(features_low | features_high << 8); }
};

/// Of type `to_host` or `pio_setup`. The last two fields belong to the second.
struct StatusFis {
    FisType type;
    u8 flags, status, error;
    Address address;
    u8 reserved0;
    u16 count;
    u8 reserved1, ending_status;
    u32 transfer_size;
};

/// Ends queued commands.
struct DeviceBitsFis {
    FisType type;
    u8 flags, status, error;
    u32 finished_tags;
};

// Data.

inline constexpr u16 data_set_trim = 1 << 0;  ///< In the features of `commands::manage_data_set`.
inline constexpr u64 max_range_sectors = 0xffff, ranges_per_block = data_block_size / sizeof(u64);

/// 7.5.3.4. One without sectors is ignored.
constexpr u64 trim_range(u64 lba, u64 sectors) {
    return sectors << 48 | lba;
}

namespace logs {
inline constexpr u8 directory = 0x00, queue_error = 0x10;
}

/// A disk that has failed a queued command drops the others, and takes none until this is read.
struct QueueErrorLog {
    static constexpr u8 not_queued = 1 << 7;  ///< In `source`, which is else the tag.

    u8 source, reserved0, status, error;
    Address address;
    u8 reserved1;
    u16 count;
    u8 unused[497];
    u8 checksum;  ///< Makes the sum of all bytes zero.
};

/// The answer to IDENTIFY DEVICE (7.12.7). Text is padded with spaces, and each word has its first
/// character in its high byte. Numbers start with their low word.
struct Identity {
    /// One bit of a word.
    struct Flag {
        u8 word, bit;
    };

    // Words.
    static constexpr unsigned general = 0, cylinders = 1, specific = 2, heads = 3,
                              track_sectors = 6, serial = 10, firmware = 23, model = 27,
                              max_multiple = 47, capabilities = 49, validity = 53, multiple = 59,
                              sectors28 = 60, multiword_dma_modes = 63, pio_modes = 64,
                              last_tag = 75, sata_capabilities = 76, major_version = 80,
                              supported = 82, enabled = 85, ultra_dma_modes = 88, sectors48 = 100,
                              max_trim_blocks = 105, sector_sizes = 106, sector_words = 117,
                              rotation_rate = 217, integrity = 255;
    static constexpr unsigned serial_words = 10, firmware_words = 4, model_words = 20;

    /// Words 83, 84, 87 and 106 count only if their top bits are these. 83 vouches for 82 too, and
    /// 87 for 85 and 86.
    static constexpr u16 valid_mask = 0xc000, valid = 0x4000;

    /// In `specific`: the disk was powered up in standby, and waits for `features::spin_up`.
    static constexpr u16 asleep_incomplete = 0x37c8, asleep_complete = 0x738c;

    /// The low byte of `integrity`, if its high byte makes the sum of all bytes zero.
    static constexpr u8 has_checksum = 0xa5;

    static constexpr Flag has_dma{49, 8}, has_lba{49, 9}, has_flow_control{49, 11},
        has_pio_modes{53, 1}, has_ultra_dma_modes{53, 2}, has_queue{76, 8},
        has_power_management{82, 3}, has_write_cache{82, 5}, has_lba48{83, 10}, has_flush{83, 12},
        has_flush_ext{83, 13}, has_logs{84, 5}, has_fua{84, 6}, uses_write_cache{85, 5},
        has_long_sectors{106, 12}, is_locked{128, 2}, has_trim{169, 0};

    u16 words[256];

    constexpr bool has(Flag flag) const { return words[flag.word] & bit(flag.bit); }
    constexpr void set(Flag flag) { words[flag.word] |= u16(bit(flag.bit)); }
    constexpr bool is_valid(unsigned word) const { return (words[word] & valid_mask) == valid; }

    constexpr u64 number(unsigned first, unsigned count) const {
        u64 value = 0;
        while (count-- > 0)
            value = value << 16 | words[first + count];
        return value;
    }
};

static_assert(sizeof(CommandFis) == 20 && offsetof(CommandFis, features_high) == 11 &&
              offsetof(CommandFis, control) == 15);
static_assert(sizeof(StatusFis) == 20 && offsetof(StatusFis, ending_status) == 15 &&
              sizeof(DeviceBitsFis) == 8);
static_assert(sizeof(QueueErrorLog) == data_block_size && offsetof(QueueErrorLog, count) == 12 &&
              sizeof(Identity) == data_block_size);

}  // namespace cairn::ata
