// Serves a net::Channel from Linux's network interface.
#pragma once

#include "guest/agent/frames.hpp"
#include "guest/agent/interface.hpp"
#include "lib/nic_pace.hpp"
#include <poll.h>

namespace cairn::agent {

/// It offers all offloads, since Linux does in software what the NIC cannot.
class NicDriver {
public:
    NicDriver(Environment& environment, DriverControl& control, net::Channel& channel);

    Outcome<> start();
    Outcome<u64> serve();
    std::span<pollfd> events() { return events_; }

private:
    enum Event : u8 { frames, link_change };

    Outcome<> open_sockets(int interface_index);
    Outcome<> watch(u64 now);

    Environment& environment_;
    const ServiceControl& control_;
    Waiter waiter_;
    nic::Pace pace_;
    Interface interface_;
    File packets_, link_changes_;
    pollfd events_[2] = {};
    rtnl_link_stats counted_{};  ///< What of Linux's counts the channel's have.
    bool merges_ = true;
    Outbox outbox_;
    nic::BasicPort<Inbox> port_;
};

}  // namespace cairn::agent
