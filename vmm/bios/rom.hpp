// What every guest finds where a PC has its ROM, whether or not it boots through the BIOS.
#pragma once

#include "vmm/memory/guest_memory.hpp"
#include <string_view>

namespace cairn::vmm::bios {

/// Writes the SMBIOS tables, and code at the reset vector that restarts the guest.
void install_rom(GuestMemory& memory, std::string_view guest_name);

}  // namespace cairn::vmm::bios
