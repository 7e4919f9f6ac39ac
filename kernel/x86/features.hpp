#pragma once

#include <cairn/x86.hpp>

namespace cairn::kernel {

/// What the boot CPU has. Another CPU is used only if it has the same.
struct Features {
    bool vmx, svm;
    bool x2apic, tsc_deadline, tsc_adjust, rdrand, rdtscp, xsave;
    bool smep, smap, umip, gigabyte_pages;
    bool pcid;  ///< With INVPCID.
    bool ibpb, l1d_flush, verw_clears, enhanced_ibrs, automatic_ibrs;
    bool immune_to_meltdown;  ///< And so to L1TF.
    bool immune_to_multihit, has_zenbleed;
    bool is_virtual, is_emulated_by_qemu;
    unsigned physical_bits;
};

extern Features features;

void detect_features();

/// Undoes the firmware's "limit CPUID" on the calling CPU. It hides the leaves that describe XSAVE
/// and the mitigations.
void lift_cpuid_limit();

/// Undoes the firmware's writes to the calling CPU's TSC. They put the CPUs out of step, and on
/// some they make the deadline timer fire without end.
void undo_tsc_adjustment();

/// CPUID, with zeroes for a leaf that the CPU does not have.
Cpuid cpuid_or_zero(u32 leaf, u32 subleaf = 0);

}  // namespace cairn::kernel
