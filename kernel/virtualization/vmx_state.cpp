// Moving state between a message page and a VMCS. The VM entry checks all that is in the VMCS.
#include "kernel/virtualization/vmx.hpp"

namespace cairn::kernel {
namespace {

using vmcs::nth;
using vmcs::read;
using vmcs::write;

constexpr unsigned ldtr_index = 6, tr_index = 7;

[[gnu::always_inline]] inline void read_segment(Segment& segment, unsigned index) {
    u64 attributes = read(nth(vmcs::guest_attributes, index));
    if (attributes & vmcs::unusable_segment)
        attributes &= ~u64{Segment::present};
    segment.selector = u16(read(nth(vmcs::guest_selector, index)));
    segment.attributes = u16((attributes & 0xff) | (attributes >> 4 & 0xf00));
    segment.limit = u32(read(nth(vmcs::guest_limit, index)));
    segment.base = read(nth(vmcs::guest_base, index));
}

void write_segment(const Segment& segment, unsigned index) {
    u32 attributes = copy_untrusted(segment.attributes);
    write(nth(vmcs::guest_selector, index), segment.selector);
    write(nth(vmcs::guest_attributes, index),
          (attributes & 0xff) | (attributes & 0xf00) << 4 |
              (attributes & Segment::present ? 0 : vmcs::unusable_segment));
    write(nth(vmcs::guest_limit, index), segment.limit);
    write(nth(vmcs::guest_base, index), segment.base);
}

/// In a shadow, an entry demands that a single step be pending exactly if TF is set (section
/// 28.3.1.5). Only MOV SS's shadow holds a new one back until an instruction has run.
[[gnu::noinline]] void match_single_step() {
    using namespace vmcs;
    u64 blocking = read(interruptibility), pending = read(pending_debug);
    bool steps = read(guest_rflags) & rflags::trap;
    if (!(blocking & in_shadow) || steps == bool(pending & single_step))
        return;
    write(pending_debug, pending ^ single_step);
    write(interruptibility, (blocking & ~in_shadow) | after_mov_ss);
}

/// A shadow that the guest is already in keeps its cause. A new one is MOV SS's, which is valid
/// whatever IF is.
void write_blocking(u32 wanted, State groups) {
    u64 old = read(vmcs::interruptibility);
    u64 shadow = old & vmcs::in_shadow ? old & vmcs::in_shadow : vmcs::after_mov_ss;
    u64 blocking =
        (wanted & Blocking::shadow ? shadow : 0) | (wanted & Blocking::nmi ? vmcs::in_nmi : 0);
    if (blocking == old)
        return;
    write(vmcs::interruptibility, blocking);
    if ((blocking & vmcs::in_shadow) && !has(groups, State::instruction))
        match_single_step();
}

}  // namespace

void VmxVcpu::read_state(CpuState& state, State groups) {
    select_vmcs();
    read_registers(state, groups);
    if (has(groups, State::registers))
        state.gpr[rsp] = read(vmcs::guest_rsp);
    if (has(groups, State::instruction)) {
        state.rip = read(vmcs::guest_rip);
        state.length = read(vmcs::instruction_length);
    }
    if (has(groups, State::flags))
        state.rflags = read(vmcs::guest_rflags);
    if (!has(groups, ~basic_groups))
        return;

    if (has(groups, State::events)) {
        read_events(state);
        u64 blocking = read(vmcs::interruptibility);
        state.blocking = (blocking & vmcs::in_shadow ? Blocking::shadow : 0) |
                         (blocking & vmcs::in_nmi ? Blocking::nmi : 0);
    }
    if (has(groups, State::deadline))
        state.deadline = deadline_;
    if (has(groups, State::paging)) {
        state.cr0 = cr0_.read();
        state.cr3 = read(vmcs::guest_cr3);
        state.cr4 = cr4_.read();
        state.efer = read(vmcs::guest_efer);
    }
    if (has(groups, State::code_segment)) {
        read_segment(state.segment[cs], cs);
        state.privilege = bits(read(nth(vmcs::guest_attributes, ss)), 6, 5);
    }
    if (has(groups, rare_groups))
        read_rare(state, groups);
}

void VmxVcpu::read_rare(CpuState& state, State groups) {
    Vcpu::read_rare(state, groups);
    if (has(groups, State::segments))
        for (SegmentRegister name : {es, ss, ds, fs, gs})
            read_segment(state.segment[name], name);
    if (has(groups, State::tables)) {
        read_segment(state.ldtr, ldtr_index);
        read_segment(state.tr, tr_index);
        state.gdtr = {0, 0, u32(read(vmcs::guest_gdtr_limit)), read(vmcs::guest_gdtr_base)};
        state.idtr = {0, 0, u32(read(vmcs::guest_idtr_limit)), read(vmcs::guest_idtr_base)};
    }
    if (has(groups, State::cr2))
        state.cr2 = cr2_;
    if (has(groups, State::pdptes))
        for (unsigned index = 0; index < 4; ++index)
            state.pdpte[index] = read(nth(vmcs::guest_pdpte, index));
    if (has(groups, State::msrs))
        state.msrs = {syscall_.star,
                      syscall_.lstar,
                      cstar_,
                      syscall_.sfmask,
                      canonical(kernel_gs_base_),
                      read(vmcs::guest_sysenter_cs),
                      canonical(read(vmcs::guest_sysenter_esp)),
                      canonical(read(vmcs::guest_sysenter_eip)),
                      read(vmcs::guest_pat),
                      state.msrs.tsc_aux};
    if (has(groups, State::debug)) {
        state.debug.dr6 = dr6_;
        state.debug.dr7 = read(vmcs::guest_dr7);
    }
    if (has(groups, State::tsc_offset))
        state.tsc_offset = read(vmcs::tsc_offset);
}

void VmxVcpu::write_state(const CpuState& state, State groups) {
    select_vmcs();
    write_registers(state, groups);
    if (has(groups, State::registers))
        write(vmcs::guest_rsp, state.gpr[rsp]);
    if (has(groups, State::flags))
        write(vmcs::guest_rflags, state.rflags);
    if (has(groups, ~basic_groups)) {
        if (has(groups, State::events)) {
            write_events(state);
            write_blocking(copy_untrusted(state.blocking), groups);
        }
        if (has(groups, State::deadline))
            deadline_ = state.deadline;
        if (has(groups, rare_groups | State::paging | State::code_segment))
            write_rare(state, groups);
    }
    if (has(groups, State::instruction)) {
        write(vmcs::guest_rip, state.rip);
        if (u64 blocking = read(vmcs::interruptibility); blocking & vmcs::in_shadow) [[unlikely]]
            write(vmcs::interruptibility, blocking & ~vmcs::in_shadow);
    } else if (has(groups, State::flags | State::debug)) [[unlikely]] {
        match_single_step();
    }
}

void VmxVcpu::write_rare(const CpuState& state, State groups) {
    GuestMsrs msrs = copy_untrusted(state.msrs);
    DebugRegisters debug = copy_untrusted(state.debug);
    if (!Vcpu::write_rare(state, groups, msrs, debug))
        return;

    if (has(groups, State::paging)) {
        u64 new_cr4 = copy_untrusted(state.cr4), new_efer = copy_untrusted(state.efer);
        // The entry should refuse long mode without paging (section 28.3.1.1), but Bochs's does
        // not.
        u64 new_cr0 = copy_untrusted(state.cr0);
        if ((new_cr4 & ~machine_.allowed_cr4) || ((new_efer & efer::lma) && !(new_cr0 & cr0::pg)))
            return refuse_state();
        cr0_.write(new_cr0);
        cr4_.write(new_cr4);
        write(vmcs::guest_cr3, state.cr3);
        write(vmcs::guest_efer, new_efer);
        write(vmcs::entry_controls,
              machine_.on_entry | (new_efer & efer::lma ? vmcs::on_entry::long_mode : 0));
        tlb_tag_ = {};
    }
    if (has(groups, State::code_segment))
        write_segment(state.segment[cs], cs);
    if (has(groups, State::segments))
        for (SegmentRegister name : {es, ss, ds, fs, gs})
            write_segment(state.segment[name], name);
    if (has(groups, State::tables)) {
        write_segment(state.ldtr, ldtr_index);
        write_segment(state.tr, tr_index);
        write(vmcs::guest_gdtr_limit, state.gdtr.limit);
        write(vmcs::guest_gdtr_base, state.gdtr.base);
        write(vmcs::guest_idtr_limit, state.idtr.limit);
        write(vmcs::guest_idtr_base, state.idtr.base);
    }
    if (has(groups, State::cr2))
        cr2_ = state.cr2;
    if (has(groups, State::pdptes))
        for (unsigned index = 0; index < 4; ++index)
            write(nth(vmcs::guest_pdpte, index), state.pdpte[index]);
    if (has(groups, State::msrs)) {
        SyscallMsrs host = SyscallMsrs::host();
        syscall_ = {msrs.star, msrs.lstar, msrs.sfmask};
        only_lstar_differs_ = msrs.star == host.star && msrs.sfmask == host.sfmask;
        cstar_ = msrs.cstar;
        kernel_gs_base_ = msrs.kernel_gs_base;
        write(vmcs::guest_sysenter_cs, msrs.sysenter_cs);
        write(vmcs::guest_sysenter_esp, msrs.sysenter_esp);
        write(vmcs::guest_sysenter_eip, msrs.sysenter_eip);
        write(vmcs::guest_pat, msrs.pat);
    }
    if (has(groups, State::debug)) {
        dr6_ = debug.dr6;
        write(vmcs::guest_dr7, debug.dr7);
        write(vmcs::pending_debug, 0);  // They belong to the state that was replaced.
    }
    if (has(groups, State::tsc_offset))
        write(vmcs::tsc_offset, state.tsc_offset);
}

}  // namespace cairn::kernel
