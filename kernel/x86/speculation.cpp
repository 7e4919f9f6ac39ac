#include "kernel/x86/speculation.hpp"

#include "kernel/x86/constants.h"
#include "kernel/x86/features.hpp"
#include "kernel/x86/instructions.hpp"

#include <cairn/cpu_vendor.hpp>

extern "C" void fill_return_stack();

namespace cairn::kernel::speculation {
namespace {

bool flushes_l1d() {
    return features.l1d_flush && !features.immune_to_meltdown;
}

/// On these AMD CPUs LFENCE stops speculation only if told to. Under a hypervisor that is its job.
bool has_weak_lfence() {
    u64 family = bits(cpuid(1).eax, 11, 8) + bits(cpuid(1).eax, 27, 20);
    return features.svm && !features.is_virtual && family >= 0x10 && family != 0x11 &&
           !(cpuid_or_zero(0x8000'0021).eax & bit(2));
}

/// Intel's CPUs fill the register in at a CPUID (SDM 3, 11.11.7.1).
u32 read_microcode_revision() {
    constexpr u32 signature = 0x8b;
    if (cpuid(0).ebx != cpu_vendor::intel)
        return cpuid(0).ebx == cpu_vendor::amd ? u32(read_msr(signature)) : 0;
    write_msr(signature, 0);
    cpuid(1);
    return u32(read_msr(signature) >> 32);
}

}  // namespace

void start() {
    if (features.enhanced_ibrs)
        write_msr(msr::spec_ctrl, 1);
    if (features.automatic_ibrs)
        write_msr(msr::efer, read_msr(msr::efer) | efer::automatic_ibrs);
    // The second keeps VZEROUPPER from leaving others' data in a vector register (AMD-SB-7008).
    constexpr u32 decode_configuration = 0xc001'1029;
    constexpr u64 lfence_serializes = bit(1), zenbleed_fix = bit(9);
    if (u64 wanted = (has_weak_lfence() ? lfence_serializes : 0) |
                     (features.has_zenbleed ? zenbleed_fix : 0))
        write_msr(decode_configuration, read_msr(decode_configuration) | wanted);
}

bool needs_flush() {
    return features.ibpb || flushes_l1d() || features.verw_clears;
}

void flush() {
    if (features.ibpb) {
        write_msr(msr::pred_cmd, 1);
        fill_return_stack();
        // Zen 1 lets a division by zero see the last quotient (AMD-SB-7007).
        u32 low = 0, high = 0;
        asm volatile("div %2" : "+a"(low), "+d"(high) : "r"(1) : "cc");
    }
    if (flushes_l1d())
        write_msr(msr::flush_cmd, 1);
    if (features.verw_clears) {
        static constexpr u16 selector = SELECTOR_KERNEL_DATA;
        asm volatile("verw %0" : : "m"(selector) : "cc");
    }
}

Speculation describe() {
    using enum Speculation::Measure;
    constexpr u64 no_mds = bit(5);
    auto state = [](bool is_on, bool is_immune = false) {
        return is_on ? on : is_immune ? not_needed : not_offered;
    };
    bool has_capabilities = cpuid_or_zero(7).edx & bit(29);
    bool immune_to_mds =
        features.svm || (has_capabilities && (read_msr(msr::arch_capabilities) & no_mds));
    return {.microcode = read_microcode_revision(),
            .ibpb = state(features.ibpb),
            .ibrs = state(features.enhanced_ibrs || features.automatic_ibrs),
            .verw = state(features.verw_clears, immune_to_mds),
            .l1d_flush = state(flushes_l1d(), features.immune_to_meltdown),
            .fixes_zenbleed = features.has_zenbleed,
            .may_have_meltdown = !features.immune_to_meltdown,
            .may_have_multihit = !features.immune_to_multihit};
}

}  // namespace cairn::kernel::speculation
