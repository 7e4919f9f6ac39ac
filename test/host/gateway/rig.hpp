// The gateway between a stand-in for the switch, six NICs of guests, and a LAN that answers ARP.
#pragma once

#include "services/netsvc/headers.hpp"
#include "services/netsvc/junction.hpp"
#include "test/host/gateway/packets.hpp"

namespace cairn::test {

/// Ports. `jumbo` is on a second NAT network with an MTU of 9000, and `app` on an internal one.
/// `firewall` and `firewall_back` are one guest, which is a router. `outside` is the uplink.
enum Side : u32 { web, db, jumbo, firewall, firewall_back, app, outside };

inline constexpr u32 lan_gateway = address(10, 1, 0, 1), back_gateway = address(10, 3, 0, 1);
inline constexpr u32 address_of[] = {address(10, 1, 0, 10),  address(10, 1, 0, 11),
                                     address(10, 2, 0, 10),  address(10, 1, 0, 12),
                                     address(10, 3, 0, 254), address(10, 3, 0, 10)};
inline constexpr u32 own = address(192, 0, 2, 5), router = address(192, 0, 2, 1),
                     name_server = address(192, 0, 2, 53), far = address(198, 51, 100, 7);
inline constexpr Mac nic_mac{{2, 0, 0, 0, 1, 0}};

constexpr Mac mac_of(Side side) {
    return {{2, 0, 0, 0, 0, u8(side)}};
}

constexpr Mac mac_of_neighbour(u32 neighbour) {
    return {{2, 0, 0, 1, u8(neighbour >> 8), u8(neighbour)}};
}

class Rig : netsvc::Wires {
public:
    static constexpr u64 second = 1'000'000;

    Rig() {
        using enum NetStart::Mode;
        __builtin_memset(lasting_, 0, sizeof(lasting_));
        start.service.tsc_hz = second;
        start.uplink_count = 1;
        start.network_count = 3;
        start.networks[0] = {Name::of("lan"), nat, 0, 0, 1500, true, {{lan_gateway}, 24}};
        start.networks[1] = {Name::of("big"), nat, 0, 0, 9000, true, {{address(10, 2, 0, 1)}, 24}};
        start.networks[2] = {
            Name::of("back"),     internal, NetStart::Network::no_uplink, 0,    1400, true,
            {{back_gateway}, 24}, {},       {address_of[firewall_back]},  {far}};
        set_uplink({{own}, 24}, router, name_server);
        for (auto [name, network] : {std::pair{"web", 0},
                                     {"db", 0},
                                     {"jumbo", 1},
                                     {"firewall", 0},
                                     {"firewall", 2},
                                     {"app", 2}}) {
            Side port{start.port_count++};
            start.ports[port] = {Name::of(name), port == firewall_back, u8(network),
                                 name[0] == 'f', mac_of(port),          {address_of[port]}};
        }
        for (auto forward : {NetStart::Forward{tcp, web, 8080, 80},
                             {udp, db, 5353, 53},
                             {tcp, db, 2201, 22},
                             {tcp, db, 2202, 22}})
            start.forwards[start.forward_count++] = forward;
    }

    void set_uplink(Prefix prefix, u32 gateway, u32 dns) {
        for (NetStart::Network& network : std::span(start.networks, 2)) {
            network.address = prefix;
            network.gateway = {gateway};
            network.dns = {dns};
        }
    }

    /// Starts a life of netsvc.
    void boot(bool is_up = true) {
        start.seed[0] = start.seed[16] = u8(++start.service.life);
        gateway_ = &netsvc::start_gateway({start, control, lasting(), *this}, now, start_sockets);
        knows_nic_ = false;
        set_link(is_up);
    }

    void set_link(bool is_up) {
        knows_nic_ |= is_up;
        gateway_->set_link(watched, is_up, nic_mac, now);
    }

    void wait(u64 seconds) {
        u64 end = now + seconds * second;
        while (gateway_->deadline <= end) {
            gateway_->run_timers(now = std::max(now, gateway_->deadline));
            answer_arp();
        }
        now = end;
    }

    /// Fills in the MACs that are still zero. Returns nothing if the switch would have kept it.
    std::optional<netsvc::Fate> send(Side from, Packet packet) {
        net::EthernetHeader& ethernet = packet.ethernet();
        if (ethernet.destination == Mac{})
            ethernet.destination = gateway_mac_at(from);
        if (ethernet.source == Mac{})
            ethernet.source = from == outside ? mac_of_neighbour(router) : mac_of(from);

        netsvc::Frame frame = netsvc::Frame::of(packet.bytes);
        frame.work = packet.work;
        frame.work.size = u32(packet.bytes.size());
        if (!is_admitted(from, frame))
            return std::nullopt;
        handed_in_ = &frame;
        ++frames_received;
        netsvc::Fate fate = from == outside ? gateway_->from_outside(watched, frame, now)
                                            : gateway_->from_port(from, frame, now);
        handed_in_ = nullptr;
        answer_arp();
        return fate;
    }

    /// What has arrived there since the last call.
    std::vector<Packet> take(Side side) { return std::exchange(arrived[side], {}); }

    bool is_quiet() const { return std::ranges::all_of(arrived, &std::vector<Packet>::empty); }

