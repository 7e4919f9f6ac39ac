#include "vmm/devices/power.hpp"

namespace cairn::vmm {

using namespace power;

Power::Power(const Clock& clock) {
    schedule_carry(clock);
}

u32 Power::read(unsigned offset, const Clock& clock) {
    u32 word = control_;
    if (offset >= timer) {
        word = u32(clock.ticks(hz));
    } else if (offset < control) {
        // A carry that is due shows at once. It raises the SCI by way of deadline().
        word = u32{enable_} << 16 | status_ | (clock.now() >= carry_at_ ? event::timer : 0);
    }
    return word >> offset % 4 * 8;
}

void Power::write(unsigned offset, unsigned size, u32 value, const Clock& clock) {
    unsigned shift = offset % 4 * 8;
    u32 covered = u32(bit(size * 8) - 1) << shift;
    u32 written = value << shift & covered;
    if (offset < control) {
        advance(clock);
        status_ &= ~written;
        enable_ = (enable_ & ~(covered >> 16)) | (written >> 16 & event::all);
    } else if (offset < timer) {
        control_ =
            (control_ & ~covered) | (written & (sleep_type | bus_master_reload)) | sci_enable;
        if ((written & sleep_enable) && (control_ & sleep_type) >> sleep_type_shift == soft_off)
            request_ = PowerRequest::power_off;
    }
}

void Power::write_reset_control(u8 value) {
    reset_control_ = value & (system_reset | full_reset);
    if (value & reset_cpu)
        request_ = PowerRequest::reset;
}

void Power::write_keyboard_command(u8 value) {
    if (pulses_reset(value))
        request_ = PowerRequest::reset;
}

void Power::write_fast_a20(u8 value) {
    if (value & fast_reset)
        request_ = PowerRequest::reset;
}

void Power::advance(const Clock& clock) {
    if (clock.now() < carry_at_)
        return;
    status_ |= event::timer;
    schedule_carry(clock);
}

void Power::schedule_carry(const Clock& clock) {
    carry_at_ = clock.tsc_at(align_up(clock.ticks(hz) + 1, bit(31)), hz);
}

}  // namespace cairn::vmm
