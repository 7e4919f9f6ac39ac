// The keys that give PCI functions to guests and drivers, and the checks that need no machine.
#pragma once

#include "root/keys.hpp"

namespace cairn::root {

/// For `pci` and `id`. A driver's IDs go to Module::pci_ids, and all else to Module::functions.
Checked read_functions(Module& module, std::string_view key, std::string_view value);
Checked read_class(Module& module, std::string_view key, std::string_view value);
Checked read_serves(Module& module, std::string_view key, std::string_view value);

/// Checks a driver's keys against each other.
Checked check_driver_keys(const Module& driver);

/// Refuses a module that names a function which an earlier one has named.
Checked check_functions(std::span<const Module> modules, size_t index);

/// Refuses to map a guest's RAM for a device that a driver VM may drive.
Checked check_direct_disks(std::span<const Module> modules, const Module& guest);

}  // namespace cairn::root
