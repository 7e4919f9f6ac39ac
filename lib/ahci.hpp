// What an AHCI controller shares with its driver. Sections are those of AHCI 1.3.1.
#pragma once

#include "lib/ata.hpp"

namespace cairn::ahci {

inline constexpr u32 pci_class = 0x01'06'01;
inline constexpr unsigned register_bar = 5, max_ports = 32, max_slots = 32;
inline constexpr u32 version_1_2 = 0x1'0200, version_1_3_1 = 0x1'0301;

/// 3.1. Each is 32 bits wide. `interrupts` and `ports` have a bit for each port.
namespace registers {
inline constexpr u32 capabilities = 0x00, control = 0x04, interrupts = 0x08, ports = 0x0c,
                     version = 0x10, more_capabilities = 0x24, handoff = 0x28;
inline constexpr u32 first_port = 0x100, port_size = 0x80;

constexpr u32 of_port(unsigned number) {
    return first_port + number * port_size;
}
}  // namespace registers

/// 3.1.1. The port count and the slot count are each less one.
struct Capabilities {
    static constexpr unsigned slots_shift = 8, speed_shift = 20;
    static constexpr u32 multiple_pio_blocks = 1 << 15, ahci_only = 1 << 18,
                         list_override = 1 << 24, staggered_spin_up = 1 << 27, queueing = 1 << 30,
                         wide_addresses = 1u << 31;
    static constexpr u32 handoff = 1 << 0;  ///< In `more_capabilities`.
};

/// 3.1.2
struct Control {
    static constexpr u32 reset = 1 << 0, interrupts = 1 << 1, ahci = 1u << 31;
};

/// 3.1.11
struct Handoff {
    static constexpr u32 firmware_owns = 1 << 0, system_owns = 1 << 1, has_changed = 1 << 3,
                         firmware_busy = 1 << 4;
};

/// 3.3, from `registers::of_port`. The second half of an address follows the first. `task_file` has
/// the ata::Status in its low byte and the ata::Errors above.
namespace port_registers {
inline constexpr u32 command_list = 0x00, received_fises = 0x08, events = 0x10,
                     enabled_events = 0x14, command = 0x18, task_file = 0x20, signature = 0x24,
                     link_status = 0x28, link_control = 0x2c, link_errors = 0x30, active = 0x34,
                     issued = 0x38;
}

/// 3.3.5. Writing a one clears an event, but `connection` and `link_ready` mirror LinkErrors.
struct Events {
    static constexpr u32 status_fis = 1 << 0, pio_setup_fis = 1 << 1, device_bits_fis = 1 << 3,
                         unknown_fis = 1 << 4, connection = 1 << 6, link_ready = 1 << 22,
                         overflow = 1 << 24, interface_error = 1 << 27, bus_data_error = 1 << 28,
                         bus_error = 1 << 29, task_file_error = 1 << 30;
};

/// 3.3.7. Clearing `start` clears `active` and `issued`.
struct PortCommand {
    static constexpr u32 start = 1 << 0, spin_up = 1 << 1, power_on = 1 << 2,
                         list_override = 1 << 3, receive = 1 << 4, is_receiving = 1 << 14,
                         is_running = 1 << 15, power_request = 0xfu << 28;
    static constexpr unsigned current_slot_shift = 8;
};

/// 3.3.10
struct LinkStatus {
    static constexpr u32 detection = 0xf, present = 1, established = 3, active = 1 << 8;
    static constexpr unsigned speed_shift = 4;
};

/// 3.3.11
struct LinkControl {
    static constexpr u32 detection = 0xf, reset = 1, offline = 4, no_power_saving = 3 << 8;
};

/// 3.3.12. Writing a one clears it.
struct LinkErrors {
    static constexpr u32 exchanged = 1 << 26;
};

/// 4.2.1
struct alignas(256) ReceivedFises {
    u8 dma_setup[0x20];
    alignas(0x20) ata::StatusFis pio_setup;
    alignas(0x20) ata::StatusFis status;
    alignas(8) ata::DeviceBitsFis device_bits;
    u8 unknown[64];
};

/// 4.2.2
struct CommandHeader {
    static constexpr u16 packet = 1 << 5, write = 1 << 6, reset = 1 << 8;

    u16 flags, region_count;
    u32 transferred;  ///< In bytes. The controller writes it, but need not for a queued command.
    u64 table;
    u32 reserved[4];
};

struct alignas(KiB) CommandList {
    CommandHeader headers[max_slots];
};

/// 4.2.3. Its regions follow it.
struct alignas(128) CommandTable {
    ata::CommandFis fis;
    alignas(0x40) u8 packet[16];
};

/// 4.2.3.3: a piece of a command's data. Its address and its size are even.
struct DataRegion {
    static constexpr u32 max_size = 4 * MiB, interrupt = 1u << 31;

    u64 address;
    u32 reserved;
    u32 last_byte_and_flags;

    static constexpr DataRegion of(u64 address, u64 size) { return {address, 0, u32(size - 1)}; }

    constexpr u32 size() const { return last_byte_and_flags % max_size + 1; }
};

static_assert(sizeof(ReceivedFises) == 256 && offsetof(ReceivedFises, pio_setup) == 0x20 &&
              offsetof(ReceivedFises, status) == 0x40 &&
              offsetof(ReceivedFises, device_bits) == 0x58 &&
              offsetof(ReceivedFises, unknown) == 0x60);
static_assert(sizeof(CommandHeader) == 32 && sizeof(CommandList) == KiB &&
              sizeof(CommandTable) == 0x80 && sizeof(DataRegion) == 16);

}  // namespace cairn::ahci
