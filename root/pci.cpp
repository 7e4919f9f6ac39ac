#include "root/pci.hpp"

namespace cairn::root::pci {
namespace {

/// Calls `visit(index, offset, is_wide, address)` for each memory BAR (section 6.2.5.1).
void for_each_memory_bar(ConfigSpace& space, Device device, unsigned count, auto visit) {
    constexpr u32 type_bits = 3 << 1, flag_bits = 0xf;
    for (unsigned index = 0; index < count; ++index) {
        u8 at = u8(header::bars + 4 * index);
        u32 low = space.read32(device, at);
        if (low & bar_flag::ports)
            continue;
        bool is_wide = (low & type_bits) == bar_flag::wide && index + 1 < count;
        u64 high = is_wide ? space.read32(device, at + 4) : 0;
        visit(index, at, is_wide, high << 32 | (low & ~flag_bits));
        index += is_wide;
    }
}

}  // namespace

/// PCI-to-PCI Bridge Architecture 1.2, sections 3.2.5.8 to 3.2.5.10.
bool forwards(ConfigSpace& space, Device bridge, PhysicalRange range) {
    auto holds = [&](u8 at, u64 high_base, u64 high_limit) {
        u32 bounds = space.read32(bridge, at);
        u64 base = high_base << 32 | bits(bounds, 15, 4) << 20;
        u64 last = high_limit << 32 | bits(bounds, 31, 20) << 20 | (MiB - 1);
        return base <= range.base && range.base <= last && range.size - 1 <= last - range.base;
    };
    return holds(bridge_header::window, 0, 0) ||
           holds(bridge_header::prefetchable, space.read32(bridge, bridge_header::base_high),
                 space.read32(bridge, bridge_header::limit_high));
}

Device secondary_bus(ConfigSpace& space, Device bridge) {
    return (bridge & 0xffff'0000) | (space.read32(bridge, bridge_header::bus_numbers) & 0xff00);
}

PortType port_type(ConfigSpace& space, Device device) {
    u8 at = find_capability(space, device, capability::express);
    return at ? PortType(bits(space.read16(device, at + express::flags), 7, 4))
              : PortType::conventional;
}

/// PCI Express 5.0, section 7.6.
u16 find_extended_capability(ConfigSpace& space, Device device, u16 id) {
    constexpr u16 last = page_size - 8;
    if (!find_capability(space, device, capability::express))
        return 0;
    u16 at = configuration_size;
    for (unsigned hops = 0; at >= configuration_size && at <= last && hops < page_size / 8;
         ++hops) {
        u32 head = space.read32(device, at);
        if (u16(head) == id)
            return at;
        at = u16(bits(head, 31, 22) << 2);
    }
    return 0;
}

/// PCI Express 5.0, section 7.7.8. What is not offered is never needed.
bool control_access(ConfigSpace& space, Device device) {
    constexpr u16 id = 0x000d;
    constexpr u16 check_source = 1 << 0, redirect = 1 << 2 | 1 << 3, forward_upstream = 1 << 4;
    u16 at = find_extended_capability(space, device, id);
    if (!at)
        return false;
    u16 wanted = space.read16(device, at + 4) & (check_source | redirect | forward_upstream);
    space.write16(device, at + 6, wanted);
    return space.read16(device, at + 6) == wanted;
}

std::optional<Function> probe(ConfigSpace& space, Device device) {
    u32 identity = space.read32(device, header::vendor);
    if (u16(identity) == 0xffff || u16(identity) == 0)
        return std::nullopt;
    return Function{device, u16(identity), u16(identity >> 16),
                    space.read32(device, header::revision) >> 8,
                    u8(bits(space.read16(device, header::type), 6, 0))};
}

unsigned capability_size(u8 id, u16 flags) {
    switch (id) {
    case capability::vendor_specific: return 3;
    case capability::debug_port: return 4;
    case capability::product_data:
    case capability::sata: return 8;
    case capability::advanced_features: return advanced_features::size;
    case capability::power: return power::size;
    case capability::msix: return sizeof(msix::Capability);
    case capability::msi: return unsigned(align_up(msi::size(flags), 4));
    case capability::express:
        return (flags & express::version) >= 2 ? express::size_2 : express::size;
    default: return 0;
    }
}

u8 find_capability(ConfigSpace& space, Device device, u8 id) {
    u8 found = 0;
    for_each_capability(space, device, [&](u8 at, u8 kind, unsigned size) {
        found = !found && kind == id && at + size <= 256 ? at : found;
    });
    return found;
}

void stop_firmware_dma(ConfigSpace& space, const Function& function) {
    constexpr u32 display = 0x03, bridge = 0x06, system = 0x08, usb = 0x0c03;
    u32 kind = function.class_code >> 16;
    u16 settings = space.read16(function.device, header::command);
    if ((settings & command::bus_master) && function.header_type == 0 && kind != display &&
        kind != bridge && kind != system && function.class_code >> 8 != usb)
        space.write16(function.device, header::command, settings & ~command::bus_master);
}

std::array<u64, bar_count> read_bar_bases(ConfigSpace& space, const Function& function) {
    std::array<u64, bar_count> bases{};
    unsigned count = function.header_type == 0 ? bar_count : function.is_bridge() ? 2 : 1;
    for_each_memory_bar(space, function.device, count,
                        [&](unsigned index, u8, bool, u64 base) { bases[index] = base; });
    return bases;
}

Bars measure_bars(ConfigSpace& space, Device device) {
    auto writable_bits = [&](u8 at) -> u64 {
        u32 old = space.read32(device, at);
        space.write32(device, at, ~0U);
        u32 mask = space.read32(device, at);
        space.write32(device, at, old);
        return mask;
    };
    space.write16(device, header::command, command::no_intx);
    Bars bars{};
    for_each_memory_bar(space, device, bar_count,
                        [&](unsigned index, u8 at, bool is_wide, u64 base) {
                            u64 mask = (writable_bits(at) & ~u64{0xf}) |
                                       (is_wide ? writable_bits(at + 4) << 32 : 0);
                            if (mask)
                                bars[index] = {base, mask & -mask};
                        });
    return bars;
}

}  // namespace cairn::root::pci
