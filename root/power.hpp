// The machine's power button, and turning it off or resetting it. Sections are those of ACPI 6.5.
#pragma once

#include "root/machine.hpp"

namespace cairn::root {

/// One of ACPI's registers. An absent one reads as 0.
class AcpiRegister {
public:
    AcpiRegister() = default;

    /// Of `size` bytes, from `offset` on.
    AcpiRegister(acpi::GenericAddress place, u64 offset, u64 size);

    u16 read() const;
    void write(u16 value) const;

    /// The only access that configuration space gets.
    void write_byte(u8 value, u64 offset = 0) const;

private:
    acpi::GenericAddress place_{};
    volatile u8* mapped_ = nullptr;
};

class Power {
public:
    Power();

    const PowerRegisters& registers() const { return registers_; }

    /// Searches the DSDT and each SSDT.
    std::optional<SleepTypes> find_sleep_types() const;

    /// Makes a press of the power button raise `events`, if root can serve it.
    void listen() const;

    /// `signals` is what a `down` of `events` has returned.
    bool take_press(u64 signals) const;

    /// Enters the state S5. If the machine stays on, says so and sleeps for ever.
    [[noreturn]] void turn_off() const;

private:
    std::string_view enter_soft_off() const;
    void take_from_firmware() const;

    const PowerRegisters registers_;
    AcpiRegister control_[2], status_[2], enable_[2];
};

[[noreturn, gnu::cold, gnu::noinline]] void reset_machine();

}  // namespace cairn::root
