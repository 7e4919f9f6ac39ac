// What another CPU must have in common with the boot CPU: its instructions and its time.
#pragma once

#include <array>
#include <cairn/x86.hpp>
#include <optional>

namespace cairn::kernel {

/// The bits of CPUID that the kernel relies on or that guests are told. A vCPU may be placed on any
/// CPU, so they must be equal. What tells large cores from small ones is not among them.
class InstructionSet {
public:
    /// `ask(leaf, subleaf)` gives zeroes for a leaf that the CPU does not have.
    static InstructionSet read(auto ask) {
        InstructionSet set;
        for (size_t index = 0; const Word& word : words)
            set.bits_[index++] = ask(word.leaf, word.subleaf).*word.in & word.mask;
        return set;
    }

    /// The first leaf that differs, or 0.
    u32 difference(const InstructionSet& other) const {
        for (size_t index = 0; index < bits_.size(); ++index)
            if (bits_[index] != other.bits_[index])
                return words[index].leaf;
        return 0;
    }

private:
    struct Word {
        u32 leaf, subleaf;
        u32 Cpuid::* in;
        u32 mask;
    };

    static constexpr Word words[] = {
        {1, 0, &Cpuid::ecx, 0x77fa'3223},    // From SSE3 to RDRAND, with VT-x and the APIC's modes.
        {7, 0, &Cpuid::ebx, 0xfdff'67eb},    // All but SGX, TSX, RDT and tracing.
        {7, 0, &Cpuid::ecx, 0x1840'5f4e},    // UMIP, protection keys, RDPID, MOVDIR and vectors.
        {7, 0, &Cpuid::edx, 0xbc80'450c},    // SERIALIZE, vectors and the speculation controls.
        {7, 1, &Cpuid::eax, 0x0000'0030},    // Vectors.
        {0xd, 0, &Cpuid::eax, 0x0000'02e7},  // XSAVE's components,
        {0xd, 1, &Cpuid::eax, 0x0000'000f},  // and its instructions.
        {0x8000'0001, 0, &Cpuid::ecx, 0x0021'09e5},  // AMD-V and AMD's instructions.
        {0x8000'0001, 0, &Cpuid::edx, 0x0c00'0000},  // Gigabyte pages and RDTSCP.
        {0x8000'0008, 0, &Cpuid::eax, 0x0000'00ff},  // The width of physical addresses.
        {0x8000'0008, 0, &Cpuid::ebx, 0x0100'd000},  // AMD's speculation controls,
        {0x8000'0021, 0, &Cpuid::eax, 0x0000'0120},  // and its later ones.
        {0x8000'000a, 0, &Cpuid::edx, 0x0000'0009},  // Nested paging and next-RIP.
    };

    std::array<u32, std::size(words)> bits_{};
};

/// Says whether this CPU's TSC agrees with the boot CPU's, after it has been moved if need be. It
/// agrees if each answer of `ask_boot_cpu()` lies between two readings of our own: no message
/// between the two can then show a difference.
bool align_tsc(auto read_own, auto ask_boot_cpu, auto move_by) {
    constexpr unsigned most_rounds = 64, good_rounds_in_a_row = 8;
    std::optional<u64> loss;  // A move can lose time. The error that it leaves shows how much.
    for (unsigned round = 0, good = 0; round < most_rounds; ++round) {
        u64 before = read_own(), answer = ask_boot_cpu(), took = read_own() - before;
        if (answer - before > took) {
            u64 error = answer - (before + took / 2);
            loss = loss ? *loss + error : 0;
            move_by(error + *loss);
            good = 0;
        } else if (++good == good_rounds_in_a_row) {
            return true;
        }
    }
    return false;
}

}  // namespace cairn::kernel
