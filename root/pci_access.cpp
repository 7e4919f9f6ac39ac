#include "root/pci_access.hpp"

#include "root/machine.hpp"
#include "root/memory.hpp"
#include <cairn/acpi.hpp>

namespace cairn::root::pci {
namespace {

constexpr u64 bus_size = acpi::Ecam::bus_size;

/// Returns the port at which the register then is.
u16 select(Device device, u16 offset) {
    constexpr u16 address_port = 0xcf8, data_port = 0xcfc;
    port_write<u32>(address_port, 1U << 31 | device << 8 | (offset & 0xfc));
    return data_port + (offset & 3);
}

}  // namespace

Access::Access() {
    acpi::for_each_ecam(find_table("MCFG"), [&](const acpi::Ecam& ecam) {
        PhysicalRange place{ecam.address + ecam.first_bus * bus_size,
                            (u64{ecam.last_bus} + 1 - ecam.first_bus) * bus_size};
        if (count_ == max_windows)
            return log("too many ECAM windows; the buses at {:#x} stay unused", place.base);
        if (u8* mapped = is_ram(place) ? nullptr : map_registers(place)) {
            buses_[count_] = {ecam.segment, ecam.first_bus, ecam.last_bus};
            windows_[count_++] = {place, mapped};
        }
    });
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
