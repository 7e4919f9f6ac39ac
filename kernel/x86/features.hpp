#pragma once

#include <cairn/x86.hpp>

namespace cairn::kernel {

/// What the boot CPU has. The others are taken to have the same.
struct Features {
    bool vmx, svm;
    bool x2apic, tsc_deadline, rdrand, rdtscp, xsave;
    bool smep, smap, umip, gigabyte_pages;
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

/// CPUID, with zeroes for a leaf that the CPU does not have.
Cpuid cpuid_or_zero(u32 leaf);

}  // namespace cairn::kernel
