// RDMSR and WRMSR. An MSR that is not named here or in PassiveMsrs raises #GP.
#include "vmm/cpu/virtual_cpu.hpp"

namespace cairn::vmm {
namespace {

constexpr u32 time_stamp_counter = 0x10;

/// Where the kernel keeps an MSR that exits only to have its value checked; or null.
u64 GuestMsrs::* kernel_held(u32 index, const CpuFeatures& features) {
    switch (index) {
    case msr::star: return &GuestMsrs::star;
    case msr::lstar: return &GuestMsrs::lstar;
    case msr::cstar: return &GuestMsrs::cstar;
    case msr::sfmask: return &GuestMsrs::sfmask;
    case msr::pat: return &GuestMsrs::pat;
    case msr::tsc_aux: return features.tsc_aux ? &GuestMsrs::tsc_aux : nullptr;
    default: return nullptr;
    }
}

/// What one of those holds after a write of `value`, or nothing for #GP.
std::optional<u64> accepted(u32 index, u64 value, Vendor vendor) {
    auto only_if = [value](bool valid) { return valid ? std::optional(value) : std::nullopt; };
    switch (index) {
    case msr::lstar:
    case msr::cstar: return only_if(is_canonical(value));
    case msr::pat: return only_if(is_valid_pat(value));
    case msr::sfmask:
    case msr::tsc_aux: return vendor == Vendor::amd ? u32(value) : only_if(value >> 32 == 0);
    default: return value;
    }
}

}  // namespace

void VirtualCpu::on_read_msr() {
    u64 length = length_of(Operation::read_msr);
    if (length == 0)
        return;
    u32 index = u32(state_->gpr[rcx]);
    auto value = Chipset::owns_msr(index) ? read_apic_msr(index) : read_msr(index);
    if (!value)
        return raise(exception::general_protection);
    auto& registers = state_.overwrite(State::accumulators).gpr;
    registers[rax] = u32(*value);
    registers[rdx] = *value >> 32;
    state_.complete(length);
}

[[gnu::flatten]] void VirtualCpu::on_write_msr() {
    u64 length = length_of(Operation::write_msr);
    if (length == 0)
        return;
    u32 index = u32(state_->gpr[rcx]);
    u64 value = state_->gpr[rdx] << 32 | u32(state_->gpr[rax]);
    if (index == msr::tsc_deadline)
        write_tsc_deadline(value);
    else if (!(Chipset::owns_msr(index) ? write_apic_msr(index, value) : write_msr(index, value)))
        return raise(exception::general_protection);
    state_.complete(length);
}

// The APIC keeps its TSC deadline in machine time. Zero means that there is none.

std::optional<u64> VirtualCpu::read_apic_msr(u32 index) {
    settle_interrupts();
    auto value = chipset().read_msr(number_, index);
    if (index == msr::tsc_deadline && value.value_or(0) != 0)
        *value += tsc_lead();
    return value;
}

[[gnu::noinline]] bool VirtualCpu::write_apic_msr(u32 index, u64 value) {
    settle_interrupts();
    return chipset().write_msr(number_, index, value);
}

/// A tickless guest does this up to three times around each halt. It changes nothing but the
/// deadline, even if that has passed, so it needs none of the rest of attend().
void VirtualCpu::write_tsc_deadline(u64 value) {
    if (tsc_lead() != 0 && value != 0) [[unlikely]] {
        u64 now = Machine::time(), tsc = now + tsc_lead();
        value = now + std::min(value > tsc ? value - tsc : 0, never - now);
    }
    bool has_other_news = chipset().changed(number_);
    (void)chipset().write_msr(number_, msr::tsc_deadline, value);  // Any value is valid.
    if (!has_other_news) {
        chipset().clear_changed(number_);
        renew_deadline();
    }
}

[[gnu::noinline]] std::optional<u64> VirtualCpu::read_msr(u32 index) {
    if (auto member = kernel_held(index, cpuid_.features()))
        return state_.read(State::msrs).msrs.*member;
    switch (index) {
    case time_stamp_counter: return Machine::time() + tsc_lead();
    case msr::efer: return state_.read(State::paging).efer;
    case ParavirtualClock::wall_clock_msr: return machine_.clock.wall_clock();
    case ParavirtualClock::system_time_msr: return machine_.clock.system_time(number_);
    case ParavirtualEoi::msr: return eoi_.read();
    default: return passive_msrs_.read(index);
    }
}

[[gnu::noinline]] bool VirtualCpu::write_msr(u32 index, u64 value) {
    if (auto member = kernel_held(index, cpuid_.features())) {
        auto held = accepted(index, value, cpuid_.features().vendor);
        if (held)
            state_.modify(State::msrs).msrs.*member = *held;
        return held.has_value();
    }
    switch (index) {
    case time_stamp_counter: write_tsc(value); return true;
    case msr::efer: return write_efer(value);
    case ParavirtualClock::wall_clock_msr: machine_.clock.set_wall_clock(value); return true;
    case ParavirtualClock::system_time_msr:
        machine_.clock.set_system_time(number_, value);
        return true;
    case ParavirtualEoi::msr: settle_interrupts(); return eoi_.write(value, machine_.memory);
    default: return passive_msrs_.write(index, value);
    }
}

bool VirtualCpu::write_efer(u64 value) {
    u64 writable = efer::sce | efer::lme | (cpuid_.features().no_execute ? efer::nxe : 0);
    u64 old = state_.read(State::paging).efer;
    if ((value & ~(writable | efer::lma)) ||
        ((state_->cr0 & cr0::pg) && ((old ^ value) & efer::lme)))
        return false;
    state_.modify(State::paging).efer = (value & writable) | (old & efer::lma);
    return true;
}

/// Neither the devices nor the paravirtual clock jump with the TSC, but an armed deadline does.
void VirtualCpu::write_tsc(u64 value) {
    u64 armed = read_apic_msr(msr::tsc_deadline).value_or(0);
    machine_.clock.set_tsc_lead(number_, value - Machine::time());
    state_.overwrite(State::tsc_offset).tsc_offset = tsc_offset();
    if (armed != 0)
        write_tsc_deadline(armed);
}

}  // namespace cairn::vmm
