// Makes sense of what the firmware and the RTC say. Sections are those of ACPI 6.5.
#pragma once

#include <cairn/abi.hpp>
#include <cairn/acpi.hpp>

namespace cairn::root {

struct InterruptRoute {
    u32 interrupt;  ///< The global system interrupt.
    InterruptFlags flags;
};

/// Applies the MADT's source overrides (section 5.2.12.5). `usual` holds where they say nothing.
InterruptRoute route_isa_interrupt(Bytes madt, u16 irq, InterruptFlags usual = {});

/// From the FADT (section 5.2.9). Pairs are blocks a and b, of which each has some of the bits.
struct PowerRegisters {
    using Place = acpi::GenericAddress;

    /// Its first half has the status bits, and its second the enable bits.
    struct EventBlock {
        Place place;
        u8 length;
    };

    Physical dsdt;
    Place control[2];
    EventBlock fixed_events[2], general_events[2];
    Place sleep_control, sleep_status;  ///< All that a hardware-reduced machine has.
    u16 smi_command;
    u8 acpi_enable;  ///< The command that takes the hardware from the firmware.
    u16 interrupt;   ///< The SCI.

    /// Whether root should serve the power button. Any but a fixed one needs AML, and a portable
    /// machine may leave its fans to AML once it is in ACPI mode.
    bool has_button;

    Place soft_off() const { return sleep_control.is_usable() ? sleep_control : control[0]; }
};

PowerRegisters read_power_registers(Bytes fadt);

/// Whether the FADT says that there is no 8042 (section 5.2.9.3). One of ACPI 1.0 cannot say so.
bool denies_keyboard_controller(Bytes fadt);

/// SLP_TYP for each of the two control registers.
struct SleepTypes {
    u8 value[2];
};

/// Finds `Name(_S5, Package() {a, b, ...})` in AML (section 7.4.2), or a method that only returns
/// such a package. It must hold constants.
std::optional<SleepTypes> find_soft_off(Bytes aml);

/// The clock registers of an MC146818.
struct RtcRegisters {
    u8 second, minute, hour, day, month, year, status_b;

    bool operator==(const RtcRegisters&) const = default;
};

/// Seconds since 1970 for a date from 2000 to 2099, or nothing if the registers hold none.
std::optional<u64> unix_time(RtcRegisters registers);

}  // namespace cairn::root
