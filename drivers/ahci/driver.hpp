// Serves a block channel from a controller's disks.
#pragma once

#include "drivers/ahci/port.hpp"

namespace cairn::ahci {

/// Each port deals with its own disk's failures. The driver ends as failed only if the controller
/// misbehaves: the next life resets that, and the client replays its requests.
class Driver {
public:
    Driver(Platform& platform, const DriverStart& start, DriverControl& control,
           block::Channel& channel);

    Outcome<> start();

    /// Does what there is to do, and returns when to call again unless a signal comes first. Root's
    /// ping is the signal that drives timeouts, so that a request does not cost a timer.
    Outcome<u64> serve();

private:
    Outcome<> find_disks(u64 deadline);
    Outcome<> advance_ports(u64 now);
    u64 next_look(u64 now);
    void take_requests();
    bool shut_down(u64 now);

    auto ports() { return std::span(ports_, port_count_); }

    Platform& platform_;
    DriverControl& control_;
    Shared shared_;

    std::optional<Port> ports_[max_ports];
    block::Unit units_[max_ports] = {};
    Port* port_of_unit_[max_ports] = {};
    u32 port_count_ = 0, unit_count_ = 0;

    block::Request request_{};
    u64 next_watch_ = 0;
};

}  // namespace cairn::ahci
