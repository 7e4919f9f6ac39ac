// The PCI functions of one driver or guest, and the memory that they may reach.
#pragma once

#include "root/devices.hpp"
#include "root/pci_control.hpp"
#include "root/process.hpp"

namespace cairn::root {

using pci::Refusal;

inline constexpr u64 largest_bar = 64 * GiB;

/// A function has one owner until the machine reboots. Each of the owner's lives ends with `stop`,
/// and calls of `advance` until that gives `never`. A native driver's DMA space stays, so that what
/// its function was still doing lands where it may. A VM's goes then, and its RAM may follow.
class Holding {
public:
    using Message = pci::Control::Message;

    struct Function {
        const pci::Entry& entry;
        pci::Bars bars;
        pci::Control control;
    };

    /// The owner's name must outlive it.
    Holding(Memory& memory, Devices& devices, const pci::Owner& owner)
        : memory_(memory), devices_(devices), owner_(owner) {}

    /// Keeps a function from all others, before any is claimed.
    void take(pci::Entry& entry);
    Result<void, Refusal> take(const Module::Function& wanted);

    /// Takes the functions from the firmware and begins to reset them, or says why it cannot.
    Result<void, Refusal> claim(bool allows_no_iommu);

    /// Empty until they have been claimed.
    std::span<Function> functions() const { return functions_; }
    pci::ConfigSpace& space() const { return devices_.access(); }

    /// Gives the functions an empty DMA space, with so many pages for its tables.
    Result<void> confine(u64 table_pages) const;

    /// Lets them reach `source` from `address` on, until that is revoked or the space goes.
    Result<void> allow(Range source, u64 address) const;

    /// Makes a message by which a function signals a semaphore of the process's, for good.
    Result<Message, Refusal> route(const Function& function, const Process& process,
                                   Semaphore wakeup, u8 badge) const;

    void stop();

    /// Returns when to call again, in milliseconds.
    u64 advance();

    /// Stops the functions at once. A VM's RAM is out of their reach when this returns.
    void shut_down();

    bool is_ready() const;
    bool was_reset() const;

private:
    Result<void, Refusal> measure(pci::Entry& entry, pci::Bars& bars) const;
    void stop(u64 grace);
    void withdraw_ram() const;
    bool is_vm() const { return owner_.kind != pci::Owner::Kind::driver; }

    Memory& memory_;
    Devices& devices_;
    const pci::Owner owner_;
    pci::Entry* entries_[max_guest_functions] = {};
    size_t count_ = 0;
    std::span<Function> functions_;
    const Domain reach_{{free_selectors.take()}};      ///< Its DMA space is what they address.
    const Semaphore badged_{{free_selectors.take()}};  ///< Only while a message is being bound.
    bool is_stopping_ = false;
};

/// Maps each BAR's pages, `largest_bar` apart from `area` on, and says in `placed` where it lies.
Result<void> map_bars(const Process& process, const pci::Bars& bars, u64 area,
                      std::span<Region, pci::bar_count> placed);

}  // namespace cairn::root
