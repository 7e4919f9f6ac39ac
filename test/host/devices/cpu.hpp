// Plays a CPU that has its interrupts enabled.
#pragma once

#include "vmm/devices/chipset.hpp"

namespace cairn::vmm::test {

/// The vector that a CPU takes and ends now, or 0.
inline u8 take_interrupt(Chipset& chipset, unsigned cpu = 0) {
    if (!chipset.interrupt_pending(cpu))
        return 0;
    u8 vector = chipset.acknowledge_interrupt(cpu);
    chipset.end_interrupt(cpu);
    return vector;
}

}  // namespace cairn::vmm::test
