// Root's end of <cairn/assignment.hpp>: gives the functions of a Holding to a VMM.
#pragma once

#include "root/holding.hpp"
#include "root/pci_filter.hpp"

namespace cairn::root {

/// Each life of the VMM has handler threads of its own for configuration space, and they end with
/// it. A shared handler could be left in the middle of a dead caller's access, and finish that
/// during the reset or in the next life.
class Assignment {
public:
    /// What the VMM's quota of kernel memory gains: page tables for each BAR in two spaces.
    static constexpr u64 vmm_quota_pages(size_t function_count) { return 64 * function_count; }

    /// `cpus` are those of the vCPUs, and must outlive it.
    Assignment(Memory& memory, Holding& holding, std::span<const u16> cpus)
        : memory_(memory), holding_(holding), cpus_(cpus) {}

    /// Once: claims the functions for a guest with so much RAM, and routes their messages.
    Result<void, Refusal> open(const Process& vmm, Semaphore wakeup, u64 ram_size);

    /// For each life, once the holding is ready and the VMM has its RAM.
    Result<void> connect(Process& vmm, GuestStart& start);

    /// Once the VMM has been halted, also after `connect` has failed. This stops the holding, and
    /// the RAM must stay until that has nothing more to do.
    void disconnect();

private:
    struct Share {
        pci::Filter filter;
        GuestFunction given;
    };

    Result<void> create_lasting_parts();
    Result<void> expose_ram(const Process& vmm) const;
    Result<void> create_handlers(const Process& vmm) const;
    [[noreturn]] static void serve(u64 label, u64 word, u64);

    Memory& memory_;
    Holding& holding_;
    const std::span<const u16> cpus_;
    std::span<Share> shares_;  ///< By function.
    Selector selectors_ = 0;   ///< For each vCPU a handler, and its portal.
    Semaphore wakeup_;
    u64 first_slot_ = 0;
    bool is_connected_ = false;
};

}  // namespace cairn::root
