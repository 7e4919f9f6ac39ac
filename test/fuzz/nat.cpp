// Any packets from guests and from outside: each reaches only who asked for it, unharmed, or is
// counted as dropped, and every flow ends.
#include "test/fuzz/gateway.hpp"

namespace cairn::fuzz {
namespace {

class Script : GatewayScript {
public:
    using GatewayScript::GatewayScript;

    void play() {
        for (boot(); !is_over();) {
            if (one_in(12))
                disturb();
            else
                talk();
            inspect();
        }
        wait(4);
        inspect();
        leap(7441);
        for (Side port : {web, db, jumbo, firewall, firewall_back, app})
            require(flows(port) == 0, "idle flows end");
    }

private:
    struct Sighting {
        Side side;
        Packet packet;
    };

    struct Call {
        Side side;
        u8 protocol;
        End from, to;

        bool operator==(const Call&) const = default;
    };

    /// A packet's type of service is left alone by NAT, so it tells who sent it and in what state.
    static constexpr u8 sender_mask = 7, marked = 8, intact = 16;

    End any_end() {
        return {one_of({far, own, router, name_server, lan_gateway, back_gateway, address_of[web],
                        address_of[db], address_of[jumbo], address_of[app], own + 250, ~0U}),
                one_of<u16>({443, 40000, 53, 80, 8080, 5353, 22, 2201, 2202, 0})};
    }

    u8 any_flags() { return one_of<u8>({TcpHeader::syn, TcpHeader::ack, byte()}); }

    Sighting make_packet() {
        if (!seen_.empty() && one_in(2)) {
            auto [side, packet] = seen_[seen_.size() - 1 - below(u32(seen_.size()))];
            u32 reporter = one_in(2) ? router : u32{packet.ip().destination};
            return {one_in(8) ? Side{below(outside + 1)} : side,
                    one_in(3) ? error_about(packet, reporter, one_of<u8>({3, 11, 12, 5}), 4, byte())
                              : answer_to(packet, any_flags())};
        }
        Side side = one_of({web, outside, db, jumbo, firewall, outside, firewall_back, app});
        End from = any_end(), to = any_end();
        if (!one_in(4) && side == outside)
            to.address = own;
        else if (side != outside && !(start.ports[side].is_router && one_in(2)))
            from.address = address_of[side];
        Buffer data = pattern(one_of({0, 13, 40, 100, 1472, 3000}));
        switch (below(3)) {
        case 0: return {side, segment(from, to, any_flags(), data)};
        case 1: return {side, datagram(from, to, data)};
        default: return {side, echo(8, from.address, to.address, from.port, data)};
        }
    }

    void talk() {
        if (!put_off_.empty() && one_in(3)) {
            auto next = put_off_.begin() + below(u32(put_off_.size()));
            offer(next->side, next->packet, false);
            put_off_.erase(next);
            return;
        }
        auto [side, packet] = make_packet();
        if (one_in(6)) {
            u32 step = packet.bytes.size() > 200 ? one_of({1480, 2000}) : one_of({24, 8, 64});
            for (Packet& piece : fragments_of(packet, step, u16(below(3))))
                put_off_.push_back({side, piece});
            return;
        }
        if (one_in(4))
            packet.with_fragment(0).with_time_to_live(one_of<u8>({64, 2, 1}));
        if (packet.ip().protocol != icmp && one_in(4))
            packet.offload(packet.ip().protocol == tcp ? one_of<u16>({0, 1460, 2900, 7}) : 0);
        offer(side, packet, true);
    }

    void offer(Side side, Packet packet, bool is_whole) {
        Buffer before = packet.bytes;
        spoil(packet.bytes, 14);
        if (packet.bytes.size() < 34)
            return;
        packet.ip().service = u8(marked | side | (is_whole && packet.bytes == before ? intact : 0));
        if (packet.bytes.size() >= 14 + packet.ip().size())
            packet.seal_header();
        if (side != outside && packet.bytes.size() >= 42)
            calls_.push_back({side, packet.ip().protocol, packet.source(), packet.destination()});

        bool was_full = is_full = one_in(8);
        u64 drops_before = all_drops();
        std::optional<netsvc::Fate> fate = send(side, packet);
        is_full = false;
        if (fate == netsvc::Fate::must_wait)
            send(side, packet);
        if (!fate || was_full || !is_up || packet.ip().is_fragment() ||
            (packet.ip().protocol == udp && packet.ports().destination == 67))
            return;
        auto has_trace = [&] { return all_drops() != drops_before || !is_quiet(); };
        if (!has_trace())
            wait(4);
        require(has_trace(), "a packet is passed on, answered or counted");
    }

    void inspect() {
        for (Side side : {web, db, jumbo, firewall, firewall_back, app, outside}) {
            for (Packet& packet : take(side)) {
                require(packet.ethernet().source == gateway_mac_at(side), "it has netsvc's MAC");
                require(netsvc::wire_size(packet.work) <= 14 + mtu(side), "it fits the MTU");
                if (!packet.is_arp())
                    inspect(side, packet);
            }
        }
    }

    void inspect(Side side, Packet& packet) {
        u8 mark = packet.ip().service;
        Side sender = mark & marked ? Side(mark & sender_mask) : side;
        require(packet.has_right_header(), "IP's checksum is right");
        require(side != outside || packet.ip().source == own, "no guest's address gets out");
        if (side != outside && sender != outside)
            require(start.ports[side].network == start.ports[sender].network,
                    "networks stay apart");
        require(sender == side || (!is_internal(side) && !is_internal(sender)),
                "nothing enters or leaves an internal network");
        if (packet.offset() != 0)
            return;

        if (!packet.ip().is_fragment()) {
            require(packet.is_right() || (mark & (marked | intact)) == marked,
                    "a right checksum stays right");
            if (packet.transport().size() >= 20)
                seen_.push_back({side, packet});
        }
        if (side != outside && sender != side)
            require(is_awaited(side, packet), "a guest gets only answers and what is forwarded");
    }

    bool is_awaited(Side side, Packet& packet) {
        Call call{side, packet.ip().protocol, packet.destination(), packet.source()};
        if (call.protocol == icmp && packet.icmp_header().type != 0) {
            Packet quoted = packet.quoted();
            call = {side, quoted.ip().protocol, quoted.source(), quoted.destination()};
        }
        for (const NetStart::Forward& forward : std::span(start.forwards, start.forward_count)) {
            if (forward.port == side && forward.protocol == call.protocol &&
                call.from == End{address_of[side], forward.inside})
                return true;
        }
        return std::ranges::find(calls_, call) != calls_.end();
    }

    static bool is_internal(Side side) { return side == app || side == firewall_back; }

    std::vector<Sighting> seen_, put_off_;
    std::vector<Call> calls_;
};

const Target target("nat", play<Script>, noise<150, 1500>);

}  // namespace
}  // namespace cairn::fuzz
