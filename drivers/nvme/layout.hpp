// What the driver shares with the controller. Sections are those of NVM Express 1.4; fields marked
// 2.0 are from that version's base and NVM command set specifications.
#pragma once

#include <cairn/types.hpp>

namespace cairn::nvme {

/// 3.1. Each is 32 bits wide; the second half of a wider one follows the first.
namespace registers {
inline constexpr u32 capabilities = 0x00, version = 0x08, interrupt_mask_set = 0x0c,
                     configuration = 0x14, status = 0x1c, admin_sizes = 0x24,
                     admin_submissions = 0x28, admin_completions = 0x30, ready_timeouts = 0x68,
                     doorbells = 0x1000;
inline constexpr u32 absent = 0xffff'ffff;  ///< What PCI answers for a device that is gone.
}  // namespace registers

inline constexpr u32 version_1_1 = 0x1'0100, version_1_4 = 0x1'0400;

/// 3.1.1
struct Capabilities {
    u64 raw;

    u32 max_queue_entries() const { return u32(bits(raw, 15, 0)) + 1; }
    u32 ready_half_seconds() const { return u32(bits(raw, 31, 24)); }
    u32 doorbell_stride() const { return 4u << bits(raw, 35, 32); }
    bool has_nvm_commands() const { return raw & bit(37); }
    u64 min_page_size() const { return page_size << bits(raw, 51, 48); }
    bool has_ready_timeouts() const { return raw & bit(59); }  ///< 2.0
};

/// 3.1.5. The fields left zero select the NVM command set, 4 KiB pages and round robin.
struct Configuration {
    static constexpr u32 enable = 1 << 0, normal_shutdown = 1 << 14,
                         entry_sizes = 6 << 16 | 4 << 20;
};

/// 3.1.6
struct ControllerStatus {
    static constexpr u32 ready = 1 << 0, fatal = 1 << 1, shutdown = 3 << 2, shut_down = 2 << 2;
};

namespace opcodes {
inline constexpr u8 delete_submissions = 0x00, create_submissions = 0x01, delete_completions = 0x04,
                    create_completions = 0x05, identify = 0x06, abort = 0x08, set_features = 0x09;
inline constexpr u8 flush = 0x00, write = 0x01, read = 0x02, write_zeroes = 0x08,
                    manage_dataset = 0x09;
}  // namespace opcodes

inline constexpr u32 queue_is_contiguous = 1 << 0, queue_interrupts = 1 << 1;  // 5.3, 5.4
inline constexpr u32 medium_priority = 2 << 1;                                 // 5.4
inline constexpr u32 feature_queue_count = 0x07;                               // 5.21.1.7
inline constexpr u32 dataset_deallocate = 1 << 2;                              // 6.7
inline constexpr u64 max_command_blocks = 0x1'0000, max_range_blocks = 0xffff'ffff;

/// 4.2
struct Command {
    u8 opcode, flags;
    u16 id;
    u32 namespace_id;
    u64 reserved, metadata;
    u64 prp1, prp2;
    u32 dword10, dword11, dword12, dword13, dword14, dword15;
};

/// 4.6
struct Completion {
    u32 result, reserved;
    u16 submission_head, queue;
    u16 id, phase_and_status;

    /// The status code, with its type in bits 10 to 8.
    u16 status() const { return u16(bits(phase_and_status, 11, 1)); }
    bool is_final() const { return phase_and_status & bit(15); }  ///< "Do not retry".
};

namespace statuses {
inline constexpr u16 success = 0x000, aborted = 0x007, write_protected = 0x020, not_ready = 0x082,
                     read_only_range = 0x182;
}

/// 6.7
struct DatasetRange {
    u32 attributes, blocks;
    u64 first_block;
};

/// 5.15.1
enum class Identify : u32 { name_space = 0, controller = 1, active_list = 2, nvm_limits = 6 };

/// 5.15.2.2, as far as it is used.
struct ControllerIdentity {
    static constexpr u16 has_datasets = 1 << 2, has_write_zeroes = 1 << 3;
    static constexpr u8 has_cache = 1 << 0;

    u8 unused0[24];
    char model[40];
    u8 unused1[13];
    u8 max_transfer_order;  ///< Of pages, or 0 for no limit.
    u8 unused2[10];
    u32 shutdown_microseconds;
    u8 unused3[420];
    u8 submission_orders, completion_orders;  ///< Of an entry's size: the most, and the least.
    u16 unused4;
    u32 last_namespace;
    u16 optional_commands;
    u8 unused5[3];
    u8 write_cache;
};

/// 2.0. Zero is no limit.
struct NvmLimits {
    u8 unused0, write_zeroes_order, unused1[2];
    u32 range_blocks;
    u64 dataset_blocks;
};

/// 5.15.2.1, as far as it is used. 2.0 raised the number of formats from 16.
struct NamespaceIdentity {
    static constexpr u8 write_protected = 1 << 0;

    struct Format {
        u16 metadata_size;
        u8 block_order, unused;
    };

    u64 blocks;
    u8 unused0[17];
    u8 last_format, format_choice;
    u8 unused1[72];
    u8 attributes;
    u8 unused2[28];
    Format formats[64];

    u64 format_index() const {
        return bits(format_choice, 3, 0) | (last_format < 16 ? 0 : bits(format_choice, 6, 5) << 4);
    }
};

static_assert(sizeof(Command) == 64 && sizeof(Completion) == 16 && sizeof(DatasetRange) == 16 &&
              sizeof(NvmLimits) == 16);
static_assert(offsetof(ControllerIdentity, max_transfer_order) == 77 &&
              offsetof(ControllerIdentity, shutdown_microseconds) == 88 &&
              offsetof(ControllerIdentity, submission_orders) == 512 &&
              offsetof(ControllerIdentity, optional_commands) == 520 &&
              offsetof(ControllerIdentity, write_cache) == 525);
static_assert(offsetof(NamespaceIdentity, format_choice) == 26 &&
              offsetof(NamespaceIdentity, attributes) == 99 &&
              offsetof(NamespaceIdentity, formats) == 128);

}  // namespace cairn::nvme
