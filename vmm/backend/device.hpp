// The PCI function of <cairn/backend.hpp>.
#pragma once

#include "vmm/pci/function.hpp"
#include <cairn/backend.hpp>

namespace cairn::vmm {

class Machine;

/// Passes signals both ways, and never looks at the memory that it shows the guest. It lives in the
/// grant's storage. Its caller holds the machine's lock.
class Backend final : public pci::Function {
public:
    /// Both outlive the device.
    Backend(Machine& machine, const GuestBackend& grant);

    Result<void> map_memory() const;

    /// Due after each signal from the client or from root.
    void answer_signal() { set_intx(true); }

private:
    void write_register(unsigned bar, u64 offset, unsigned size, u64 value) override;
    void acknowledge();

    Machine& machine_;
    const GuestBackend& grant_;
};

}  // namespace cairn::vmm
