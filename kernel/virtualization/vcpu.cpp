#include "kernel/virtualization/vcpu.hpp"

#include "kernel/objects/semaphore.hpp"
#include "kernel/x86/features.hpp"

#include <initializer_list>

namespace cairn::kernel {
namespace {

constexpr u32 event_bits = Event::valid | Event::has_error_code | Event::type_mask | 0xff;

/// Whether the CPU takes these values without a fault.
bool is_valid(const GuestMsrs& msrs) {
    for (u64 address :
         {msrs.lstar, msrs.cstar, msrs.kernel_gs_base, msrs.sysenter_esp, msrs.sysenter_eip})
        if (!is_canonical(address))
            return false;
    return (msrs.sfmask | msrs.tsc_aux | msrs.sysenter_cs) >> 32 == 0 && is_valid_pat(msrs.pat);
}

}  // namespace

Vcpu::Vcpu(const Home& home, Semaphore* wakeup, Page<fpu::Area> fpu)
    : ExecutionContext(home, std::move(fpu)), wakeup_(wakeup), xcr0_(fpu::components() & 1) {
    set_event(std::to_underlying(Exit::startup));
    if (wakeup_)
        wakeup_->set_vcpu(this);
}

void Vcpu::disconnect() {
    if (wakeup_)
        std::exchange(wakeup_, nullptr)->set_vcpu(nullptr);
}

// If the vCPU's CPU has already looked at the flag, the interrupt is pending when it enters the
// guest, and so brings it straight back.
void Vcpu::recall() {
    if (!recalled_.exchange(true) && &cpu_ != &Cpu::local())
        cpu_.kick();
}

void Vcpu::check_recall_and_deadline() {
    if (recalled_.exchange(false))
        exit(Exit::recall);
    if (deadline_ <= read_tsc()) {
        deadline_ = never;
        exit(Exit::deadline);
    }
    cpu_.scheduler.interrupt_by(deadline_);
}

void Vcpu::yield_to_host() {
    admit_interrupts();
    cpu_.dispatch();
}

void Vcpu::refuse_state(u64 code) {
    detail_ = code;
    set_event(std::to_underlying(Exit::invalid_state));
}

void Vcpu::reflect(u8 vector) {
    bool has_code = vector != exception::debug;
    pending_event_ =
        Event::valid | Event::exception | vector | (has_code ? Event::has_error_code : 0);
    error_code_ = 0;
    events_changed_ = true;
}

void Vcpu::keep_interrupted_event(u32 event, u32 error_code) {
    bool from_instruction = (event & Event::type_mask) > Event::exception;
    pending_event_ = (event & Event::valid) && !from_instruction ? event & event_bits : 0;
    error_code_ = error_code;
    events_changed_ = true;
}

void Vcpu::write_events(const CpuState& state) {
    u32 event = copy_untrusted(state.event);
    u32 type = event & Event::type_mask;
    if (!(event & Event::valid)) {
        event = 0;
    } else if ((event & ~event_bits) ||
               (type != Event::interrupt && type != Event::nmi && type != Event::exception)) {
        event = 0;
        refuse_state();
    }
    pending_event_ = event;
    error_code_ = state.error_code;
    requests_ = state.requests &
                (Request::whole_window | Request::debug | Request::breakpoint | Request::pause);
    events_changed_ = true;
}

// Ring 3 cannot read debug registers, and each exit disarms them, so they stay in the CPU until
// another vCPU runs. A write is dear, and the vCPUs of one guest mostly have the same addresses.
void Vcpu::load_breakpoints() {
    auto* last = static_cast<Vcpu*>(cpu_.breakpoint_owner);
    if (last)
        last->save_breakpoints();
    cpu_.breakpoint_owner = this;
    if (last && &last->domain_ == &domain_ && last->breakpoints_ == breakpoints_)
        return;
    write_dr<0>(breakpoints_.dr0);
    write_dr<1>(breakpoints_.dr1);
    write_dr<2>(breakpoints_.dr2);
    write_dr<3>(breakpoints_.dr3);
}

void Vcpu::save_breakpoints() {
    if (cpu_.breakpoint_owner != this)
        return;
    breakpoints_ = {read_dr<0>(), read_dr<1>(), read_dr<2>(), read_dr<3>()};
    cpu_.breakpoint_owner = nullptr;
}

void Vcpu::load_resident_state() {
    fpu::load(*fpu_, xcr0_);
    if (cpu_.breakpoint_owner != this) [[unlikely]]
        load_breakpoints();
    if (tsc_aux_ && features.rdtscp)
        write_msr(msr::tsc_aux, tsc_aux_);
}

void Vcpu::save_resident_state() {
    xcr0_ = fpu::save(*fpu_);
    if (tsc_aux_ && features.rdtscp)
        write_msr(msr::tsc_aux, 0);
}

void Vcpu::bring_to_memory(State groups) {
    if (has(groups, resident_groups))
        cpu_.evict(*this);
    if (has(groups, State::debug))
        save_breakpoints();
}

void Vcpu::read_rare(CpuState& state, State groups) {
    bring_to_memory(groups);
    if (has(groups, State::msrs))
        state.msrs.tsc_aux = tsc_aux_;
    if (has(groups, State::debug))
        __builtin_memcpy(state.debug.address, &breakpoints_, sizeof(breakpoints_));
    if (has(groups, State::xcr0))
        state.xcr0 = xcr0_;
    if (has(groups, State::fpu))
        __builtin_memcpy(state.fpu, &*fpu_, sizeof(state.fpu));
}

bool Vcpu::write_rare(const CpuState& state, State groups, const GuestMsrs& msrs,
                      const DebugRegisters& debug) {
    u64 xcr0 = copy_untrusted(state.xcr0);
    bool xcr0_is_valid = fpu::components() ? is_valid_xcr0(xcr0, fpu::components()) : xcr0 == 0;
    if ((has(groups, State::msrs) && !is_valid(msrs)) ||
        (has(groups, State::debug) && (debug.dr6 | debug.dr7) >> 32) ||
        (has(groups, State::xcr0) && !xcr0_is_valid)) {
        refuse_state();
        return false;
    }

    bring_to_memory(groups);
    if (has(groups, State::msrs))
        tsc_aux_ = msrs.tsc_aux;
    if (has(groups, State::debug))
        __builtin_memcpy(&breakpoints_, debug.address, sizeof(breakpoints_));
    if (has(groups, State::xcr0))
        xcr0_ = xcr0;
    if (has(groups, State::fpu)) {
        copy_untrusted(&*fpu_, state.fpu, sizeof(state.fpu));
        if (!fpu_->is_valid()) {
            fpu_->reset();
            refuse_state();
        }
    }
    return true;
}

}  // namespace cairn::kernel
