// How a vCPU starts, sleeps and stops.
#include "vmm/cpu/virtual_cpu.hpp"

#include "vmm/cpu/real_mode.hpp"
#include "vmm/loaders/loader.hpp"

namespace cairn::vmm {
namespace {

/// So many PAUSEs in a row, each within `spin_gap` of the last, are taken for a wait for another
/// vCPU. A short delay loop ends before that. Times are microseconds.
constexpr unsigned pauses_in_a_spin = 16;
constexpr u64 spin_gap = 500, spin_nap = 100;

}  // namespace

void VirtualCpu::start() {
    state_.overwrite(entry_state | State::tsc_offset).tsc_offset = tsc_offset();
    clear_events();
    if (number_ == 0)  // A signal from before the vCPU existed has recalled nothing.
        machine_.answer_signals(bit(host::own_badge) | bit(console_badge));
    else
        activity_ = Activity::awaiting_startup;
    attend();
}

[[gnu::noinline]] void VirtualCpu::take_signals() {
    CpuSignals signals = chipset().take_signals(number_);
    if (signals.init) {
        if (number_ == 0)
            end(Ending::reboot);  // The bootstrap processor would enter its firmware.
        activity_ = Activity::awaiting_startup;
        nmi_pending_ = false;
    }
    if (signals.startup && activity_ == Activity::awaiting_startup)
        reset(signals.startup_vector);
    if (signals.nmi && activity_ != Activity::awaiting_startup)
        nmi_pending_ = true;
}

/// The state after an INIT and a startup. The FPU and the MSRs stay, but for those that make the
/// VMM write to the guest's memory.
void VirtualCpu::reset(u8 start_page) {
    CpuState& state = state_.overwrite(entry_state | State::cr2 | State::debug);
    enter_real_mode(state, start_page << 8, 0);
    state.gpr[rdx] = cpuid_.lookup(1, 0, {}).eax;
    state.cr2 = 0;
    state.debug = {.dr6 = 0xffff'0ff0, .dr7 = 0x400};

    clear_events();
    eoi_ = {};
    machine_.clock.set_system_time(number_, 0);
    machine_.take_kick(number_);
    activity_ = Activity::running;
}

void VirtualCpu::clear_events() {
    CpuState& state = state_.overwrite(State::events);
    state.event = state.error_code = state.blocking = 0;
    state.requests = neighbours_ ? Request::pause : 0;
}

/// A neighbour that has been signalled cannot answer before this vCPU gives way, so the first
/// PAUSE is enough.
void VirtualCpu::expect_spin() {
    pauses_ = pauses_in_a_spin - 1;
    last_pause_ = host::now();
}

/// The vCPU that this one spins for may need this very CPU. Any sleep, however short, sends an SC
/// to the back of its queue. This stays out of the machine, whose lock the other may need as well.
void VirtualCpu::on_pause() {
    // Fetching the instruction may set accessed bits, and a guard hears of that only under the
    // lock.
    bool needs_lock = machine_.memory.is_guarded() && state_->length == 0;
    if (needs_lock)
        machine_.enter();
    u64 length = length_of(Operation::pause);
    if (needs_lock)
        machine_.leave(number_);
    if (length == 0)
        return;
    state_.complete(length);
    u64 now = host::now(), microsecond = machine_.origin.tsc_hz / 1'000'000;
    pauses_ = now - std::exchange(last_pause_, now) < spin_gap * microsecond ? pauses_ + 1 : 1;
    if (pauses_ == pauses_in_a_spin) {
        pauses_ = 0;
        u64 badges = host::wait(number_, now + spin_nap * microsecond);
        if (number_ == 0)
            machine_.defer_signals(badges);
        if (badges)
            host::wake(number_);  // Turns the signal back into a recall.
    }
}

void VirtualCpu::on_halt() {
    u64 length = length_of(Operation::halt);
    if (length == 0)
        return;
    state_.complete(length);
    if (!state_.event_pending())
        activity_ = Activity::halted;
    machine_.note_halt();
    attend();
}

[[gnu::noinline, gnu::flatten]] void VirtualCpu::sleep() {
    // Only once, or vCPU 0 would wake the console for each byte that another vCPU writes.
    if (machine_.deadline() != never && !can_run())
        machine_.flush();
    while (!can_run()) {
        u64 time = never;
        if (activity_ == Activity::halted && (state_->rflags & rflags::interrupt))
            time = chipset().next_deadline(number_);
        else if (number_ == 0 && machine_.is_shared())
            time = chipset().shared_deadline();
        doze(std::min(machine_.host_tsc_at(time), number_ == 0 ? machine_.deadline() : never));
        poll();
    }
}

/// Ends a halt if there is a reason to.
bool VirtualCpu::can_run() {
    if (activity_ == Activity::halted &&
        (machine_.take_kick(number_) ||
         ((state_->rflags & rflags::interrupt) && chipset().interrupt_pending(number_)) ||
         (nmi_pending_ && !(state_.blocking() & Blocking::nmi))))
        activity_ = Activity::running;
    return activity_ == Activity::running;
}

[[gnu::cold, gnu::noinline]] void VirtualCpu::stand_still() {
    for (machine_.flush(); machine_.is_paused(); machine_.flush()) {
        if (number_ == 0)
            machine_.end_if_due();
        doze(never);
    }
}

void VirtualCpu::end(Ending ending) {
    machine_.stop(ending);
    for (;;)
        stand_still();
}

/// Lets the other vCPUs have the machine until a signal or `deadline`. Leaves this one marked as
/// changed, since the signal takes the place of a recall.
void VirtualCpu::doze(u64 deadline) {
    machine_.leave(number_);
    u64 badges = host::wait(number_, deadline);
    pauses_ = 0;
    machine_.enter();
    if (number_ == 0)
        machine_.answer_signals(badges);
    chipset().advance(number_);
}

}  // namespace cairn::vmm
