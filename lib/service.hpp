// For drivers and services: what <cairn/service.hpp> promises, with types.
#pragma once

#include "lib/component.hpp"
#include <cairn/service.hpp>
#include <cairn/x86.hpp>

namespace cairn {

template <typename Control>
Control& control() {
    return *reinterpret_cast<Control*>(control_address);
}

/// Tells root that the service is alive, and sleeps until a signal or the deadline. Returns
/// a bit for each badge that has signalled.
inline u64 await_event(u64 deadline = never) {
    ServiceControl& service = control<ServiceControl>();
    service.pong.store(service.ping, std::memory_order_relaxed);
    return own_wakeup.down(deadline, DownFlags::drain).value_or(0);
}

/// Firmware names wrong interrupts, so this wakes at an interval until several have come. One alone
/// may be a stray edge from another device.
class InterruptOrPoll {
public:
    explicit InterruptOrPoll(u64 interval) : interval_(interval) {}

    void await(u64 deadline = never) {
        u64 badges = await_event(awaited_ ? std::min(deadline, read_tsc() + interval_) : deadline);
        if (awaited_ && (badges & bit(interrupt_badge)))
            --awaited_;
    }

private:
    u64 interval_;
    unsigned awaited_ = 4;
};

}  // namespace cairn
