// Who gets how much CPU time.
#pragma once

#include "root/environment.hpp"
#include "root/keys.hpp"

namespace cairn::root {

/// The terms of an SC.
struct Share {
    u16 priority;
    u16 percent = 100;
    u32 period_ms = 0;

    Result<SchedulingContext> create(Selector selector, u16 cpu) const {
        constexpr u64 quantum_ms = 4;
        u64 period = percent < 100 ? milliseconds(period_ms) : 0;
        return SchedulingContext::create(selector, machine_domain, {cpu, priority},
                                         milliseconds(quantum_ms), period * percent / 100, period);
    }
};

/// Root and the services do work that guests cause, so each has two SCs. One lies above the guests
/// and has a budget, which bounds what they can take from CPU 0. The other gives them its idle
/// time.
namespace shares {
inline constexpr Share serial{48, 20, 10};  ///< First, so that its FIFO does not overrun.
inline constexpr Share console{44, 20, 10};
inline constexpr Share root{40, 20, 10};
inline constexpr Share screen{34, 10, 10};  ///< Drawing is slow, and must not delay other drivers.
inline constexpr Share idle{0};

/// Drivers, blksvc and netsvc have one priority, so they take turns and batch. They divide one
/// budget, so that some of CPU 0 is left to its guests however many there are.
constexpr Share service(size_t count) {
    return {36, u16(std::max<size_t>(30 / count, 1)), 10};
}

static_assert(service(1).priority > highest_guest_priority);
}  // namespace shares

}  // namespace cairn::root
