// ACPI's fixed hardware, and the ways in which a guest resets its machine.
#pragma once

#include "vmm/devices/clock.hpp"
#include "vmm/devices/power_registers.hpp"

namespace cairn::vmm {

enum class PowerRequest : u8 { none, power_off, reset };

/// PM1 events and control, and a 32-bit PM timer. The machine is always in ACPI mode.
class Power {
public:
    static constexpr u64 hz = 3'579'545;

    explicit Power(const Clock& clock);

    /// The block from `offset` to the end of its 32-bit word; the caller keeps the bytes it wants.
    u32 read(unsigned offset, const Clock& clock);

    /// Writes `size` bytes that lie within one 32-bit word.
    void write(unsigned offset, unsigned size, u32 value, const Clock& clock);

    u8 read_reset_control() const { return reset_control_; }
    void write_reset_control(u8 value);
    void write_keyboard_command(u8 value);
    void write_fast_a20(u8 value);

    void press_button() { status_ |= power::event::power_button; }
    void advance(const Clock& clock);
    bool interrupt() const { return status_ & enable_; }
    PowerRequest request() const { return request_; }

    /// The TSC value at which the timer raises the SCI, or `never`.
    u64 deadline() const { return enable_ & ~status_ & power::event::timer ? carry_at_ : never; }

private:
    void schedule_carry(const Clock& clock);

    u64 carry_at_ = never;  ///< The TSC value at which the timer's top bit next changes.
    u16 status_ = 0;
    u16 enable_ = 0;
    u16 control_ = power::sci_enable;
    u8 reset_control_ = 0;
    PowerRequest request_ = PowerRequest::none;
};
static_assert(std::is_trivially_copyable_v<Power>);

}  // namespace cairn::vmm
