// Finds PCI functions and reads what they say of themselves, trusting none of it. Sections are
// those of the PCI Local Bus Specification 3.0.
#pragma once

#include "lib/pci_name.hpp"
#include "lib/pci_registers.hpp"
#include "root/free_list.hpp"

namespace cairn::root::pci {

using namespace pci_registers;

/// Each function's 4 KiB. What is not there, or cannot be reached, reads as all ones.
class ConfigSpace {
public:
    struct Buses {
        u16 segment;
        u8 first, last;
    };

    virtual std::span<const Buses> buses() const = 0;
    virtual u32 read32(Device device, u16 offset) = 0;
    virtual void write32(Device device, u16 offset, u32 value) = 0;
    virtual void write16(Device device, u16 offset, u16 value) = 0;
    virtual void write8(Device device, u16 offset, u8 value) = 0;

    u16 read16(Device device, u16 offset) {
        return u16(read32(device, offset & ~3) >> (offset & 2) * 8);
    }

protected:
    ~ConfigSpace() = default;
};

/// PCI Express 5.0, section 7.5.3.2. A `conventional` function has no such capability.
enum class PortType : u8 {
    root = 4,
    upstream,
    downstream,
    to_conventional,
    integrated = 9,
    conventional = 16,
};

/// Root ports and switches pass requests on under their requesters' names.
constexpr bool is_port(PortType type) {
    return type >= PortType::root && type <= PortType::downstream;
}

using Bars = std::array<PhysicalRange, bar_count>;

struct Function {
    Device device;
    u16 vendor_id, device_id;
    u32 class_code;  ///< Class, subclass and programming interface.
    u8 header_type;

    u32 id() const { return u32{vendor_id} << 16 | device_id; }
    bool is_bridge() const { return header_type == 1; }
};

std::optional<Function> probe(ConfigSpace& space, Device device);

/// Tries every bus, and so finds all root complexes without AML and cannot be led in a circle.
void for_each_function(ConfigSpace& space, auto visit) {
    constexpr u16 has_more_functions = 1 << 7;
    for (auto [segment, first, last] : space.buses()) {
        for (u32 slot = u32{first} << 5; slot < (u32{last} + 1) << 5; ++slot) {
            Device base = u32{segment} << 16 | slot << 3;
            auto function = probe(space, base);
            if (!function)
                continue;
            visit(*function);
            bool has_more = space.read16(base, header::type) & has_more_functions;
            for (u32 number = 1; has_more && number < 8; ++number) {
                if (auto other = probe(space, base | number))
                    visit(*other);
            }
        }
    }
}

/// How many of its bytes the standards define, or 0 for an unknown kind.
unsigned capability_size(u8 id, u16 flags);

/// Calls `visit(offset, id, size)`.
void for_each_capability(ConfigSpace& space, Device device, auto visit) {
    if (!(space.read16(device, header::status) & status::has_capabilities))
        return;
    u8 at = space.read16(device, header::capabilities) & 0xfc;
    for (unsigned hops = 0; hops < capability::most && at >= header::end; ++hops) {
        u32 head = space.read32(device, at);
        visit(at, u8(head), capability_size(u8(head), u16(head >> 16)));
        at = (head >> 8) & 0xfc;
    }
}

/// Its offset, or 0. One that does not fit is ignored: writes to it would wrap around to the
/// header.
u8 find_capability(ConfigSpace& space, Device device, u8 id);

/// The same in the extended space.
u16 find_extended_capability(ConfigSpace& space, Device device, u16 id);

PortType port_type(ConfigSpace& space, Device device);

/// Has a port or function send requests for its peers by way of the IOMMU. Says whether it does.
bool control_access(ConfigSpace& space, Device device);

/// The first address on the bus behind a bridge.
Device secondary_bus(ConfigSpace& space, Device bridge);

/// Whether the range lies within one of a bridge's windows.
bool forwards(ConfigSpace& space, Device bridge, PhysicalRange range);

/// Ends the DMA of a function that the firmware has left running, into what is now free memory.
/// The chipset, displays and USB go on: through them the firmware may serve a screen and keyboard.
void stop_firmware_dma(ConfigSpace& space, const Function& function);

/// Where the memory BARs start, or 0. This disturbs nothing.
std::array<u64, bar_count> read_bar_bases(ConfigSpace& space, const Function& function);

/// Measures the memory BARs, and leaves the function's decoding and bus mastering off.
Bars measure_bars(ConfigSpace& space, Device device);

}  // namespace cairn::root::pci
