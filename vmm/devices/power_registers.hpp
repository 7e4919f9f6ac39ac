// ACPI's fixed hardware registers (ACPI 6.5, section 4.8.3) and the PC's reset commands.
#pragma once

#include <cairn/types.hpp>

namespace cairn::vmm::power {

/// Offsets in the block of ports.
inline constexpr unsigned status = 0, enable = 2, control = 4, timer = 8, port_count = 12;
inline constexpr u8 event_length = 4, control_length = 2, timer_length = 4;

/// In PM1 status and PM1 enable.
namespace event {
inline constexpr u16 timer = 1 << 0, global_lock = 1 << 5, power_button = 1 << 8,
                     sleep_button = 1 << 9, rtc = 1 << 10,
                     all = timer | global_lock | power_button | sleep_button | rtc;
}

/// In PM1 control.
inline constexpr u16 sci_enable = 1 << 0, bus_master_reload = 1 << 1, sleep_enable = 1 << 13;
inline constexpr unsigned sleep_type_shift = 10;
inline constexpr u16 sleep_type = 7 << sleep_type_shift;
inline constexpr u8 soft_off = 5;  ///< The sleep type that the DSDT gives for S5.

/// In the reset control register (ICH9 datasheet, section 13.7.5).
inline constexpr u8 system_reset = 0x02, reset_cpu = 0x04, full_reset = 0x08;

/// In port 0x92 (ICH9 datasheet, section 13.7.3).
inline constexpr u8 fast_reset = 0x01, a20_enabled = 0x02;

/// An 8042's commands from 0xf0 up pulse the outputs whose bits are clear. Bit 0 is reset.
constexpr bool pulses_reset(u8 keyboard_command) {
    return (keyboard_command & 0xf1) == 0xf0;
}

/// All ones, as from an empty port, but for "input buffer full": a probe finds no 8042, and a
/// guest that waits to send the reset command goes ahead at once.
inline constexpr u8 keyboard_status = 0xfd;

}  // namespace cairn::vmm::power
