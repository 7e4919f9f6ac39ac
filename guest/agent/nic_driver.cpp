#include "guest/agent/nic_driver.hpp"

#include <linux/if_ether.h>
#include <linux/rtnetlink.h>

namespace cairn::agent {
namespace {

/// Some drivers make their interface only when the device's firmware has started.
constexpr u64 interface_timeout = 20 * Waiter::second;

// Linux doubles these, and charges at least 600 bytes for a frame. So the socket is full before the
// interface's queue of 1,000 frames, which would drop them.
constexpr int send_buffer_size = 256 * KiB, receive_buffer_size = 1 * MiB;

template <typename Address>
Outcome<int> bind_to(int socket, const Address& address) {
    return checked(bind(socket, reinterpret_cast<const sockaddr*>(&address), sizeof(address)),
                   "bind a socket");
}

}  // namespace

NicDriver::NicDriver(Environment& environment, DriverControl& control, net::Channel& channel)
    : environment_(environment), control_(control.service), waiter_(environment, clock_hz),
      pace_(waiter_), outbox_(channel.statistics), port_(environment, control.link, channel, 0) {}

Outcome<> NicDriver::start() {
    if (!TRY(waiter_.await(interface_timeout, [&] { return interface_.find(); }))) {
        log("the device's module has made no Ethernet interface; check serves and modules");
        return Ending::refused;
    }
    u32 mtu = TRY(interface_.bring_up());
    Interface::State state = TRY(interface_.state());
    TRY(open_sockets(state.index));
    counted_ = state.counts;

    log("ready with {} and an MTU of {}", interface_.name(), mtu);
    using enum net::Offloads;
    port_.open(state.mac, net::ethernet_header_size + net::vlan_tag_size + mtu,
               checksum | tcp4 | tcp6);
    return watch(environment_.now());
}

Outcome<> NicDriver::open_sockets(int interface_index) {
    auto set = [&](int level, int option, int value) {
        return setsockopt(packets_, level, option, &value, sizeof(value));
    };
    packets_ = File(TRY(checked(socket(AF_PACKET, SOCK_RAW, 0), "make a packet socket")));
    for (int option : {PACKET_VNET_HDR, PACKET_AUXDATA, PACKET_IGNORE_OUTGOING})
        TRY(checked(set(SOL_PACKET, option, true), "set up the packet socket"));
    set(SOL_SOCKET, SO_SNDBUFFORCE, send_buffer_size);  // The usual sizes would only be slower.
    set(SOL_SOCKET, SO_RCVBUFFORCE, receive_buffer_size);
    TRY(bind_to(packets_, sockaddr_ll{.sll_family = AF_PACKET,
                                      .sll_protocol = std::byteswap(u16{ETH_P_ALL}),
                                      .sll_ifindex = interface_index}));

    link_changes_ = File(TRY(checked(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE), "watch links")));
    TRY(bind_to(link_changes_, sockaddr_nl{.nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK}));

    events_[frames] = {.fd = packets_};
    events_[link_change] = {.fd = link_changes_, .events = POLLIN};
    return {};
}

Outcome<u64> NicDriver::serve() {
    u64 now = environment_.now();
    if (pace_.is_watch_due(now) || events_[link_change].revents) [[unlikely]]
        TRY(watch(now));

    port_.in.receive(packets_, events_[frames].revents & (POLLIN | POLLERR));
    outbox_.send(packets_, port_.out);
    if (port_.in.has_lost_tunnelled() && std::exchange(merges_, false)) [[unlikely]] {
        log("the link carries a tunnel, so received TCP segments are no longer merged");
        interface_.stop_merging();
    }
    if (control_.shuts_down) [[unlikely]]
        return Ending::powered_off;

    events_[frames].events =
        short((port_.in.is_blocked() ? 0 : POLLIN) | (outbox_.is_blocked() ? POLLOUT : 0));
    bool may_sleep = port_.finish_turn();
    return may_sleep && !outbox_.has_more() ? never : now;
}

[[gnu::cold]] Outcome<> NicDriver::watch(u64 now) {
    // The messages only say that it is time to look.
    while (recv(link_changes_, nullptr, 0, MSG_DONTWAIT) >= 0) {
    }

    Interface::State state = TRY(interface_.state());
    u32 speed = state.has_link ? interface_.speed() : 0;
    port_.set_speed(state.has_link && speed == 0 ? nic::nominal_speed : speed);

    // A driver that resets its NIC may start counting anew.
    auto added = [&](u32 rtnl_link_stats::* count) {
        return u32(std::max(i32(state.counts.*count - counted_.*count), 0));
    };
    tpacket_stats socket_counts{};
    socklen_t size = sizeof(socket_counts);
    getsockopt(packets_, SOL_PACKET, PACKET_STATISTICS, &socket_counts, &size);
    net::Statistics& counts = port_.statistics();
    counts.missed += socket_counts.tp_drops + added(&rtnl_link_stats::rx_missed_errors);
    counts.damaged += added(&rtnl_link_stats::rx_errors);
    counts.unsent += added(&rtnl_link_stats::tx_errors);
    counted_ = state.counts;

    if (!port_.out.is_stuck(now, pace_.patience()))
        return {};
    log("{} does not finish sending; it needs a reset", interface_.name());
    return Ending::failed;
}

}  // namespace cairn::agent
