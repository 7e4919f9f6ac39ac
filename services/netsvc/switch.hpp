// Takes one frame from where it came to where it goes.
#pragma once

#include "services/netsvc/endpoint.hpp"
#include "services/netsvc/guard.hpp"

namespace cairn::netsvc {

class Switch final : Wires {
public:
    using Wires::frame_cost;

    /// A router's share of these is at most `router_quota`.
    static constexpr u32 max_learned = 2048, router_quota = 256;
    static constexpr u64 station_idle_seconds = 60;

    Switch(const Context& context, u64 now);
    Switch(const Switch&) = delete;

    /// The ports, and then the uplinks.
    std::span<Endpoint* const> endpoints() const { return {endpoints_, endpoint_count_}; }

    void set_time(u64 now) { now_ = now; }

    /// For the next frame in the source's inlet. If that must wait, its account says for what.
    Fate forward(Endpoint& source, const net::Descriptor& descriptor);

    /// The last frame's offloads, as checked.
    const net::Descriptor& last_work() const { return frame_.work; }

    /// The endpoint's `speed` has changed.
    void follow_link(Endpoint& endpoint);

    /// Runs the gateway's timers if they are due. Returns when they are next.
    u64 run_timers();

    u64 serve_sockets(u64 signals) {
        act_for_gateway();
        return gateway_->serve_sockets(now_, signals);
    }

    void touch(Endpoint& endpoint) {
        if (!std::exchange(endpoint.is_touched, true))
            endpoint.next_touched = std::exchange(touched_, &endpoint);
    }

    /// The first of those that have been touched since the last call.
    Endpoint* take_touched() { return std::exchange(touched_, nullptr); }

private:
    void act_for_gateway() {
        source_ = nullptr;
        account_ = &gateway_account_;
        gateway_account_.credit = 0;
    }

    // Setting up.
    void add_endpoint(const Context& context, u32 number);
    void add_network(u32 number);
    void add_outside(u32 number);
    void add_ports();
    Domain* find_vlan(const Endpoint& uplink, u16 vlan);

    // On the way in.
    Result<Domain*, Drop> read(Endpoint& source, const net::Descriptor& descriptor);
    Result<Domain*, Drop> strip_tag(const Endpoint& uplink);
    Verdict inspect();
    Verdict finish_odd_checksum();
    Verdict check_sender(Endpoint& source, const Domain& domain);
    Verdict learn(Endpoint& source, u64 key, Station* known);

    // On the way out.
    Fate route(Endpoint& source, const Domain& domain);
    void route_group(Endpoint& source, const Domain& domain);
    bool flood(const Domain& domain, const Frame& frame, const Endpoint* except, bool routers_only);
    Fate hand_to_gateway(Endpoint& source, const Domain& domain, bool may_wait);
    Fate deliver(Endpoint& receiver, const Frame& frame, u16 vlan, bool may_wait);
    Fate deliver_segments(Endpoint& receiver, const Frame& frame, u16 vlan, net::Offloads takes,
                          bool may_wait);
    Outlet::Room put(Endpoint& receiver, const Frame& frame, u16 vlan, net::Offloads takes,
                     bool may_wait);
    Fate drop(Endpoint& where, Drop reason);

    Fate to_port(u32 port, Frame& frame) override;
    Fate to_outside(u32 network, Frame& frame) override;
    Fate to_outside(u32 network, Frame& frame, bool may_wait);
    Fate from_client(u32 client, u32 network, Frame& frame) override;
    bool has_segmentation(u32 network, net::Offloads kind, u32 segment_size) override;
    bool has_room_for_client(u32 client) override;
    void wake_client(u32 client) override { peers_.wake_socket_client(client); }
    void drop_from_port(u32 port, Drop reason) override;
    void drop_from_outside(u32 network, Drop reason) override;

    /// The frame in hand. What the gateway sends of its own accord has no source.
    Frame frame_;
    Layout layout_;
    Endpoint* source_ = nullptr;
    Account* account_ = &gateway_account_;
    bool gateway_may_wait_ = false;
    u64 now_;

    const NetStart& start_;
    Peers& peers_;
    Gateway* gateway_ = nullptr;
    Account gateway_account_{max_senders - 1};
    Account client_accounts_[max_guests];
    Endpoint* touched_ = nullptr;
    Guard guard_;
    Stations stations_;

    /// Each network's, and after those the VLANs that have NAT but no bridge.
    Domain domains_[2 * max_networks] = {};
    u32 domain_count_;
    Domain* outsides_[max_networks] = {};

    Endpoint* endpoints_[max_nics + max_controllers];
    u32 endpoint_count_ = 0;
    std::optional<Endpoint> storage_[max_nics + max_controllers];  ///< By number.
    Station learned_[max_learned];
    u8 scratch_[net::ethernet_header_size + net::max_mtu];
};

}  // namespace cairn::netsvc
