#include "kernel/x86/features.hpp"

#include "kernel/x86/instructions.hpp"

#include <cairn/cpu_vendor.hpp>

namespace cairn::kernel {

constinit Features features{};

Cpuid cpuid_or_zero(u32 leaf, u32 subleaf) {
    return leaf <= cpuid(leaf & 0x8000'0000).eax ? cpuid(leaf, subleaf) : Cpuid{};
}

void lift_cpuid_limit() {
    constexpr u32 misc_enable = 0x1a0;
    constexpr u64 limit_cpuid = bit(22);
    if (Cpuid first = cpuid(0); first.ebx == cpu_vendor::intel && first.eax <= 3)
        write_msr(misc_enable, read_msr(misc_enable) & ~limit_cpuid);
}

void undo_tsc_adjustment() {
    if (features.tsc_adjust)
        write_msr(msr::tsc_adjust, 0);
}

void detect_features() {
    lift_cpuid_limit();
    Cpuid basic = cpuid(1), structured = cpuid_or_zero(7), extended = cpuid(0x8000'0001),
          sizes = cpuid_or_zero(0x8000'0008), extended_2 = cpuid_or_zero(0x8000'0021);
    u64 capabilities = structured.edx & bit(29) ? read_msr(msr::arch_capabilities) : 0;

    features.is_virtual = basic.ecx & bit(31);
    features.is_emulated_by_qemu =
        features.is_virtual && cpuid(0x4000'0000).ebx == 0x5447'4354;  // "TCGT"
    features.vmx = basic.ecx & bit(5);
    features.svm = extended.ecx & bit(2);
    features.x2apic = basic.ecx & bit(21);
    features.tsc_deadline = basic.ecx & bit(24);
    features.tsc_adjust = structured.ebx & bit(1);
    features.xsave = basic.ecx & bit(26);
    features.rdrand = basic.ecx & bit(30);
    features.rdtscp = extended.edx & bit(27);
    features.smep = structured.ebx & bit(7);
    features.smap = structured.ebx & bit(20);
    features.umip = structured.ecx & bit(2);
    features.gigabyte_pages = extended.edx & bit(26);
    features.pcid = (basic.ecx & bit(17)) && (structured.ebx & bit(10));
    features.ibpb = (structured.edx & bit(26)) || (sizes.ebx & bit(12));
    features.l1d_flush = structured.edx & bit(28);
    features.verw_clears = (structured.edx & bit(10)) || (extended_2.eax & bit(5));
    features.enhanced_ibrs = capabilities & bit(1);
    features.automatic_ibrs = extended_2.eax & bit(8);
    features.immune_to_meltdown = features.svm || (capabilities & bit(0));
    features.immune_to_multihit = features.svm || (capabilities & bit(6));
    // Zen 2 is family 17h from model 30h, except models 5xh. Under a hypervisor the fix is its job.
    u64 model_group = bits(basic.eax, 19, 16);
    features.has_zenbleed = features.svm &&
                            bits(basic.eax, 11, 8) + bits(basic.eax, 27, 20) == 0x17 &&
                            model_group >= 3 && model_group != 5 && !features.is_virtual;
    features.physical_bits = sizes.eax ? unsigned(bits(sizes.eax, 7, 0)) : 36;
}

}  // namespace cairn::kernel
