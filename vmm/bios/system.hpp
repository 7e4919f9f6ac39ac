// INT 15h, which tells of memory, and the clocks.
#pragma once

#include "vmm/bios/call.hpp"
#include "vmm/devices/chipset.hpp"

namespace cairn::vmm::bios {

class System {
public:
    /// Starts the timer's interrupts, with the ticks since midnight.
    System(GuestMemory& memory, Chipset& chipset, u64 tsc_hz);

    void serve(Call& call);        ///< INT 15h.
    void serve_clock(Call& call);  ///< INT 1Ah.
    void count_tick();             ///< IRQ 0.

private:
    void describe_range(Call& call);
    u8 move_block(Call& call);
    void wait(Call& call);
    std::array<u8, 4> read_clock(std::span<const rtc::Index> fields);
    void write_clock(std::span<const rtc::Index> fields, const Call& call);
    u8 read_cmos(rtc::Index index);
    void write_cmos(rtc::Index index, u8 value);

    GuestMemory& memory_;
    Chipset& chipset_;
    const u64 tsc_hz_;

    /// A call that waits is known by its frame when it is made again.
    struct Wait {
        GuestPhysical frame;
        u64 end;  ///< In the host's TSC.
    };
    std::optional<Wait> wait_;
};

}  // namespace cairn::vmm::bios
