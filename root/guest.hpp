// One guest and its VMM, through all of their lives. A user's own component is a guest without a
// VM: its program takes the VMM's place, and has the RAM for itself.
#pragma once

#include "root/assignment.hpp"
#include "root/machine.hpp"
#include "root/networks.hpp"
#include "root/placement.hpp"
#include "root/storage.hpp"

namespace cairn::root {

class Guest {
public:
    Guest(Memory& memory, Terminal& terminal, Devices& devices, Storage& storage,
          Networks& networks, const Module& module, size_t module_number);

    /// Chooses its CPUs, once and before all else.
    void place(Placer& placer);

    /// Claims its PCI functions, once and after the drivers have theirs.
    void open();

    /// Does what is due. Returns when to call again, in milliseconds, if nothing happens before.
    u64 supervise(WallClock clock);

    /// Notes a command, which `supervise` carries out.
    void command(Verb verb);

    const Module& module() const { return module_; }
    const Lifecycle& life() const { return life_; }

    /// Fills in all but the usage.
    void describe(ComponentStatus& status) const;
    ComponentStatus::Usage usage() const;

private:
    /// A life that is over, but whose output is to come before root's line about it, and whose
    /// disk requests, sockets and devices may still need its memory.
    struct Farewell {
        End end;
        Text<160> cause;
        Backtrace backtrace;
        u64 deadline;
    };

    Text<48> title() const { return Text<48>("{} {}", module_.kind(), module_.name); }

    void start(WallClock clock);
    Result<void, Text<320>> reserve();
    void refuse(std::string_view cause);
    Result<void> create(WallClock clock);
    void log_start() const;
    void reclaim();
    void press_button();
    void end(End end, const Text<160>& cause = {}, const Backtrace& backtrace = {});
    void announce(const Farewell& farewell);

    Memory& memory_;
    Terminal& terminal_;
    Storage& storage_;
    Networks& networks_;
    const Module& module_;
    const size_t module_number_;
    const u32 client_;
    const Storage::Disks disks_;
    u16 cpus_[max_vcpus] = {};
    Result<void, Text<160>> placed_;
    Process process_;
    Holding holding_;
    Assignment assignment_{memory_, holding_, {cpus_, module_.cpu_count}};
    Result<void, Refusal> assigned_;
    GuestControl* control_ = nullptr;  ///< While there is a process.
    Lifecycle life_;
    std::optional<Farewell> farewell_;
};

}  // namespace cairn::root
