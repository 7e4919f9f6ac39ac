// How a vCPU enters and leaves the BIOS.
#include "vmm/cpu/virtual_cpu.hpp"
#include "vmm/loaders/loader.hpp"

namespace cairn::vmm {

/// Returns false if the WBINVD that has exited is no call.
bool VirtualCpu::call_bios(u64 length) {
    auto vector = bios::Bios::vector_of(state_.read(Emulator::state_to_decode));
    if (!machine_.bios() || !vector)
        return false;
    settle_interrupts();
    machine_.serve();

    state_.read(State::segments);
    bios::Call call(state_.modify(State::accumulators | State::registers), machine_.memory, *this);
    machine_.bios()->serve(*vector, call);
    if (call.ending) {
        end(*call.ending);
    } else if (call.entry) {
        call.entry->apply(state_.overwrite(entry_state));
    } else if (call.repeat_by) {
        state_.modify(State::instruction | State::flags).rflags |= rflags::interrupt;
        if (!chipset().changed(number_) && !chipset().interrupt_pending(number_))
            rest(*call.repeat_by);
        attend();
    } else {
        state_.complete(length);
    }
    return true;
}

/// Only vCPU 0 hears of the console and of blksvc, so another one has to look now and then.
void VirtualCpu::rest(u64 deadline) {
    constexpr u64 looks_per_second = 1000;
    u64 limit = number_ == 0 ? machine_.deadline()
                             : host::now() + machine_.origin.tsc_hz / looks_per_second;
    doze(std::min({deadline, limit, machine_.host_tsc_at(chipset().next_deadline(number_))}));
    machine_.serve();
    if (machine_.is_paused())
        stand_still();
}

}  // namespace cairn::vmm
