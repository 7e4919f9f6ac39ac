// Running a guest on AMD-V.
#include "kernel/virtualization/svm.hpp"

#include "kernel/memory/kernel_space.hpp"
#include "kernel/x86/features.hpp"
#include "kernel/x86/machine_check.hpp"

namespace cairn::kernel {

extern "C" [[noreturn]] void enter_svm(Registers* registers, Physical guest, Physical host);

namespace {

constexpr u32 vm_cr_msr = 0xc001'0114, host_save_msr = 0xc001'0117;
constexpr u32 svm_leaf = 0x8000'000a;

constexpr u64 intercept(auto... codes) {
    return (bit(std::to_underlying(codes) - std::to_underlying(SvmExit::interrupt)) | ...);
}

using enum SvmExit;
constexpr u64 fixed_intercepts =
    intercept(interrupt, nmi, init, rdpmc, SvmExit::cpuid, rsm, invd, hlt, invlpga, port,
              SvmExit::msr, shutdown, vmrun, vmmcall, vmload, vmsave, stgi, clgi, skinit, wbinvd,
              monitor, mwait, xsetbv, rdpru);

constexpr SvmExit exception_exit(u8 vector) {
    return SvmExit{std::to_underlying(SvmExit::exception) + vector};
}

// All guests share the bitmaps.
Physical port_bitmap, msr_bitmap;
bool has_next_rip;

}  // namespace

bool SvmVcpu::is_allowed() {
    constexpr u64 disabled_by_firmware = bit(4);
    return !(read_msr(vm_cr_msr) & disabled_by_firmware);
}

VcpuFeatures SvmVcpu::detect() {
    constexpr u32 nested_paging = 1 << 0, next_rip = 1 << 3;
    if (!is_allowed())
        return {Virtualization::disabled};
    Cpuid svm = cpuid_or_zero(svm_leaf);
    if (!(svm.edx & nested_paging))
        return {Virtualization::no_nested_paging};
    has_next_rip = svm.edx & next_rip;

    auto all_ones = [](u64 size) {
        return __builtin_memset(kernel_space::allocate(size), 0xff, size);
    };
    port_bitmap = kernel_space::pool().physical(all_ones(3 * page_size));
    auto* msrs = static_cast<u8*>(all_ones(2 * page_size));
    for (u32 number : direct_msrs) {
        // Two bits for each MSR; those from 0xc0000000 on follow the first 8,192 (section 15.11).
        u32 index = (number & 0x1fff) + (number >> 31 ? 0x2000 : 0);
        msrs[index / 4] &= u8(~(3U << (index % 4 * 2)));
    }
    msr_bitmap = kernel_space::pool().physical(msrs);
    return {Virtualization::amd_v, VcpuFeatures::rdtscp | VcpuFeatures::invpcid |
                                       (has_next_rip ? VcpuFeatures::tells_length : 0)};
}

void SvmVcpu::start(Cpu& cpu) {
    auto new_page = [] { return kernel_space::pool().physical(kernel_space::allocate(page_size)); };
    write_msr(msr::efer, read_msr(msr::efer) | efer::svme);
    write_msr(host_save_msr, new_page().value);
    cpu.host_vmcb = new_page();
    asm volatile("vmsave %%rax" : : "a"(cpu.host_vmcb.value) : "memory");
    cpu.tlb_tags.set_highest(cairn::cpuid(svm_leaf).ebx - 1);
}

SvmVcpu::SvmVcpu(const Home& home, Semaphore* wakeup, Page<fpu::Area> fpu, Page<Vmcb> vmcb)
    : Vcpu(home, wakeup, std::move(fpu)), vmcb_(std::move(vmcb)), vmcb_address_(vmcb_.physical()) {
    reset_vmcb(0);
}

void SvmVcpu::reset_vmcb(u64 rip) {
    __builtin_memset(&*vmcb_, 0, page_size);
    pending_event_ = 0;
    nmi_state_ = NmiState::open;
    tlb_tag_ = {};
    vmcb_->rip = rip;
    vmcb_->control_register_intercepts = Vmcb::cr8_read_and_write;
    vmcb_->intercepts[1] = u32(fixed_intercepts >> 32);
    vmcb_->port_bitmap = port_bitmap.value;
    vmcb_->msr_bitmap = msr_bitmap.value;
    vmcb_->nested_paging = 1;
    vmcb_->nested_cr3 = domain_.guest().table().root().value;
    vmcb_->efer = efer::svme;
    vmcb_->dr6 = initial_dr6;
    vmcb_->dr7 = initial_dr7;
    vmcb_->pat = msr::default_pat;
    apply_events();
}

// Interrupts go in as virtual interrupts, which the CPU takes exactly once. The interrupt window
// needs the same field, so it waits until the interrupt has gone in: the handler's IRET exits for
// that, as it does to show the end of an NMI. The window's own interrupt waits in that field and
// needs no exit, except in a shadow, which QEMU 7.2 would not honour.
void SvmVcpu::apply_events() {
    bool valid = pending_event_ & Event::valid;
    u32 type = pending_event_ & Event::type_mask;
    bool is_interrupt = valid && type == Event::interrupt;
    bool window = requests_ & Request::interrupt_window;
    if (valid)
        vmcb_->interrupt_shadow = 0;
    if (valid && type == Event::nmi)
        nmi_state_ = NmiState::blocked;
    if (valid && type == Event::exception)
        vmcb_->next_rip = event_rip_ = vmcb_->rip;  // With next-RIP, #BP and #OF return there.

    armed_event_ = window && !is_interrupt && !(vmcb_->interrupt_shadow & 1) ? window_event() : 0;
    u64 vector = u8(is_interrupt ? pending_event_ : armed_event_);
    vmcb_->injected_event = is_interrupt ? 0 : pending_event_;
    vmcb_->injected_error_code = error_code_;
    vmcb_->virtual_interrupt = Vmcb::host_masks_interrupts;
    if (is_interrupt || window)
        vmcb_->virtual_interrupt |= Vmcb::interrupt_pending | Vmcb::ignore_priority | vector << 32;

    u64 intercepts = fixed_intercepts;
    if (window && !is_interrupt && !armed_event_)
        intercepts |= intercept(virtual_interrupt);
    if ((window && is_interrupt) || nmi_state_ == NmiState::blocked)
        intercepts |= intercept(iret);
    if (requests_ & Request::pause)
        intercepts |= intercept(SvmExit::pause);
    vmcb_->intercepts[0] = u32(intercepts);
    vmcb_->exception_intercepts = intercepted_exceptions();
    events_changed_ = false;
}

// If an exit cuts a virtual interrupt short, QEMU leaves it waiting and calls it an exception.
void SvmVcpu::settle_events() {
    bool waits = vmcb_->virtual_interrupt & Vmcb::interrupt_pending;
    if (armed_event_ && (!waits || vmcb_->interrupted_event == (armed_event_ | Event::exception)))
        take_window_event();
    bool was_interrupt = (pending_event_ & (Event::valid | Event::type_mask)) == Event::valid;
    // Hardware reports INT3 and INTO as exceptions, just like a #BP or #OF that was injected.
    u32 event = vmcb_->interrupted_event;
    bool is_trap = (event & Event::type_mask) == Event::exception &&
                   (u8(event) == exception::breakpoint || u8(event) == exception::overflow);
    if (is_trap && (event != pending_event_ || vmcb_->rip != event_rip_))
        event = 0;
    // An interrupt that has gone in leaves nothing to undo, unless the window waited for it.
    if (was_interrupt && !waits && !(event & Event::valid) &&
        !(requests_ & Request::interrupt_window))
        pending_event_ = 0;
    else if (!was_interrupt || !waits)
        keep_interrupted_event(event, vmcb_->interrupted_error_code);
    vmcb_->interrupted_event = 0;
}

void SvmVcpu::run() {
    prepare_entry();
    if (events_changed_) [[unlikely]]
        apply_events();
    if (!cpu_.tlb_tags.is_valid(tlb_tag_)) [[unlikely]] {
        vmcb_->tlb_control = cpu_.tlb_tags.renew(tlb_tag_) ? Vmcb::flush_all_asids : 0;
        vmcb_->asid = tlb_tag_.value;
    }
    vmcb_->rax = registers_.gpr[rax];
    enter_svm(&registers_, vmcb_address_, cpu_.host_vmcb);
}

inline void SvmVcpu::exit_at_instruction(Exit reason) {
    length_ = has_next_rip ? vmcb_->next_rip - vmcb_->rip : 0;
    exit(reason);
}

inline void SvmVcpu::handle_exit() {
    Vmcb& vmcb = *vmcb_;
    registers_.gpr[rax] = vmcb.rax;
    vmcb.tlb_control = 0;
    if ((pending_event_ | armed_event_ | vmcb.interrupted_event) & Event::valid) [[unlikely]]
        settle_events();

    u64 info = vmcb.exit_info[0];
    if (vmcb.exit_code == port) {
        // Figure 15-2: IN in bit 0, string in bit 2, and the size in bits 6:4.
        u64 flags = (info & bit(0) ? PortAccess::in : 0) | (info & bit(2) ? PortAccess::string : 0);
        detail_ = PortAccess::of(u16(info >> 16), unsigned(bits(info, 6, 4)), flags).detail;
        length_ = vmcb.exit_info[1] - vmcb.rip;
        exit(Exit::port);
    }
    if (vmcb.exit_code == SvmExit::cpuid)
        exit_at_instruction(Exit::cpuid);
    if (vmcb.exit_code == SvmExit::msr)
        exit_at_instruction(info ? Exit::write_msr : Exit::read_msr);
    if (vmcb.exit_code == nested_page_fault) {
        detail_ = (info & Vmcb::fault_on_write ? MemoryAccess::write : 0) |
                  (info & Vmcb::fault_on_fetch ? MemoryAccess::fetch : 0) |
                  (info & Vmcb::fault_in_walk ? MemoryAccess::page_walk : 0);
        address_ = vmcb.exit_info[1];
        exit(Exit::memory);
    }
    handle_rare_exit();
}

/// QEMU 7.2 forgets the shadow at VMRUN. A guest that has not moved since is still in it.
void SvmVcpu::recover_shadow() {
    if (vmcb_->rip == shadow_rip_)
        vmcb_->interrupt_shadow |= 1;
    shadow_rip_ = vmcb_->interrupt_shadow & 1 ? vmcb_->rip : ~u64{0};
}

void SvmVcpu::handle_rare_exit() {
    SvmExit code = vmcb_->exit_code;
    switch (code) {
    case interrupt:
    case nmi:
    case init: recover_shadow(); yield_to_host();
    case virtual_interrupt:
        recover_shadow();
        shadow_rip_ = ~u64{0};
        requests_ &= ~Request::interrupt_window;
        events_changed_ = true;
        exit(Exit::interrupt_window);
    case iret:
        if (nmi_state_ == NmiState::blocked) {
            nmi_state_ = NmiState::blocked_until_iret_ends;
            iret_rip_ = vmcb_->rip;
        }
        events_changed_ = true;
        yield_to_host();
    case hlt: exit_at_instruction(Exit::halt);
    case SvmExit::pause: exit_at_instruction(Exit::pause);
    case vmmcall: exit_at_instruction(Exit::hypercall);
    case shutdown:
        reset_vmcb(vmcb_->rip);  // The CPU has left it undefined (section 15.14.3).
        exit(Exit::triple_fault);
    case invalid:
        cpu_.tlb_tags.demand_flush();
        refuse_state();
        resume();
    default: break;
    }

    if (code == exception_exit(exception::machine_check))
        machine_check::handle();
    if (code == exception_exit(exception::breakpoint))
        exit_at_instruction(Exit::breakpoint);
    if (code == exception_exit(exception::debug) && (requests_ & Request::debug))
        exit(Exit::debug);
    for (u8 vector : {exception::debug, exception::alignment_check}) {
        if (code == exception_exit(vector)) {
            reflect(vector);
            yield_to_host();
        }
    }
    exit_at_instruction(Exit::instruction);
}

extern "C" [[noreturn, gnu::used]] void handle_svm_exit() {
    static_cast<SvmVcpu*>(Cpu::local().current)->handle_exit();
}

}  // namespace cairn::kernel
