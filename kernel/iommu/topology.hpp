// What the firmware says about the IOMMUs, in one form for both vendors.
#pragma once

#include <cairn/abi.hpp>
#include <cairn/address.hpp>
#include <cairn/bytes.hpp>

namespace cairn::kernel::iommu {

struct Devices {
    Device first, last;

    static Devices of_segment(u32 segment) { return {segment << 16, segment << 16 | 0xffff}; }
    bool contains(Device device) const { return first <= device && device <= last; }
};

struct Topology {
    static constexpr unsigned max_units = 32, max_regions = 64;

    template <typename T, unsigned Capacity>
    struct Array {
        bool add(const T& item) {
            if (count == Capacity)
                return false;
            items[count++] = item;
            return true;
        }

        const T* begin() const { return items; }
        const T* end() const { return items + count; }

        T items[Capacity];
        unsigned count = 0;
    };

    struct Unit {
        Physical registers;
        u64 size;
        Device function;  ///< On VT-d it gives only the segment, and the rest is unused.
        u16 capability;   ///< Where that function's configuration space describes the unit.
        u8 flags;
    };

    /// Devices behind a unit. Where scopes overlap, the later one holds.
    struct Scope {
        Devices devices;
        unsigned unit;
        std::optional<Device> alias;  ///< The name that a bridge puts on their requests.
        u8 settings;                  ///< For AMD-Vi's device table.
    };

    struct IoApic {
        u8 id;
        unsigned unit;
        Device requester;
    };

    /// Memory that the firmware keeps using through these devices.
    struct Region {
        Devices devices;
        u64 first_page, end_page;
        Rights rights;
    };

    /// These fail if the table is damaged or lists more than fits.
    bool read_dmar(Bytes dmar, Bytes mcfg);
    bool read_ivrs(Bytes ivrs);

    Array<Unit, max_units> units;
    Array<Scope, 1024> scopes;
    Array<IoApic, 32> io_apics;
    Array<Region, max_regions> regions;
    bool allows_remapping = true;  ///< Of interrupts.
    bool allows_x2apic = true;     ///< Some firmware cannot run its own code in that mode.
};

}  // namespace cairn::kernel::iommu
