// The PCI function of <cairn/trust.h>.
#pragma once

#include "vmm/batching.hpp"
#include "vmm/pci/function.hpp"
#include "vmm/trust/judge.hpp"

namespace cairn::vmm::trust {

/// Lives at the start of the grant's storage, and keeps its tables in the rest. Its caller holds
/// the machine's lock.
class Device final : public pci::Function {
public:
    /// Guards `memory` from now on. `start` outlives the device.
    Device(GuestMemory& memory, const GuestStart& start);

    /// Gives the guest its RAM, the channel and the verdicts.
    Result<void> map_memory() const;

    /// Due after each signal from netsvc, and after no other.
    void answer_signal() { signal(0); }

    // As for a NIC.
    u64 deadline() const { return batching_.deadline(); }
    void advance(u64 now);
    void note_halt();

private:
    u64 read_register(unsigned bar, u64 offset, unsigned size) override;
    void write_register(unsigned bar, u64 offset, unsigned size, u64 value) override;

    void run_command(GuestPhysical address);
    void signal_soon(u32 backlog);
    void signal_now();
    void pass_on();
    u32 take_notifications();  ///< Those that the guest would have made since the last look.
    u32 take_progress();

    GuestMemory& memory_;
    const GuestTrust& grant_;
    Batching batching_;
    bool is_holding_ = false;  ///< A signal to netsvc.
    u32 position_ = 0;         ///< Of the guest in its ring of requests, when last looked at.
    u32 stride_ = 0;           ///< How far it had come for the signal with which batching began.
    Protection protection_;
    MeasuredFiles files_;
    Judge judge_;
};

}  // namespace cairn::vmm::trust
