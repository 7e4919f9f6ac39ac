// Configuration space through its two ports, for the boot and a reset (PCI 3.0, 3.2.2.3.2).
#pragma once

#include <cairn/x86.hpp>

namespace cairn::kernel {

/// Returns the port at which that register of a function in segment 0 then is.
inline u16 select_pci_register(u32 function, u8 offset) {
    constexpr u16 address_port = 0xcf8, data_port = 0xcfc;
    port_write<u32>(address_port, 1U << 31 | function << 8 | (offset & 0xfc));
    return data_port + (offset & 3);
}

}  // namespace cairn::kernel
