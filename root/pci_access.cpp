#include "root/pci_access.hpp"

#include "root/machine.hpp"
#include "root/memory.hpp"

namespace cairn::root::pci {
namespace {

/// PCI Firmware Specification 3.2, section 4.1.2.
struct [[gnu::packed]] McfgEntry {
    u64 address;  ///< Of bus 0, even if that is not among its buses.
    u16 segment;
    u8 first_bus, last_bus;
    u32 reserved;
};
static_assert(sizeof(McfgEntry) == 16);
constexpr u64 mcfg_entries = 44, bus_size = 1 * MiB;

/// Returns the port at which the register then is.
u16 select(Device device, u16 offset) {
    constexpr u16 address_port = 0xcf8, data_port = 0xcfc;
    port_write<u32>(address_port, 1U << 31 | device << 8 | (offset & 0xfc));
    return data_port + (offset & 3);
}

}  // namespace

Access::Access() {
    Bytes mcfg = find_table("MCFG");
    for (u64 at = mcfg_entries; auto entry = read_at<McfgEntry>(mcfg, at);
         at += sizeof(McfgEntry)) {
        if (count_ == max_windows || entry->first_bus > entry->last_bus || entry->address == 0)
            continue;
        PhysicalRange place{entry->address + entry->first_bus * bus_size,
                            (u64{entry->last_bus} + 1 - entry->first_bus) * bus_size};
        if (u8* mapped = is_ram(place) ? nullptr : map_registers(place)) {
            buses_[count_] = {entry->segment, entry->first_bus, entry->last_bus};
            windows_[count_++] = {place, mapped};
        }
    }
    uses_ports_ = count_ == 0;
    if (uses_ports_)
        buses_[count_++] = {0, 0, 255};
}

u8* Access::address_of(Device device, u16 offset) const {
    u64 bus = bits(device, 15, 8);
    for (size_t index = 0; index < count_; ++index) {
        auto [segment, first, last] = buses_[index];
        if (segment == device >> 16 && first <= bus && bus <= last)
            return windows_[index].mapped + (bus - first) * bus_size +
                   bits(device, 7, 0) * page_size + offset;
    }
    return nullptr;
}

// Some AMD CPUs take ECAM accesses only through EAX.

u32 Access::read32(Device device, u16 offset) {
    if (uses_ports_)
        return offset < 256 ? port_read<u32>(select(device, offset)) : ~0U;
    u32 value = ~0U;
    if (u8* address = address_of(device, offset))
        asm volatile("mov (%1), %0" : "=a"(value) : "r"(address) : "memory");
    return value;
}

void Access::write(Device device, u16 offset, auto value) {
    if (uses_ports_ && offset >= 256)
        return;
    if (uses_ports_)
        port_write<decltype(value)>(select(device, offset), value);
    else if (u8* address = address_of(device, offset))
        asm volatile("mov %0, (%1)" : : "a"(value), "r"(address) : "memory");
}

void Access::write32(Device device, u16 offset, u32 value) {
    write(device, offset, value);
}

void Access::write16(Device device, u16 offset, u16 value) {
    write(device, offset, value);
}

void Access::write8(Device device, u16 offset, u8 value) {
    write(device, offset, value);
}

bool Access::overlaps(PhysicalRange range) const {
    return std::ranges::any_of(windows_,
                               [&](Window window) { return overlap(window.place, range); });
}

}  // namespace cairn::root::pci
