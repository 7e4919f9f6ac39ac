// Matches drivers to the machine's PCI functions.
#pragma once

#include "root/driver.hpp"

namespace cairn::root {

class Drivers {
public:
    /// Makes a Driver for each function that a module matches, before the terminal is opened.
    /// Guests' functions, and NICs that no network asks for, are left alone.
    void match(Memory& memory, Terminal& terminal, Devices& devices, const ModuleList& list);

    std::span<std::optional<Driver>> all() { return {slots_, count_}; }

    /// The NIC that a network asks for, if there is one.
    Driver* uplink_of(const Module& network);

    /// Returns when to call again, in milliseconds, if nothing happens before.
    u64 supervise();

    /// Gives the drivers a bounded time to make their devices safe, and then stops them.
    void shut_down();

private:
    std::optional<Driver> slots_[max_controllers];
    size_t count_ = 0;
};

}  // namespace cairn::root
