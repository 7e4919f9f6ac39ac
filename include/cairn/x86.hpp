// Architectural bits and the unprivileged instructions that C++ has no words for.
#pragma once

#include <cairn/types.hpp>

namespace cairn {

namespace cr0 {
inline constexpr u64 pe = bit(0), mp = bit(1), ts = bit(3), et = bit(4), ne = bit(5), wp = bit(16),
                     am = bit(18), nw = bit(29), cd = bit(30), pg = bit(31);
}

namespace cr4 {
inline constexpr u64 pse = bit(4), pae = bit(5), mce = bit(6), pge = bit(7), osfxsr = bit(9),
                     osxmmexcpt = bit(10), umip = bit(11), la57 = bit(12), vmxe = bit(13),
                     smxe = bit(14), osxsave = bit(18), smep = bit(20), smap = bit(21),
                     pke = bit(22);
}

namespace efer {
inline constexpr u64 sce = bit(0), lme = bit(8), lma = bit(10), nxe = bit(11), svme = bit(12),
                     automatic_ibrs = bit(21);
}

namespace rflags {
inline constexpr u64 carry = bit(0), always_one = bit(1), parity = bit(2), adjust = bit(4),
                     zero = bit(6), sign = bit(7), trap = bit(8), interrupt = bit(9),
                     direction = bit(10), overflow = bit(11), resume = bit(16), vm86 = bit(17),
                     alignment_check = bit(18);
}

namespace exception {
inline constexpr u8 divide = 0, debug = 1, nmi = 2, breakpoint = 3, overflow = 4,
                    invalid_opcode = 6, no_fpu = 7, double_fault = 8, stack = 12,
                    general_protection = 13, page_fault = 14, alignment_check = 17,
                    machine_check = 18;
}

namespace msr {
inline constexpr u32 tsc = 0x10, apic_base = 0x1b, feature_control = 0x3a, tsc_adjust = 0x3b,
                     spec_ctrl = 0x48, pred_cmd = 0x49, arch_capabilities = 0x10a,
                     flush_cmd = 0x10b, sysenter_cs = 0x174, sysenter_esp = 0x175,
                     sysenter_eip = 0x176, pat = 0x277, tsc_deadline = 0x6e0, x2apic = 0x800,
                     efer = 0xc000'0080, star = 0xc000'0081, lstar = 0xc000'0082,
                     cstar = 0xc000'0083, sfmask = 0xc000'0084, fs_base = 0xc000'0100,
                     gs_base = 0xc000'0101, kernel_gs_base = 0xc000'0102, tsc_aux = 0xc000'0103;
inline constexpr u64 default_pat = 0x0007'0406'0007'0406;
}  // namespace msr

/// Whether XSETBV takes `value` on a CPU with the `supported` components (SDM 1, 13.3).
constexpr bool is_valid_xcr0(u64 value, u64 supported) {
    constexpr u64 x87 = 1, sse = 2, avx = 4, avx512 = 0xe0;
    if (!(value & x87) || (value & ~supported) || (value & (sse | avx)) == avx)
        return false;
    return !(value & avx512) || (value & (avx | avx512)) == (avx | avx512);
}

/// Whether each entry of a PAT names a memory type: 0, 1 or 4 to 7.
constexpr bool is_valid_pat(u64 value) {
    constexpr u64 each = 0x0101'0101'0101'0101;
    return !(value & ~(7 * each)) && !((value >> 1) & ~(value >> 2) & each);
}

constexpr bool is_canonical(u64 address, unsigned width = 48) {
    return u64(i64(address << (64 - width)) >> (64 - width)) == address;
}

struct Cpuid {
    u32 eax, ebx, ecx, edx;
};

inline Cpuid cpuid(u32 leaf, u32 subleaf = 0) {
    Cpuid result;
    asm volatile("cpuid"
                 : "=a"(result.eax), "=b"(result.ebx), "=c"(result.ecx), "=d"(result.edx)
                 : "a"(leaf), "c"(subleaf));
    return result;
}

inline u64 read_tsc() {
    return __builtin_ia32_rdtsc();
}

inline void pause() {
    __builtin_ia32_pause();
}

template <typename T>
T port_read(u16 port) {
    T value;
    asm volatile("in %1, %0" : "=a"(value) : "Nd"(port));
    return value;
}

template <typename T>
void port_write(u16 port, std::type_identity_t<T> value) {
    asm volatile("out %0, %1" : : "a"(value), "Nd"(port));
}

}  // namespace cairn
