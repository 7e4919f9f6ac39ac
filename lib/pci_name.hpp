#pragma once

#include "lib/format.hpp"
#include <cairn/abi.hpp>

namespace cairn {

/// A function's address, as lspci writes it.
inline Text<16> pci_name(Device device) {
    Text<16> name;
    if (device >> 16)
        name.append("{:04x}:", device >> 16);
    name.append("{:02x}:{:02x}.{}", bits(device, 15, 8), bits(device, 7, 3), bits(device, 2, 0));
    return name;
}

}  // namespace cairn
