// The ACPI tables DMAR (VT-d 4.1, chapter 8) and IVRS (AMD IOMMU 3.07, section 5.2).
#include "kernel/iommu/topology.hpp"

#include "kernel/iommu/platform.hpp"

#include <algorithm>

namespace cairn::kernel::iommu {
namespace {

constexpr u64 header_size = 48;  // Of both tables.

/// Zero beyond the end.
template <typename T>
T field(Bytes bytes, u64 offset) {
    return read_at<T>(bytes, offset).value_or(0);
}

/// Visits the records from `offset` on. Fails if they do not fill `bytes`, or if a visit fails.
bool for_each_record(Bytes bytes, u64 offset, auto length_of, auto visit) {
    while (offset < bytes.size()) {
        u64 length = length_of(bytes.subspan(offset));
        if (length < 4 || !fits(offset, length, bytes.size()) ||
            !visit(bytes.subspan(offset, length)))
            return false;
        offset += length;
    }
    return offset == bytes.size();
}

bool for_each_structure(Bytes table, auto visit) {
    return for_each_record(
        table, header_size, [](Bytes rest) { return field<u16>(rest, 2); }, visit);
}

bool add_unit(Topology& topology, const Topology::Unit& unit) {
    return unit.registers.value && !unit.registers.page_offset() &&
           fits(unit.registers.value, unit.size, physical_limit) && topology.units.add(unit);
}

/// Firmware lists empty and inverted regions for devices that it has turned off.
bool add_region(Topology& topology, Devices devices, u64 base, u64 size, Rights rights) {
    return !size || !fits(base, size, physical_limit) ||
           topology.regions.add(
               {devices, base / page_size, align_up(base + size, page_size) / page_size, rights});
}

/// The devices on the buses behind a bridge, if that is present and has any.
std::optional<Devices> behind(Bytes mcfg, Device bridge) {
    constexpr u64 bus_numbers = 0x18;
    auto configuration = Registers::of_function(mcfg, bridge);
    u32 buses = configuration ? configuration->read32(bus_numbers) : 0;
    if (buses == ~u32{0} || bits(buses, 15, 8) == 0)
        return std::nullopt;
    Device segment = bridge & 0xffff'0000;
    return Devices{segment | (buses & 0xff00), segment | (buses >> 8 & 0xff00) | 0xff};
}

enum DeviceScope : u8 { endpoint_scope = 1, bridge_scope = 2, io_apic_scope = 3 };

/// Calls `visit(scope, devices)` for what each device scope of a structure names (section 8.3.1).
bool for_each_scope(Bytes structure, u64 offset, Bytes mcfg, auto visit) {
    auto length_of = [](Bytes rest) { return field<u8>(rest, 1); };
    return for_each_record(structure, offset, length_of, [&](Bytes scope) {
        if (scope.size() < 8 || scope.size() % 2)
            return false;
        Device device = 0;
        std::optional<Devices> bus = Devices{u32(field<u16>(structure, 6)) << 16 | scope[5] << 8};
        for (u64 step = 6; step < scope.size(); step += 2) {
            if (!bus)
                return true;
            device = bus->first | (scope[step] & 31) << 3 | (scope[step + 1] & 7);
            bool is_bridge = step + 2 < scope.size() || scope[0] == bridge_scope;
            bus = is_bridge ? behind(mcfg, device) : std::nullopt;
        }
        return visit(scope, Devices{device, device}) && (!bus || visit(scope, *bus));
    });
}

/// The device entries of an IVHD block (section 5.2.2.2).
bool read_device_entries(Topology& topology, Bytes block, Devices segment) {
    // clang-format off
    enum : u8 { all = 1, one = 2, start = 3, end = 4, alias_one = 0x42, alias_start = 0x43,
                extended_one = 0x46, extended_start = 0x47, special = 0x48, named = 0xf0 };
    // clang-format on
    auto length_of = [](Bytes rest) -> u64 {
        return rest[0] < 0x80     ? 4 << (rest[0] >> 6)
               : rest[0] == named ? 22 + field<u8>(rest, 21)
                                  : 0;
    };
    unsigned unit = topology.units.count - 1;
    std::optional<Topology::Scope> started;
    return for_each_record(block, block[0] == 0x10 ? 24 : 40, length_of, [&](Bytes entry) {
        Device device = segment.first | field<u16>(entry, 1);
        Device other = segment.first | field<u16>(entry, 5);
        Topology::Scope scope{{device, device}, unit, std::nullopt, entry[3]};
        if (entry[0] == alias_one || entry[0] == alias_start)
            scope.alias = other;
        switch (entry[0]) {
        case all: scope.devices = segment; break;
        case one:
        case alias_one:
        case extended_one:
        case named: break;
        case start:
        case alias_start:
        case extended_start: started = scope; return true;
        case end:
            if (!started)
                return false;
            scope = *std::exchange(started, std::nullopt);
            scope.devices.last = device;
            break;
        case special:
            scope.devices = {other, other};
            if (entry[7] == 1 && !topology.io_apics.add({entry[4], unit, other}))
                return false;
            break;
        default: return true;
        }
        return topology.scopes.add(scope);
    });
}

}  // namespace

bool Topology::read_dmar(Bytes dmar, Bytes mcfg) {
    constexpr u16 hardware_unit = 0, reserved_region = 1;
    allows_remapping = field<u8>(dmar, 37) & 1;
    allows_x2apic = !(field<u8>(dmar, 37) & 2);
    return for_each_structure(dmar, [&](Bytes structure) {
        u64 base = field<u64>(structure, 8);
        if (field<u16>(structure, 0) == reserved_region)
            return for_each_scope(structure, 24, mcfg, [&](Bytes, Devices devices) {
                return add_region(*this, devices, base, field<u64>(structure, 16) + 1 - base,
                                  Rights::read | Rights::write);
            });
        if (field<u16>(structure, 0) != hardware_unit)
            return true;

        unsigned unit = units.count;
        Devices segment = Devices::of_segment(field<u16>(structure, 6));
        if (!add_unit(*this, {{base}, page_size << (field<u8>(structure, 5) & 15), segment.first}))
            return false;
        if (bool takes_the_rest = structure[4] & 1; takes_the_rest) {
            if (!scopes.add({segment, unit}))
                return false;
            std::rotate(scopes.items, scopes.items + scopes.count - 1, scopes.items + scopes.count);
        }
        return for_each_scope(structure, 16, mcfg, [&](Bytes scope, Devices devices) {
            if (scope[0] == io_apic_scope)
                return io_apics.add({scope[4], unit, devices.first});
            return scopes.add({devices, unit});
        });
    });
}

bool Topology::read_ivrs(Bytes ivrs) {
    constexpr u8 memory_of_all = 0x20, memory_of_one = 0x21, memory_of_range = 0x22;
    constexpr u8 readable = 1 << 1, writable = 1 << 2, excluded = 1 << 3;

    // Each unit is described once for each type of block that an operating system may know.
    u8 newest = 0x10;
    for_each_structure(ivrs, [&](Bytes block) {
        newest = block[0] == 0x11 || block[0] == 0x40 ? std::max(newest, block[0]) : newest;
        return true;
    });
    bool is_sound = for_each_structure(ivrs, [&](Bytes block) {
        u8 type = block[0], flags = block[1];
        Devices devices = Devices::of_segment(field<u16>(block, type == newest ? 16 : 8));
        Device device = devices.first | field<u16>(block, 4);
        if (type == newest)
            return add_unit(
                       *this,
                       {{field<u64>(block, 8)}, 16 * KiB, device, field<u16>(block, 6), flags}) &&
                   read_device_entries(*this, block, devices);
        if (type < memory_of_all || type > memory_of_range ||
            !(flags & (readable | writable | excluded)))
            return true;
        if (type != memory_of_all)
            devices = {device,
                       type == memory_of_one ? device : devices.first | field<u16>(block, 6)};
        return block.size() >= 32 &&
               add_region(*this, devices, field<u64>(block, 16), field<u64>(block, 24),
                          Rights::read |
                              (flags & (writable | excluded) ? Rights::write : Rights{}));
    });

    // The chipset's I/O APIC always speaks as 00:14.0. A table that says otherwise would have its
    // interrupts blocked, so it counts as one that lists none.
    constexpr Device southbridge = 0x14 << 3;
    if (!std::ranges::count(io_apics, southbridge, &IoApic::requester))
        io_apics.count = 0;
    return is_sound;
}

}  // namespace cairn::kernel::iommu
