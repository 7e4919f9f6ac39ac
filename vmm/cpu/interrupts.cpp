// How interrupts reach a vCPU, and how its timers fire.
#include "vmm/cpu/virtual_cpu.hpp"

namespace cairn::vmm {
namespace {

/// No exit marks the end of NMI blocking, so a vCPU with an NMI waiting is looked at this often.
constexpr u64 nmi_retry_hz = 10'000;

}  // namespace

void VirtualCpu::on_recall() {
    if (u64 badges = host::wait(number_, 0); number_ == 0)
        machine_.answer_signals(badges);
    attend();
}

void VirtualCpu::on_deadline() {
    deadline_ = never;
    chipset().advance(number_);
    attend();
}

/// Brings the vCPU's pending event and deadline in line with the devices, once it can run.
[[gnu::noinline, gnu::flatten]] void VirtualCpu::attend(Window window) {
    poll();
    if (activity_ != Activity::running)
        sleep();
    if (nmi_pending_) [[unlikely]]
        deliver_nmi();
    if (chipset().interrupt_pending(number_))
        deliver_interrupt(window);
    else
        state_.cancel_interrupt_window();
    renew_deadline();
    chipset().clear_changed(number_);
}

void VirtualCpu::poll() {
    settle_interrupts();
    machine_.serve();
    if (machine_.is_paused()) [[unlikely]]
        stand_still();
    if (chipset().signals(number_).any()) [[unlikely]]
        take_signals();
}

[[gnu::noinline]] void VirtualCpu::deliver_nmi() {
    if (state_.event_pending() || (state_.blocking() & (Blocking::nmi | Blocking::shadow)))
        return;
    state_.inject(Event::nmi | exception::nmi);
    nmi_pending_ = false;
}

void VirtualCpu::deliver_interrupt(Window window) {
    bool enabled = state_.read(State::flags | State::events).rflags & rflags::interrupt;
    if (state_.event_pending() || (enabled && !leave_shadow(window)))
        return state_.request_interrupt_window();

    if (enabled) {
        state_.inject(Event::interrupt | chipset().acknowledge_interrupt(number_));
        if (chipset().interrupt_pending(number_))
            return state_.request_interrupt_window();
        state_.cancel_interrupt_window();
    } else if (chipset().can_take_back(number_)) {
        state_.request_interrupt_window(chipset().acknowledge_interrupt(number_));
        is_sent_ahead_ = true;
    } else {
        return state_.request_interrupt_window();
    }
    if (eoi_.enabled() && chipset().eoi_can_wait(number_))
        eoi_.offer(machine_.memory);
}

/// Taking it back marks the vCPU, so attend() will renew or cancel the request.
[[gnu::noinline]] void VirtualCpu::settle_sent_ahead() {
    is_sent_ahead_ = false;
    if (state_.read(State::events).requests & Request::window_vector)
        chipset().take_back_interrupt(number_);
}

/// Whether an interrupt can go in as far as the shadow of STI or MOV SS is concerned.
///
/// QEMU 7.2 forgets the shadow when it resumes a guest. An interrupt that slipped in between STI
/// and HLT would leave the guest asleep with work to do, so such an HLT is carried out here.
bool VirtualCpu::leave_shadow(Window window) {
    if (!(state_.blocking() & Blocking::shadow)) [[likely]]
        return true;
    if (state_.read(Emulator::state_to_decode).privilege == 0) {
        if (unsigned length = emulator_.length_of(Operation::halt)) {
            state_.complete(length);
            return !state_.event_pending();
        }
    }
    return window == Window::open;
}

void VirtualCpu::renew_deadline() {
    u64 deadline = machine_.host_tsc_at(chipset().next_deadline(number_));
    if (number_ == 0)
        deadline = std::min(deadline, machine_.deadline());
    if (nmi_pending_) [[unlikely]]
        deadline = std::min(deadline, host::now() + machine_.origin.tsc_hz / nmi_retry_hz);
    if (deadline != deadline_)
        state_.overwrite(State::deadline).deadline = deadline_ = deadline;
}

}  // namespace cairn::vmm
