// The gateway's rig with two guests that have sockets, and a LAN that also has an IPv6 router.
#pragma once

#include "lib/agenda.hpp"
#include "services/netsvc/sockets/namespace.hpp"
#include "test/host/gateway/rig.hpp"
#include "test/host/stack/packets.hpp"

namespace cairn::test {

inline constexpr Address own4 = ipv4(own), router4 = ipv4(router), far4 = ipv4(far),
                         near4 = ipv4(address(192, 0, 2, 77));

/// Netsvc's addresses end in what `nic_mac` gives.
inline constexpr Address own6 = ipv6({0x2001, 0xdb8, 0, 1, 0, 0xff, 0xfe00, 0x100}),
                         link_local6 = ipv6({0xfe80, 0, 0, 0, 0, 0xff, 0xfe00, 0x100}),
                         router6 = ipv6({0xfe80, 0, 0, 0, 0, 0, 2, 0x201}),
                         far6 = ipv6({0x2001, 0xdb8, 0, 2, 0, 0, 0, 7}),
                         near6 = ipv6({0x2001, 0xdb8, 0, 1, 0, 0, 2, 0x24d});

/// Before `boot`, a test may fill in the rest of `start.socket_clients`. Netsvc gives the sockets a
/// turn only in `serve` and `pass`.
class StackRig : public Rig {
public:
    static constexpr u32 guest_count = 2;
    static constexpr u16 max_sockets = 2048;
    static constexpr u64 millisecond = second / 1000;

    explicit StackRig(netsvc::StartSockets& start_each, u16 sockets = 64) {
        start_sockets = start_each;
        for (const char* name : {"vault", "safe"}) {
            u32 number = start.socket_client_count++;
            start.socket_clients[number] = {.guest = Name::of(name),
                                            .sockets = sockets,
                                            .arena = {reinterpret_cast<u64>(arenas_[number]),
                                                      NetStart::SocketClient::arena_size(sockets)}};
        }
    }

    /// Starts a life of netsvc, and waits until it has its IPv6 addresses.
    void boot_and_settle() {
        boot();
        pass(3 * second);
        take(outside);
    }

    /// One round of netsvc's loop. Returns when the next is due.
    u64 serve_once() {
        gateway_->run_timers(now);
        u64 due = std::min(gateway_->serve_sockets(now, all_signals), deadline());
        u64 before = frames_received;
        answer_arp();
        answer_discovery();
        return frames_received == before ? due : now;
    }

    /// Gives turns until no more are due now. Returns when the next is.
    u64 serve() {
        u64 due = now;
        while (due <= now)
            due = serve_once();
        return due;
    }

    /// Lets time pass, with a turn only when one is due.
    void pass(u64 span) {
        u64 end = now + span;
        for (u64 due = serve(); due <= end; due = serve())
            now = due;
        now = end;
    }

    void receive(const Ip& packet) { send(outside, packet.frame()); }

    /// The IP packets that have left since the last call, as a NIC puts them on the wire.
    std::vector<Ip> sent() {
        std::vector<Ip> packets;
        for (Packet& packet : take(outside)) {
            if (packet.is_arp())
                continue;
            netsvc::Frame whole = netsvc::Frame::of(packet.bytes);
            whole.work = packet.work;
            bool is_cut = has(whole.work.offloads, netsvc::segmentation) &&
                          whole.pull(whole.work.payload_start);
            for (u32 number = 0; number < netsvc::segment_count(whole.work); ++number) {
                netsvc::Frame piece = whole;
                if (is_cut)
                    netsvc::cut_segment(whole, number, piece);
                Packet frame{Buffer(piece.size())};
                piece.copy_to(frame.bytes.data());
                if (has(piece.work.offloads, net::Offloads::checksum))
                    netsvc::finish_checksum(frame.bytes.data(), piece.work);
                packets.push_back(Ip::of(std::move(frame)));
            }
        }
        return packets;
    }

    /// If so, the router's and the neighbours' solicitations do not show in what has left.
    bool answers_discovery = true;

private:
    void answer_discovery() {
        for (Packet& frame : take(outside)) {
            if (!answers_discovery || frame.ethernet().type != net::ether_type::ipv6 ||
                !frame.ethernet().destination.is_group() || !answer(Ip::of(frame)))
                arrived[outside].push_back(std::move(frame));
        }
    }

    bool answer(Ip asked) {
        using namespace discovery;
        u8 type = asked.protocol == icmp6 ? asked.icmp_header().type : 0;
        if (type == ask_routers) {
            receive(advertise_router(router6, 9000, prefix(own6, ~0U, ~0U)));
        } else if (type == ask_neighbour && asked.source != Address{}) {
            Address target = *read_at<Address>(asked.bytes, 8);
            receive(advertise_neighbour(target, mac_of_neighbour(target.ipv4()), asked.source,
                                        solicited));
        } else {
            return false;
        }
        return true;
    }

    alignas(page_size) static inline u8
        arenas_[guest_count][NetStart::SocketClient::arena_size(max_sockets)];
};

}  // namespace cairn::test
