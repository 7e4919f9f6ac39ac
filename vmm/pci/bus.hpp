// The guest's one PCI bus, with its host bridge.
#pragma once

#include "vmm/pci/function.hpp"
#include "vmm/platform.hpp"

namespace cairn::vmm::pci {

/// Where the bus sends its interrupts.
class Upstream {
public:
    virtual void set_pci_line(unsigned irq, bool level) = 0;
    virtual void receive_message(u64 address, u32 data) = 0;

protected:
    ~Upstream() = default;
};

/// Offers configuration mechanism 1 (PCI 3.0, section 3.2.2.3.2), and passes on accesses to BARs.
/// Where no BAR lies, reads give all ones. Of BARs that overlap, the lowest slot's wins. Calls must
/// not overlap, nor with those of the functions.
class Bus {
public:
    Bus(Upstream& upstream, platform::Window high_window);

    /// Places the function's BARs and turns them on, as firmware would. It outlives all calls.
    /// Returns false if there is no room for them, which takes an assigned function.
    bool attach(unsigned slot, Function& function);

    /// Whether an access is one for read_port() and write_port().
    static constexpr bool owns_port(u16 port, unsigned size) {
        using namespace platform::port;
        return port >= pci_window || (port == pci_address && size == 4) ||
               (port >= pci_data && port + size <= pci_data + 4U);
    }

    u32 read_port(u16 port, unsigned size);
    void write_port(u16 port, unsigned size, u32 value);
    u64 read_memory(GuestPhysical address, unsigned size) {
        return read(Space::memory, address.value, size);
    }
    void write_memory(GuestPhysical address, unsigned size, u64 value) {
        write(Space::memory, address.value, size, value);
    }

    // For the functions.
    bool has_one_bar_at(u64 address, u64 size) const;
    void set_intx(unsigned slot, bool asserted);
    void send_message(u64 address, u32 data) { upstream_.receive_message(address, data); }

private:
    struct HostBridge final : Function {
        using Function::Function;
    };

    /// A BAR that is turned on.
    struct Route {
        u64 address, size;
        u8 slot, bar;
    };

    struct State {
        u32 address = 0;
        u32 asserted = 0;  ///< A bit for each slot.
    };

    u64 read(Space space, u64 address, unsigned size);
    void write(Space space, u64 address, unsigned size, u64 value);
    const Route* find(Space space, u64 address, unsigned size) const;
    Function* selected() const;
    void write_selected(u16 port, unsigned size, u32 value);
    bool place(Function& function, unsigned bar);
    void update_routes();

    Upstream& upstream_;
    State state_;
    HostBridge bridge_;
    Function* functions_[slot_count] = {};
    platform::Window high_window_;
    platform::Window free_ports_, free_low_, free_high_;  ///< What attach() has not given out.

    // These follow from the functions' state.
    std::span<const Route> routes_[2];  ///< By Space.
    Route all_routes_[slot_count * bar_count];
};

}  // namespace cairn::vmm::pci
