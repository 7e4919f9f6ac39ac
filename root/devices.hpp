// The machine's PCI functions as root finds them at boot, and what the IOMMU has blocked of theirs.
#pragma once

#include "root/memory.hpp"
#include "root/pci_access.hpp"
#include "root/pci_inventory.hpp"

namespace cairn::root {

class Devices {
public:
    explicit Devices(Memory& memory);

    pci::Access& access() { return access_; }
    const pci::Inventory& inventory() const { return inventory_; }

    /// Once all owners have their functions.
    void describe(SystemStatus& status) const;

    /// Returns when to call again, in milliseconds, if nothing happens before.
    u64 report_faults();

private:
    pci::Access access_;
    const pci::Inventory inventory_;

    u64 quiet_until_ = 0;  ///< When more faults may be logged.
    u64 next_read_ = 0;
    unsigned faults_logged_ = 0;
    u64 faults_hidden_ = 0;
};

}  // namespace cairn::root
