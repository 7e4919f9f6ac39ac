// Running a guest on VT-x.
#include "kernel/virtualization/vmx.hpp"

#include "kernel/x86/machine_check.hpp"

namespace cairn::kernel {

extern "C" [[noreturn]] void enter_vmx(Registers* registers);

namespace {

/// The operands with which INVEPT and INVVPID drop everything.
constexpr u64 all_contexts = 2;
constexpr u128 no_context = 0;

}  // namespace

void VmxVcpu::flush_guest_tlbs() {
    asm volatile("invept %1, %0" : : "r"(all_contexts), "m"(no_context) : "cc", "memory");
}

void VmxVcpu::renew_vpid() {
    bool must_flush = cpu_.tlb_tags.renew(tlb_tag_);
    if (!(machine_.secondary & vmcs::secondary::use_vpid))
        return;  // Then every entry flushes.
    if (must_flush)
        asm volatile("invvpid %1, %0" : : "r"(all_contexts), "m"(no_context) : "cc", "memory");
    vmcs::write(vmcs::vpid, tlb_tag_.value);
}

void VmxVcpu::load_resident_state() {
    Vcpu::load_resident_state();
    if (read_dr<6>() != dr6_) [[unlikely]]
        write_dr<6>(dr6_);
    write_msr(msr::kernel_gs_base, kernel_gs_base_);
}

void VmxVcpu::save_resident_state() {
    Vcpu::save_resident_state();
    dr6_ = read_dr<6>();
    kernel_gs_base_ = read_msr(msr::kernel_gs_base);
    write_msr(msr::kernel_gs_base, 0);
}

void VmxVcpu::apply_events() {
    using namespace vmcs;
    write(injected_event, pending_event_);
    if (pending_event_) {
        bool is_nmi = (pending_event_ & Event::type_mask) == Event::nmi;
        if (u64 blocking = read(interruptibility); (blocking & in_shadow) || is_nmi)
            write(interruptibility, is_nmi ? 0 : blocking & ~in_shadow);
        if (pending_event_ & Event::has_error_code)
            write(injected_error_code, error_code_);
    }
    u32 changed = std::exchange(applied_requests_, requests_) ^ requests_;
    if (changed & (Request::interrupt_window | Request::pause))
        write(primary_controls,
              machine_.primary |
                  (requests_ & Request::interrupt_window ? primary::interrupt_window : 0) |
                  (requests_ & Request::pause ? primary::pause : 0));
    if (changed & Request::breakpoint)
        write(exception_bitmap, intercepted_exceptions());
    events_changed_ = false;
}

[[gnu::always_inline]] inline void VmxVcpu::switch_syscall_msrs(const SyscallMsrs& to) const {
    write_msr(msr::lstar, to.lstar);
    if (!only_lstar_differs_) {
        write_msr(msr::star, to.star);
        write_msr(msr::sfmask, to.sfmask);
    }
}

void VmxVcpu::run() {
    prepare_entry();
    select_vmcs();
    if (events_changed_) [[unlikely]]
        apply_events();
    if (!cpu_.tlb_tags.is_valid(tlb_tag_)) [[unlikely]]
        renew_vpid();
    if (read_cr<2>() != cr2_) [[unlikely]]
        write_cr<2>(cr2_);
    cpu_.deny_ports();  // The exit will cut the TSS short of its bitmap.
    switch_syscall_msrs(syscall_);
    enter_vmx(&registers_);
}

/// For the exits that can come in the middle of an event's delivery, or of an IRET.
inline void VmxVcpu::settle_events(u64 flags) {
    using namespace vmcs;
    if (u32 event = u32(read(interrupted_event)); event & Event::valid) [[unlikely]]
        keep_interrupted_event(event, u32(read(interrupted_error_code)));
    else if (flags & iret_ended_nmi) [[unlikely]]
        write(interruptibility, read(interruptibility) | in_nmi);
}

inline void VmxVcpu::handle_exit() {
    using namespace vmcs;
    cr2_ = read_cr<2>();
    switch_syscall_msrs(SyscallMsrs::host());
    pending_event_ = 0;

    auto reason = Reason(read(exit_reason));
    if (reason == Reason::port) {
        detail_ = read(qualification) & 0xffff'001f;  // PortAccess has the layout of table 29-5.
        exit(Exit::port);
    }
    if (reason == Reason::cpuid)
        exit(Exit::cpuid);
    if (reason == Reason::wrmsr)
        exit(Exit::write_msr);
    if (reason == Reason::ept_violation) {
        // Table 29-7. The bits for a write and a fetch are those of MemoryAccess.
        constexpr u64 has_linear_address = bit(7), was_translated = bit(8);
        u64 access = read(qualification);
        bool in_walk = (access & (has_linear_address | was_translated)) == has_linear_address;
        detail_ = (access & (MemoryAccess::write | MemoryAccess::fetch)) |
                  (in_walk ? MemoryAccess::page_walk : 0);
        address_ = read(guest_physical_address);
        settle_events(access);
        exit(Exit::memory);
    }
    handle_rare_exit(reason);
}

void VmxVcpu::handle_rare_exit(vmcs::Reason reason) {
    using enum vmcs::Reason;
    switch (reason) {
    case interrupt:
    case timer_expired:
    case init: yield_to_host();
    case hlt: exit(Exit::halt);
    case pause: exit(Exit::pause);
    case rdmsr: exit(Exit::read_msr);
    case vmcall: exit(Exit::hypercall);
    case interrupt_window:
        if (window_event()) {
            take_window_event();
            resume();
        }
        requests_ &= ~Request::interrupt_window;
        events_changed_ = true;
        exit(Exit::interrupt_window);
    case exception_or_nmi: handle_exception();
    case control_register: handle_control_register();
    case task_switch: settle_events(0); exit(Exit::task_switch);
    case triple_fault: exit(Exit::triple_fault);
    case machine_check_at_entry: machine_check::handle();
    default: break;
    }
    if (!(std::to_underlying(reason) & vmcs::entry_failed) && reason != ept_misconfiguration)
        exit(Exit::instruction);
    events_changed_ = true;  // A failed entry leaves its event in the VMCS.
    refuse_state(std::to_underlying(reason));
    resume();
}

void VmxVcpu::handle_refusal() {
    switch_syscall_msrs(SyscallMsrs::host());
    pending_event_ = 0;
    events_changed_ = true;
    refuse_state(vmcs::read(vmcs::instruction_error));
    resume();
}

void VmxVcpu::handle_exception() {
    using namespace vmcs;
    u64 event = read(exit_event);
    u8 vector = u8(event);
    settle_events(event);
    if ((event & Event::type_mask) == Event::nmi) {
        asm volatile("int $2" : : : "memory");  // The exit took it, and only an IRET ends it.
        yield_to_host();
    }
    if (vector == exception::machine_check)
        machine_check::handle();
    if (vector == exception::breakpoint)
        exit(Exit::breakpoint);

    if (vector == exception::debug) {
        // The exit comes before the CPU has changed anything (section 29.1).
        constexpr u64 breakpoints = 0xf, causes = 0x600f, general_detect = bit(13);
        constexpr u32 from_int1 = 5 << 8;
        write_dr<6>((read_dr<6>() & ~breakpoints) | (read(qualification) & causes));
        write(guest_dr7, read(guest_dr7) & ~general_detect);
        if ((event & Event::type_mask) == from_int1)
            write(guest_rip, read(guest_rip) + read(instruction_length));
        // The trap has ended any shadow, and an entry refuses one that has lost its single step.
        write(interruptibility, read(interruptibility) & ~in_shadow);
        if (requests_ & Request::debug)
            exit(Exit::debug);
    }
    reflect(vector);
    yield_to_host();
}

// A write exits when it differs from the shadow in a masked bit. Once the shadow has the new value,
// the same instruction runs without an exit, and the CPU does all the checks and mode changes.
void VmxVcpu::handle_control_register() {
    using namespace vmcs;
    u64 access = read(qualification);  // Table 29-3.
    u64 number = bits(access, 3, 0), source = bits(access, 11, 8);
    if (number != 0 && number != 4)
        exit(Exit::instruction);

    u64 value = source == rsp ? read(guest_rsp) : registers_.gpr[source];
    bool in_64_bit_mode = (read(guest_efer) & efer::lma) &&
                          (read(nth(guest_attributes, cs)) >> 4 & Segment::long_mode);
    if (!in_64_bit_mode)
        value = u32(value);

    bool valid =
        number == 0 ? (value & (cr0::nw | cr0::cd)) != cr0::nw : !(value & ~machine_.allowed_cr4);
    if (valid) {
        write(number == 0 ? cr0_shadow : cr4_shadow, value);
    } else {
        reflect(exception::general_protection);
        if (!(read(guest_cr0) & cr0::pe))
            pending_event_ &= ~Event::has_error_code;
    }
    yield_to_host();
}

// switch.S calls these two.

extern "C" [[noreturn, gnu::used]] void handle_vmx_exit() {
    static_cast<VmxVcpu*>(Cpu::local().current)->handle_exit();
}

extern "C" [[noreturn, gnu::used]] void handle_vmx_refusal() {
    static_cast<VmxVcpu*>(Cpu::local().current)->handle_refusal();
}

}  // namespace cairn::kernel
