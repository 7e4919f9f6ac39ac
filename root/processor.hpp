// Makes sense of what CPUID says. All CPUs number their threads alike, hybrid ones too: a core
// that has one thread leaves the other APIC IDs out.
#pragma once

#include "lib/format.hpp"
#include <bit>
#include <cairn/cpu_vendor.hpp>
#include <cairn/x86.hpp>

namespace cairn::root {

class Processor {
public:
    explicit Processor(Cpuid (*instruction)(u32 leaf, u32 subleaf) = cpuid)
        : instruction_(instruction) {}

    /// How many low bits of an APIC ID number the threads of a core (SDM 3, 10.9.3; APM 3, E.4.16).
    /// The two cores of an AMD compute unit share as much as threads do, and count as such.
    unsigned thread_bits() const {
        constexpr u32 thread_level = 1;
        auto width = [](u64 highest) { return unsigned(std::bit_width(highest)); };
        if (Cpuid topology = leaf(0xb); topology.ebx && bits(topology.ecx, 15, 8) == thread_level)
            return unsigned(bits(topology.eax, 4, 0));
        if (leaf(extended + 1).ecx & bit(22))
            return width(bits(leaf(extended + 0x1e).ebx, 15, 8));
        u64 in_package = leaf(1).edx & bit(28) ? bits(leaf(1).ebx, 23, 16) : 0;
        if (leaf(0).ebx != cpu_vendor::intel || in_package == 0)
            return 0;
        unsigned core_bits = width(bits(leaf(4).eax, 31, 26));
        return std::max(width(in_package - 1), core_bits) - core_bits;
    }

    Text<56> name() const {
        const Cpuid parts[] = {leaf(extended + 2), leaf(extended + 3), leaf(extended + 4)};
        return label<48>({reinterpret_cast<const char*>(parts), sizeof(parts)});
    }

    /// Family, model and stepping, as the names of microcode files have them.
    Text<16> signature() const {
        u32 version = leaf(1).eax;
        return Text<16>("{:02x}-{:02x}-{:02x}", bits(version, 11, 8) + bits(version, 27, 20),
                        bits(version, 19, 16) << 4 | bits(version, 7, 4), bits(version, 3, 0));
    }

    bool is_virtual() const { return leaf(1).ecx & bit(31); }
    bool is_hybrid() const { return leaf(7).edx & bit(15); }
    bool has_invariant_tsc() const { return leaf(extended + 7).edx & bit(8); }

private:
    static constexpr u32 extended = 0x8000'0000;

    /// Zeroes for one that the CPU does not have.
    Cpuid leaf(u32 number) const {
        return number <= instruction_(number & extended, 0).eax ? instruction_(number, 0) : Cpuid{};
    }

    Cpuid (*instruction_)(u32, u32);
};

}  // namespace cairn::root
