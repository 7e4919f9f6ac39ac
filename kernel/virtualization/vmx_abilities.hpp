// What a CPU's VT-x can do, and the controls that the kernel chooses from that (SDM 3, appendix A).
#pragma once

#include "kernel/virtualization/vmcs.hpp"

#include <cairn/boot_info.hpp>
#include <cairn/x86.hpp>

namespace cairn::kernel {

struct VmxAbilities {
    /// Turns VT-x on, unless the firmware has locked it off. Each CPU has its own switch.
    static VmxAbilities unlock(auto read_msr, auto write_msr);

    bool operator==(const VmxAbilities&) const = default;

    Virtualization verdict;  ///< The rest holds only if this is `vt_x`.
    u32 revision, pin, primary, secondary, on_exit, on_entry;
    unsigned largest_page_level;
    u64 allowed_cr4;
};

VmxAbilities VmxAbilities::unlock(auto read_msr, auto write_msr) {
    constexpr u32 basic_msr = 0x480, primary_msr = 0x482, cr4_fixed_1_msr = 0x489,
                  secondary_msr = 0x48b, ept_msr = 0x48c, true_pin_msr = 0x48d,
                  true_primary_msr = 0x48e, true_exit_msr = 0x48f, true_entry_msr = 0x490;
    constexpr u64 locked = bit(0), outside_smx = bit(2), has_true_controls = bit(55);
    constexpr u64 four_levels = bit(6), write_back = bit(14), pages_2m = bit(16),
                  pages_1g = bit(17), invept_all = bit(20) | bit(26),
                  invvpid_all = bit(32) | bit(42);
    // The bits of CR4 whose state is switched: up to UMIP, FSGSBASE, PCIDE, OSXSAVE, SMEP, SMAP,
    // PKE.
    constexpr u64 switched_cr4 = 0x77'0fff;
    // Bochs lets no interrupt end a run that begins with the guest's IF clear. There, the
    // preemption timer ends every run.
    constexpr u32 bochs_revision = 0x2b;

    u64 control = read_msr(msr::feature_control);
    if (!(control & locked))
        write_msr(msr::feature_control, control |= locked | outside_smx);
    if (!(control & outside_smx))
        return {Virtualization::disabled};
    u64 basic = read_msr(basic_msr);
    if (!(basic & has_true_controls) ||
        !(read_msr(primary_msr) >> 32 & vmcs::primary::use_secondary))
        return {Virtualization::no_nested_paging};

    // The low half of each MSR has the bits that must be set, the high half those that may.
    auto has_all = [](u64 value, u64 wanted) { return (value & wanted) == wanted; };
    bool complete = true;
    auto controls = [&](u32 number, u32 needed, u32 optional = 0) {
        u64 limits = read_msr(number);
        complete &= has_all(limits >> 32, needed);
        return u32((limits | needed | optional) & (limits >> 32));
    };
    using namespace vmcs;
    VmxAbilities can{Virtualization::vt_x, u32(bits(basic, 30, 0))};
    can.pin = controls(true_pin_msr, pin::interrupts | pin::nmis | pin::virtual_nmis,
                       can.revision == bochs_revision ? pin::timer : 0);
    can.primary = controls(true_primary_msr,
                           primary::offset_tsc | primary::hlt | primary::mwait | primary::rdpmc |
                               primary::cr8_load | primary::cr8_store | primary::all_ports |
                               primary::use_msr_bitmap | primary::monitor | primary::use_secondary);
    can.secondary =
        controls(secondary_msr, secondary::ept | secondary::unrestricted_guest | secondary::wbinvd,
                 secondary::rdtscp | secondary::use_vpid | secondary::invpcid);
    can.on_exit = controls(true_exit_msr, on_exit::save_debug | on_exit::long_mode |
                                              on_exit::switch_pat | on_exit::switch_efer);
    can.on_entry =
        controls(true_entry_msr, on_entry::load_debug | on_entry::load_pat | on_entry::load_efer);

    u64 ept = complete ? read_msr(ept_msr) : 0;
    if (!has_all(ept, four_levels | write_back | pages_2m | invept_all))
        return {Virtualization::no_nested_paging};
    if (!has_all(ept, invvpid_all))
        can.secondary &= ~secondary::use_vpid;
    can.largest_page_level = ept & pages_1g ? 2 : 1;
    can.allowed_cr4 = read_msr(cr4_fixed_1_msr) & switched_cr4;
    return can;
}

}  // namespace cairn::kernel
