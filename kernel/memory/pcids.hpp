#pragma once

#include <bit>
#include <cairn/types.hpp>

namespace cairn::kernel {

/// Hands out the PCIDs under which CPUs keep a PD's translations while others run (SDM 3, 5.10.1).
/// A PD has one for life, on all CPUs. Needs the kernel lock.
///
/// A shootdown drops the translations of every PCID, and a PD's last mapping goes before the PD
/// does, so a PCID comes back with nothing cached under it.
class Pcids {
public:
    /// In a value written to CR3.
    static constexpr u64 keep_translations = bit(63);

    /// The bits that CR3 has beside the table's address. When all PCIDs are taken that is 0: the
    /// kernel's own PCID, which is flushed whenever it is loaded, so any number can share it.
    u64 take() {
        for (u64 word = 0; word < count / 64; ++word) {
            if (unsigned index = std::countr_one(taken_[word]); index < 64) {
                taken_[word] |= bit(index);
                return keep_translations | (word * 64 + index);
            }
        }
        return 0;
    }

    /// Takes a whole value of CR3.
    void give_back(u64 cr3) {
        if (cr3 & keep_translations)
            taken_[cr3 % count / 64] &= ~bit(cr3 % 64);
    }

private:
    static constexpr u64 count = 4096;

    u64 taken_[count / 64] = {1};
};

}  // namespace cairn::kernel
