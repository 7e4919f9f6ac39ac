// An AHCI controller with a port for each of its disks. Sections are those of AHCI 1.3.1.
#pragma once

#include "vmm/ahci/port.hpp"
#include "vmm/pci/function.hpp"

namespace cairn::vmm::ahci {

/// Has the registers that the ports share, and their one interrupt. Its caller holds the machine's
/// lock.
class Controller final : public pci::Function {
public:
    Controller();

    /// Makes the next port in the grant's storage. All come before the controller is attached.
    Port& add_port(GuestMemory& memory, const GuestDisk& grant, unsigned disk_number);

    /// Makes a controller in what a port leaves free of that storage.
    static Controller& create_beside_port(const GuestDisk& grant);

    void write_configuration(unsigned offset, unsigned size, u32 value) override;

    /// A quiesced controller begins no command. Once its drives are idle too, its state is all that
    /// there is to it, and it leaves the guest's RAM alone.
    void set_quiesced(bool quiesced);

    // For the ports.
    using Function::is_bus_master;
    bool may_fetch() const { return is_bus_master() && !state_.is_quiesced; }
    void set_pending(unsigned port, bool pending);

private:
    struct State {
        u32 pending = 0;  ///< The ports with an event that is enabled.
        bool interrupts = false;
        bool is_resetting = false;  ///< Until the guest has seen that it is not.
        bool is_quiesced = false;
    };

    u64 read_register(unsigned bar, u64 offset, unsigned size) override;
    void write_register(unsigned bar, u64 offset, unsigned size, u64 value) override;
    u32 read_word(u32 offset);
    void write_word(u32 offset, u32 value);
    u32 read_control();
    void write_control(u32 value);
    void update_interrupt(bool is_news);

    std::span<Port* const> ports() const { return {ports_, port_count_}; }
    Port* port_at(u32 offset) const;

    State state_;
    unsigned port_count_ = 0;
    Port* ports_[max_guest_disks] = {};
};

}  // namespace cairn::vmm::ahci