    u64 drops(Side side, Drop reason) const { return drops_[side][u32(reason)]; }
    u64 all_drops() const { return all_drops_; }
    u32 flows(Side port) const { return control.ports[port].flows; }
    u64 deadline() const { return gateway_->deadline; }
    u32 mtu(Side side) const {
        return start.networks[side == outside ? 1 : start.ports[side].network].mtu;
    }
    Mac gateway_mac_at(Side side) const {
        return side == outside ? nic_mac
                               : netsvc::gateway_mac(start.networks[start.ports[side].network]);
    }
    std::span<u8, netsvc::Gateway::lasting_size> lasting() { return lasting_; }

    NetStart start{};
    NetControl control{};
    u64 now = 1000 * second;
    std::vector<Packet> arrived[outside + 1];
    bool answers_arp = true;  ///< If so, the requests do not show in `arrived`.
    bool is_full = false;     ///< No receiver has room.
    bool nic_cuts = true;     ///< The uplink's NIC does TCP's segmentation.
    u32 watched = 0;          ///< Which of the outsides `outside` is.
    u32 sent_elsewhere = 0;
    u64 frames_received = 0;

    netsvc::StartSockets* start_sockets = nullptr;
    u32 wakeups[max_guests]{};  ///< Of the guests with sockets.

protected:
    void answer_arp() {
        for (const net::ArpPacket& asked : std::exchange(asked_, {}))
            send(outside,
                 arp_packet(2, mac_of_neighbour(asked.target), asked.target, asked.sender));
    }

    netsvc::Gateway* gateway_ = nullptr;

private:
    bool is_admitted(Side from, netsvc::Frame& frame) const {
        netsvc::Layout layout;
        return (from != outside || knows_nic_) && netsvc::find_headers(frame, layout) &&
               (layout.type == net::ether_type::ipv4 || layout.type == net::ether_type::arp ||
                (layout.type == net::ether_type::ipv6 && from == outside && start_sockets)) &&
               (frame.work.offloads == net::Offloads::none ||
                (netsvc::has_usual_checksum(frame, layout) &&
                 netsvc::check_offloads(frame, layout))) &&
               netsvc::wire_size(frame.work) <= net::ethernet_header_size + mtu(from);
    }

    netsvc::Fate deliver(Side to, netsvc::Frame& frame) {
        if (is_full)
            return &frame == handed_in_ ? netsvc::Fate::must_wait : netsvc::Fate::done;
        Packet packet{Buffer(frame.size()), frame.work};
        frame.copy_to(packet.bytes.data(), 0, frame.size());
        bool is_request = to == outside && packet.is_arp() && packet.arp().operation == 1;
        if (!is_request || !answers_arp)
            arrived[to].push_back(std::move(packet));
        else if (packet.arp().target != packet.arp().sender)
            asked_.push_back(packet.arp());
        return netsvc::Fate::done;
    }

    netsvc::Fate to_port(u32 port, netsvc::Frame& frame) override {
        return deliver(Side{port}, frame);
    }
    netsvc::Fate to_outside(u32 network, netsvc::Frame& frame) override {
        sent_elsewhere += network != watched;
        return network == watched ? deliver(outside, frame) : netsvc::Fate::done;
    }
    netsvc::Fate from_client(u32, u32 network, netsvc::Frame& frame) override {
        bool waits = is_full && (nic_cuts || !has(frame.work.offloads, netsvc::segmentation));
        return waits ? netsvc::Fate::must_wait : to_outside(network, frame);
    }
    bool has_segmentation(u32, net::Offloads, u32) override { return nic_cuts; }
    bool has_room_for_client(u32) override { return !is_full; }
    void wake_client(u32 client) override { ++wakeups[client]; }
    void drop_from_port(u32 port, Drop reason) override {
        ++drops_[port][u32(reason)], ++all_drops_;
    }
    void drop_from_outside(u32, Drop reason) override { drop_from_port(outside, reason); }

    /// There is one gateway at a time, and fresh memory for each would take most of a fuzzer's
    /// time.
    alignas(page_size) static inline u8 lasting_[netsvc::Gateway::lasting_size];
    bool knows_nic_ = false;  ///< Until then, the switch cannot tell what is for the gateway.
    const netsvc::Frame* handed_in_ = nullptr;
    std::vector<net::ArpPacket> asked_;
    u64 drops_[outside + 1][std::size(drop_names)]{}, all_drops_ = 0;
};

/// A guest's message to the DHCP server, before it has an address.
inline Packet to_dhcp_server(const Buffer& message) {
    Packet packet = datagram({0, 68}, {~0U, 67}, message);
    packet.ethernet().destination = Mac::broadcast();
    return packet;
}

/// What the LAN's DHCP server says to netsvc's message.
inline Dhcp dhcp_answer(const Dhcp& asked, u8 type, u32 seconds, u32 granted = own) {
    return {2,
            asked.transaction,
            0,
            0,
            granted,
            asked.mac,
            {{53, {type}},
             {54, number(router)},
             {51, number(seconds)},
             {1, number(0xffff'ff00)},
             {3, number(router)},
             {6, number(name_server)}}};
}

inline Packet from_dhcp_server(const Buffer& message) {
    return datagram({router, 67}, {~0U, 68}, message);
}

}  // namespace cairn::test
