// What a controller's ports share: its registers, its abilities and the memory that it reaches.
#pragma once

#include "lib/ahci.hpp"
#include "lib/waiter.hpp"

namespace cairn::ahci {

/// All that one command points to, but for a request's data.
struct CommandMemory {
    CommandTable table;
    DataRegion regions[block::max_segments];
    union {
        u64 ranges[ata::ranges_per_block];
        ata::Identity identity;
    };
};

struct PortMemory {
    CommandList list;
    ReceivedFises received;
    CommandMemory own_command;
};

/// Everything of the driver's that the controller reaches.
struct DmaMemory {
    PortMemory ports[max_ports];
    CommandMemory commands[block::depth];  ///< By tag.
};

static_assert(sizeof(DmaMemory) <= DriverStart::dma_size);

class Controller {
public:
    Controller(Platform& platform, const DriverStart& start);

    /// Stops whatever the controller was doing. Until then the last life's commands may run, so
    /// `memory` must be left as it is.
    Outcome<> bring_up();

    /// Fails if the controller is gone or has been reset.
    Outcome<> check_health() const;

    u32 read(u32 offset) const { return platform_.read_bar(register_bar, offset, sizeof(u32)); }

    void write(u32 offset, u32 value) const {
        platform_.write_bar(register_bar, offset, sizeof(u32), value);
    }

    u32 ports() const { return ports_; }  ///< A bit for each.
    u32 slots() const { return (capabilities_ >> Capabilities::slots_shift) % max_slots + 1; }
    bool has(u32 capability) const { return capabilities_ & capability; }

    /// Whether a port's event may pass without a signal.
    bool needs_polling() const { return needs_polling_; }

    bool can_reach(u64 address, u64 size) const {
        return fits(address, size, has(Capabilities::wide_addresses) ? ~u64{0} : 4 * GiB);
    }

    DmaMemory& memory() const { return *reinterpret_cast<DmaMemory*>(start_.dma.cpu.address); }

    u64 device_address(const void* part_of_memory) const {
        return reinterpret_cast<u64>(part_of_memory) - start_.dma.cpu.address +
               start_.dma.device_address;
    }

    u64 now() const { return platform_.now(); }
    const Waiter& waiter() const { return waiter_; }
    u64 ticks(u64 microseconds) const { return waiter_.ticks(microseconds); }

private:
    Outcome<u32> read_control() const;
    Outcome<> enter_ahci_mode();
    Outcome<> take_from_firmware();
    Outcome<> reset();
    Outcome<> check_fitness();
    void enable_interrupts();

    Platform& platform_;
    const DriverStart& start_;
    Waiter waiter_;
    u32 capabilities_ = 0, ports_ = 0, control_ = Control::ahci;
    bool needs_polling_ = false;
};

}  // namespace cairn::ahci
