// A chipset with assigned functions, whose devices are plain memory. This plays root too. It spells
// out the specifications' numbers, so that a wrong constant in the VMM shows.
#pragma once

#include "test/host/devices/cpu.hpp"
#include "test/host/trust/mappings.hpp"
#include "vmm/assigned/function.hpp"
#include <cstring>
#include <memory>
#include <string>
#include <vector>

namespace cairn::vmm::test {

struct RealFunction {
    /// Offsets of the capabilities of nic().
    static constexpr u8 power = 0x40, msi = 0x50, msix = 0x70, vendor = 0x80, product_data = 0x90,
                        express = 0xa0;
    static constexpr u32 table = 0x2100, table_size = 8 * 16, pending_bits = 0x3000;

    /// BAR 0 has registers, BAR 2 ports, and BAR 3 the MSI-X table among more registers.
    static RealFunction nic();

    void put(unsigned offset, u32 value) { std::memcpy(space + offset, &value, 4); }

    u8 space[256] = {};
    u64 bar_sizes[6] = {};
    u64 offset_in_page = 0;  ///< Of the BARs that are smaller than one.
    u8 message_count = 3;
};

struct Rig {
    static constexpr unsigned first_slot = 24;
    static constexpr u64 ram_size = 5 * GiB;
    static constexpr u64 largest_backed_bar = 1 * MiB;  ///< No access may reach a larger one.
    static inline Rig* current;

    explicit Rig(std::vector<RealFunction> functions = {RealFunction::nic()});

    u32 get(unsigned offset, unsigned size = 4, unsigned function = 0);
    void set(unsigned offset, u32 value, unsigned size = 4, unsigned function = 0);
    u64 bar(unsigned number, unsigned function = 0);

    /// The offsets in the guest's list of capabilities. A list that loops gives more than 48.
    std::vector<unsigned> capabilities(unsigned function = 0);

    /// Accesses that trap.
    u64 read(u64 address, unsigned size = 4) { return chipset.read_memory(0, {address}, size); }
    void write(u64 address, u64 value, unsigned size = 4) {
        chipset.write_memory(0, {address}, size, value);
    }

    /// The device's own register.
    u32& real(unsigned bar, u64 offset, unsigned function = 0) {
        return *reinterpret_cast<u32*>(start->functions[function].bars[bar].address + offset);
    }

    /// What the guest's address leads to without an exit, or nothing.
    const u32* mapped(u64 address) const;

    void signal(u64 badges);

    std::vector<RealFunction> devices;
    std::vector<ConfigurationAccess> writes;  ///< Those that root has heard of.
    std::vector<std::string> logged;
    std::vector<std::unique_ptr<u8, void (*)(void*)>> registers;
    std::unique_ptr<GuestStart> start = grant();
    Mappings mappings;
    Chipset chipset;
    std::vector<std::unique_ptr<assigned::Function>> assigned;
    bool has_room = true;

private:
    std::unique_ptr<GuestStart> grant();
    u16 select(unsigned function, unsigned offset);
};

}  // namespace cairn::vmm::test
