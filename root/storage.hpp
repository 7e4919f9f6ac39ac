// Blksvc, and the channels that join it to the disk drivers and to the guests' VMMs.
#pragma once

#include "root/drivers.hpp"

namespace cairn::root {

class Storage {
public:
    /// One guest's disks.
    struct Disks {
        size_t first = 0, count = 0;
    };

    Storage(Memory& memory, Terminal& terminal) : memory_(memory), terminal_(terminal) {}

    /// These two come before the terminal is opened, and the second after the last guest.
    Disks add_guest(const Module& guest, u32 client);
    void add_service(const ModuleList& list, size_t driver_count);

    /// The most that a disk controller's page tables need for the guests.
    u64 table_pages() const;

    /// Sets up what outlives blksvc, once the drivers are open.
    void open(Drivers& drivers, size_t service_count);

    /// Does what is due. Returns when to call again, in milliseconds, if nothing happens before.
    u64 supervise();

    /// Gives a new VMM its channels, and the controllers its RAM if a disk is direct. The RAM must
    /// last until `withdraw`.
    Result<void> connect(Disks disks, Process& vmm, GuestStart& start);

    /// Around the time in which the VMM runs.
    void begin(Disks disks);
    void end(Disks disks);

    /// Whether no request of the VMM's last life can still run.
    bool is_settled(Disks disks);

    /// Takes the RAM from the controllers, once that holds.
    void withdraw(Disks disks);

    void shut_down();

    bool is_usable() const { return is_open_ && service_->life().state() != RunState::refused; }
    Service* service() { return service_ ? &*service_ : nullptr; }

private:
    struct Disk {
        const Module* guest;
        const Module::Disk* settings;
        u32 client;
        PhysicalRange channel, window;
        PhysicalRange copy;                  ///< Of a RAM disk's file, if it is writable.
        std::span<const PhysicalRange> ram;  ///< While the controllers can reach it.
        Lease lease;
    };

    std::span<Disk> span_of(Disks disks) { return {disks_ + disks.first, disks.count}; }
    std::span<Disk> all_disks() { return {disks_, disk_count_}; }
    std::span<Driver*> controllers() { return {controllers_, controller_count_}; }

    Result<void> create_lasting_parts(size_t service_count);
    Result<void> create_disk(Disk& disk, PhysicalRange& windows);
    Result<void> furnish(Process& process, ServiceStart common);
    Result<void> furnish_disk(Process& process, Disk& disk, BlockStart::Disk& start);
    Result<void> expose(std::span<const PhysicalRange> ram);
    void show_ram(const Disk& disk);
    bool controllers_are_idle();

    Memory& memory_;
    Terminal& terminal_;
    std::optional<Service> service_;
    bool is_open_ = false;
    PhysicalRange scratch_{};

    Disk disks_[max_disks] = {};
    size_t disk_count_ = 0;
    Driver* controllers_[max_controllers] = {};
    PhysicalRange controller_channels_[max_controllers] = {};
    size_t controller_count_ = 0;
};

}  // namespace cairn::root
