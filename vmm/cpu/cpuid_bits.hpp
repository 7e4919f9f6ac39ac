// The CPUID feature bits that a guest may see (SDM 2A, "CPUID"; APM 3, appendix E). Each `passed`
// lists those that it gets if the host has them.
#pragma once

#include <cairn/types.hpp>

namespace cairn::vmm {

namespace leaf_1_ecx {
inline constexpr u32 sse3 = bit(0), pclmulqdq = bit(1), ssse3 = bit(9), fma = bit(12),
                     cmpxchg16b = bit(13), pcid = bit(17), sse4_1 = bit(19), sse4_2 = bit(20),
                     x2apic = bit(21), movbe = bit(22), popcnt = bit(23), tsc_deadline = bit(24),
                     aes = bit(25), xsave = bit(26), osxsave = bit(27), avx = bit(28),
                     f16c = bit(29), rdrand = bit(30), hypervisor = bit(31);
inline constexpr u32 passed =
    sse3 | pclmulqdq | ssse3 | cmpxchg16b | pcid | sse4_1 | sse4_2 | movbe | popcnt | aes | rdrand;
inline constexpr u32 passed_with_avx = fma | avx | f16c;
inline constexpr u32 emulated = x2apic | tsc_deadline | hypervisor;
}  // namespace leaf_1_ecx

namespace leaf_1_edx {
inline constexpr u32 fpu = bit(0), vme = bit(1), debugging = bit(2), pse = bit(3), tsc = bit(4),
                     msrs = bit(5), pae = bit(6), cmpxchg8b = bit(8), apic = bit(9),
                     sysenter = bit(11), mtrr = bit(12), pge = bit(13), cmov = bit(15),
                     pat = bit(16), pse36 = bit(17), clflush = bit(19), mmx = bit(23),
                     fxsr = bit(24), sse = bit(25), sse2 = bit(26), several_threads = bit(28);
inline constexpr u32 passed = fpu | vme | debugging | pse | tsc | msrs | pae | cmpxchg8b |
                              sysenter | pge | cmov | pat | pse36 | clflush | mmx | fxsr | sse |
                              sse2;
inline constexpr u32 emulated = apic | mtrr;
/// The bits that AMD repeats in leaf 0x8000'0001.
inline constexpr u32 mirrored = 0x0183'f3ff;
}  // namespace leaf_1_edx

namespace leaf_6_eax {
inline constexpr u32 apic_timer_always_runs = bit(2);
}

namespace leaf_7_ebx {
inline constexpr u32 fsgsbase = bit(0), bmi1 = bit(3), avx2 = bit(5), fdp_on_exception = bit(6),
                     smep = bit(7), bmi2 = bit(8), erms = bit(9), invpcid = bit(10),
                     no_fpu_selectors = bit(13), avx512f = bit(16), avx512dq = bit(17),
                     rdseed = bit(18), adx = bit(19), smap = bit(20), avx512ifma = bit(21),
                     clflushopt = bit(23), clwb = bit(24), avx512cd = bit(28), sha = bit(29),
                     avx512bw = bit(30), avx512vl = bit(31);
inline constexpr u32 passed = fsgsbase | bmi1 | fdp_on_exception | smep | bmi2 | erms |
                              no_fpu_selectors | rdseed | adx | smap | clflushopt | clwb | sha;
inline constexpr u32 passed_with_avx512 =
    avx512f | avx512dq | avx512ifma | avx512cd | avx512bw | avx512vl;
}  // namespace leaf_7_ebx

namespace leaf_7_ecx {
inline constexpr u32 avx512vbmi = bit(1), umip = bit(2), avx512vbmi2 = bit(6), gfni = bit(8),
                     vaes = bit(9), vpclmulqdq = bit(10), avx512vnni = bit(11),
                     avx512bitalg = bit(12), avx512vpopcntdq = bit(14), rdpid = bit(22),
                     cldemote = bit(25);
inline constexpr u32 passed = umip | gfni | cldemote;
inline constexpr u32 passed_with_avx = vaes | vpclmulqdq;
inline constexpr u32 passed_with_avx512 =
    avx512vbmi | avx512vbmi2 | avx512vnni | avx512bitalg | avx512vpopcntdq;
}  // namespace leaf_7_ecx

namespace leaf_7_edx {
inline constexpr u32 fast_short_movsb = bit(4), avx512vp2intersect = bit(8), md_clear = bit(10),
                     serialize = bit(14), avx512fp16 = bit(23);
inline constexpr u32 passed = fast_short_movsb | md_clear | serialize;
inline constexpr u32 passed_with_avx512 = avx512vp2intersect | avx512fp16;
}  // namespace leaf_7_edx

namespace leaf_7_1_eax {
inline constexpr u32 avx_vnni = bit(4), avx512bf16 = bit(5), fast_empty_movsb = bit(10),
                     fast_short_stosb = bit(11), fast_short_cmpsb = bit(12);
inline constexpr u32 passed = fast_empty_movsb | fast_short_stosb | fast_short_cmpsb;
}  // namespace leaf_7_1_eax

namespace leaf_d_1_eax {
inline constexpr u32 xsaveopt = bit(0), xsavec = bit(1), xgetbv1 = bit(2);
inline constexpr u32 passed = xsaveopt | xsavec | xgetbv1;
}  // namespace leaf_d_1_eax

/// KVM's paravirtual features, in leaf 0x4000'0001.
namespace paravirtual {
inline constexpr u32 no_io_delay = bit(1), clock = bit(3), end_of_interrupt = bit(6), kick = bit(7),
                     send_ipi = bit(11), stable_clock = bit(24);
inline constexpr u32 emulated =
    no_io_delay | clock | end_of_interrupt | kick | send_ipi | stable_clock;
}  // namespace paravirtual

namespace extended_1_ecx {
inline constexpr u32 lahf = bit(0), threads_are_cores = bit(1), lzcnt = bit(5), sse4a = bit(6),
                     misaligned_sse = bit(7), prefetchw = bit(8);
inline constexpr u32 passed = lahf | lzcnt | sse4a | misaligned_sse | prefetchw;
}  // namespace extended_1_ecx

namespace extended_1_edx {
inline constexpr u32 syscall = bit(11), no_execute = bit(20), mmx_extensions = bit(22),
                     huge_pages = bit(26), rdtscp = bit(27), long_mode = bit(29);
inline constexpr u32 passed = syscall | no_execute | mmx_extensions | huge_pages | long_mode;
}  // namespace extended_1_edx

namespace extended_7_edx {
inline constexpr u32 invariant_tsc = bit(8);
}

namespace extended_8_ebx {
inline constexpr u32 clzero = bit(0), saves_error_pointers = bit(2), no_store_bypass = bit(26),
                     no_branch_confusion = bit(29);
inline constexpr u32 passed = clzero | saves_error_pointers | no_store_bypass | no_branch_confusion;
}  // namespace extended_8_ebx

namespace extended_21_eax {
inline constexpr u32 no_nested_breakpoints = bit(0), lfence_serializes = bit(2),
                     null_selector_clears_base = bit(6);
inline constexpr u32 passed = no_nested_breakpoints | lfence_serializes | null_selector_clears_base;
}  // namespace extended_21_eax

}  // namespace cairn::vmm
