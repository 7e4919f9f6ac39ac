// The machine's PCI configuration space: ECAM where ACPI's MCFG describes it, or else the ports.
#pragma once

#include "root/pci.hpp"

namespace cairn::root::pci {

class Access final : public ConfigSpace {
public:
    Access();

    std::span<const Buses> buses() const override { return {buses_, count_}; }
    u32 read32(Device device, u16 offset) override;
    void write32(Device device, u16 offset, u32 value) override;
    void write16(Device device, u16 offset, u16 value) override;
    void write8(Device device, u16 offset, u8 value) override;

    /// Only ECAM serves several CPUs at once.
    bool has_ecam() const { return !uses_ports_; }

    /// Whether the range reaches into ECAM.
    bool overlaps(PhysicalRange range) const;

private:
    static constexpr size_t max_windows = 16;

    struct Window {
        PhysicalRange place;  ///< From its first bus on.
        u8* mapped;
    };

    /// Null if no window has the device.
    u8* address_of(Device device, u16 offset) const;
    void write(Device device, u16 offset, auto value);

    Buses buses_[max_windows] = {};
    Window windows_[max_windows] = {};
    size_t count_ = 0;
    bool uses_ports_ = false;
};

}  // namespace cairn::root::pci
