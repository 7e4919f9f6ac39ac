// A function's configuration space (PCI Local Bus Specification 3.0, chapter 6).
#pragma once

#include <cairn/types.hpp>

namespace cairn::pci_registers {

inline constexpr unsigned bar_count = 6, configuration_size = 256;

/// Offsets in a header of type 0 (figure 6-1).
namespace header {
inline constexpr unsigned vendor = 0x00, device = 0x02, command = 0x04, status = 0x06,
                          revision = 0x08, cache_line = 0x0c, type = 0x0e, bars = 0x10,
                          subsystem_vendor = 0x2c, subsystem = 0x2e, capabilities = 0x34,
                          interrupt_line = 0x3c, interrupt_pin = 0x3d, end = 0x40;
}

/// Those of type 1 (PCI-to-PCI Bridge Architecture 1.2, section 3.2).
namespace bridge_header {
inline constexpr unsigned bus_numbers = 0x18, window = 0x20, prefetchable = 0x24, base_high = 0x28,
                          limit_high = 0x2c, control = 0x3e;
inline constexpr u16 secondary_reset = 1 << 6;
}  // namespace bridge_header

namespace command {
inline constexpr u16 ports = 1 << 0, memory = 1 << 1, bus_master = 1 << 2, no_intx = 1 << 10;
}

namespace status {
inline constexpr u16 interrupt = 1 << 3, has_capabilities = 1 << 4;
}

/// The flags of a BAR. A wide one has 64 bits, and takes the next BAR's place too.
namespace bar_flag {
inline constexpr u32 ports = 1 << 0, wide = 1 << 2, prefetchable = 1 << 3;
}

namespace capability {
inline constexpr u8 power = 0x01, product_data = 0x03, msi = 0x05, vendor_specific = 0x09,
                    debug_port = 0x0a, express = 0x10, msix = 0x11, sata = 0x12,
                    advanced_features = 0x13;

/// So many fit behind the header.
inline constexpr unsigned most = 48;
}  // namespace capability

/// PCI Bus Power Management Interface Specification 1.2, section 3.2.
namespace power {
inline constexpr unsigned abilities = 2, control = 4, size = 8;
inline constexpr u16 version_1_2 = 3, d0 = 0, d3_hot = 3;
inline constexpr u32 state = 3, keeps_settings = 1 << 3;
}  // namespace power

/// An endpoint's registers (PCI Express Base Specification 4.0, section 7.5.3).
namespace express {
inline constexpr unsigned flags = 0x02, device_abilities = 0x04, device_control = 0x08,
                          device_status = 0x0a, link_control = 0x10, size = 0x14,
                          device_control_2 = 0x28, size_2 = 0x34;
inline constexpr u16 version = 0xf, reset = 1 << 15, retrain = 1 << 5;
inline constexpr u16 report_errors = 0xf, no_snoop = 1 << 11, transactions_pending = 1 << 5;
inline constexpr u32 can_reset = 1 << 28;
}  // namespace express

/// The ECN "Advanced Capabilities for Conventional PCI".
namespace advanced_features {
inline constexpr unsigned abilities = 2, control = 4, size = 6;
inline constexpr u16 can_reset = 3 << 8, reset = 1 << 0, transactions_pending = 1 << 8;
}  // namespace advanced_features

/// Section 6.8.1. The control word decides where the later registers are.
namespace msi {
inline constexpr u16 enabled = 1 << 0, wide = 1 << 7, maskable = 1 << 8;
inline constexpr unsigned control = 2, address_low = 4, address_high = 8;

constexpr unsigned data(u16 flags) {
    return flags & wide ? 12 : 8;
}

constexpr unsigned mask(u16 flags) {
    return data(flags) + 4;
}

constexpr unsigned size(u16 flags) {
    return flags & maskable ? mask(flags) + 8 : data(flags) + 2;
}
}  // namespace msi

/// Section 6.8.2.
namespace msix {
inline constexpr unsigned control = 2, table = 4;
inline constexpr u16 masked = 1 << 14, enabled = 1 << 15;
inline constexpr u32 bar = 7;

constexpr unsigned vector_count(u16 flags) {
    return (flags & 0x7ff) + 1;
}

struct Capability {
    u8 id, next;
    u16 control;
    u32 table, pending;  ///< An offset, plus the number of the BAR.
};

struct Entry {
    u32 address_low, address_high, data, masked;
};

static_assert(sizeof(Capability) == 12 && sizeof(Entry) == 16);
}  // namespace msix

}  // namespace cairn::pci_registers
