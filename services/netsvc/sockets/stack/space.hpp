// One guest's namespace.
#pragma once

#include "services/netsvc/gateway/dns.hpp"
#include "services/netsvc/sockets/stack/host.hpp"
#include "services/netsvc/sockets/stack/reassembly.hpp"
#include "services/netsvc/sockets/stack/tcp.hpp"

namespace cairn::netsvc {

class Space final : public Namespace {
public:
    /// While one lives, lwIP works on this guest and its sockets may be called. It has a turn
    /// afterwards.
    class Visit {
    public:
        Visit(Space& space, u64 time) : space_(space) {
            space.now = time;
            space.ask_for_turn();
            space.tcp.enter();
        }
        Visit(const Visit&) = delete;
        ~Visit() { space_.tcp.leave(); }

    private:
        Space& space_;
    };

    /// Echo replies on loopback are made in `scratch`.
    Space(const Host::Parts& parts, Interface& outside, u32 number, Arena& memory,
          Reassembly::Buffer scratch, Agenda& agenda, u64 time)
        : Namespace(parts.site.start, parts.site.control, number, memory, time), interface(outside),
          transmitter(parts.site, outside, parts.identifications, *this, number),
          tcp(parts.site, parts.secret, outside, transmitter, *this), parts_(parts),
          number_(number), scratch_(scratch), agenda_(agenda) {
        parts.ports.add_client(number, outside.place, arena.make<Ports::Claims>());
        Visit visit(*this, time);
        sockets_ = tcp.sockets = &parts.start_sockets(*this);
    }

    void ask_for_turn() { agenda_.add(number_); }

    u64 serve(u64 time) {
        Visit visit(*this, time);
        transmitter.start_turn([&](const Transmitter::Origin& origin) {
            take_error(origin.kind, origin.ends, std::nullopt, {Errno::host_unreachable, false}, 0);
        });
        tcp.start_turn();
        (void)tcp.drain_loopback();

        // Streams and datagrams take turns at being the first to have the room that there is.
        streams_are_first_ ^= !transmitter.is_blocked();
        if (streams_are_first_)
            tcp.resume();
        u64 deadline = sockets_->serve(now);
        tcp.resume();
        tcp.acknowledge();
        control.waiting = tcp.connections.waiting();
        return std::min({deadline, tcp.deadline(), transmitter.deadline()});
    }

    /// An intact packet for a port that the guest has. Returns false if it is to be refused.
    bool take(cairn_kind kind, const Ends& ends, const Incoming& packet) {
        if (kind == CAIRN_TCP)
            return take_segment(tcp.connections.find(ends), ends, packet);
        count_out(*this, packet.source, packet.bytes.size());
        Bytes data = packet.bytes.subspan(kind == CAIRN_UDP ? sizeof(net::UdpHeader) : 0);
        return sockets_->take_datagram(kind, ends, data, packet.marks.time_to_live,
                                       packet.marks.type_of_service);
    }

    bool take_segment(Connection* connection, const Ends& ends, const Incoming& packet) {
        count_out(*this, packet.source, packet.bytes.size());
        transmitter.asker = &packet;
        bool is_taken = tcp.take(connection, ends, packet.bytes);
        transmitter.asker = nullptr;
        return is_taken;
    }

    struct Failure {
        Errno error;
        bool is_hard;
    };

    void take_error(cairn_kind kind, const Ends& ends, std::optional<u32> sequence, Failure failure,
                    u32 mtu) {
        if (kind == CAIRN_TCP)
            return tcp.take_error(ends, sequence, failure.error, mtu);
        if (failure.error == Errno::message_size)
            transmitter.lower_mtu(ends.remote.address, mtu);
        sockets_->take_error(kind, ends, failure.error, failure.is_hard);
    }

    Result<void, Errno> check_local(const Address& address) override {
        if (address.is_any() || interface.is_local(address))
            return {};
        return interface.is_starting(address.is_ipv4(), now) ? Errno::again
                                                             : Errno::address_not_available;
    }

    Result<Address, Errno> route(const Address& local, const Address& remote) override {
        if (interface.is_local(remote))
            return route_inside(local, remote);
        if (interface.is_remote(remote)) [[likely]]
            return route_outside(local, remote);
        bool is_for_all =
            remote.is_ipv4() &&
            (remote.ipv4() == ~0U || is_broadcast(interface.outside.address, remote.ipv4()));
        return is_for_all ? Errno::access : Errno::network_unreachable;
    }

    Address name_server() override { return interface.name_server(); }

    bool claim(cairn_kind kind, u16 port) override {
        return parts_.ports.claim(number_, kind, port);
    }
    void release(cairn_kind kind, u16 port) override { parts_.ports.release(number_, kind, port); }

    u16 draw_port(cairn_kind kind) override {
        return parts_.ports.draw(interface.place, kind, parts_.secret);
    }

    u64 random() override { return parts_.secret.random(); }

    [[gnu::flatten]] Result<void, Errno> send(cairn_kind kind, const Ends& ends, Bytes data,
                                              Marks marks) override {
        const Address& remote = ends.remote.address;
        bool is_query = ends.remote.port == dns::port && remote == name_server() &&
                        !interface.is_local(remote) && !remote.is_any();
        Ends routed = ends;
        routed.local.address = TRY(is_query ? route_outside(ends.local.address, remote)
                                            : route(ends.local.address, remote));
        if (interface.is_translated(kind, routed)) [[unlikely]]
            return Errno::address_in_use;
        Heading heading{routed.local.address, remote, net::protocol::udp, marks};
        u32 size = u32(data.size()) + (kind == CAIRN_UDP ? u32{sizeof(net::UdpHeader)} : 0);
        if (data.size() > 0xffff || size > (remote.is_ipv4() ? 0xffff - ip_size : 0xffff))
            return Errno::message_size;

        TRY(kind == CAIRN_UDP ? send_udp(heading, routed, data, !is_query)
                              : send_echo(heading, routed, data));
        count_in(*this, remote, size);
        return {};
    }

    bool drain_loopback() override { return tcp.drain_loopback(); }
    void wake_timers(tcp_pcb& connection) override { tcp.wake_timers(Connection::of(connection)); }
    u32 largest_segment(const tcp_pcb& sender) override { return tcp.largest_segment(sender); }
    void clear() override { tcp.clear(); }
    void wake_guest() override { parts_.site.wires.wake_client(number_); }

    Interface& interface;
    Transmitter transmitter;
    Tcp tcp;
    Reassembly reassembly{*this};

private:
    static Result<void, Errno> again_unless(bool is_done) {
        if (!is_done)
            return Errno::again;
        return {};
    }

    Result<Address, Errno> route_inside(const Address& local, const Address& remote) const {
        if (local.is_any())
            return remote.is_ipv4() && remote.is_loopback() ? Address::of(ipv4_loopback) : remote;
        if (local.is_ipv4() != remote.is_ipv4() || !interface.is_local(local))
            return Errno::network_unreachable;
        return local;
    }

    Result<Address, Errno> route_outside(const Address& local, const Address& remote) const {
        if (local.is_loopback())
            return Errno::invalid;
        if (interface.is_starting(remote.is_ipv4(), now)) [[unlikely]]
            return Errno::again;
        Address source = local.is_any() ? interface.source_for(remote, now) : local;
        if (source.is_ipv4() != remote.is_ipv4() || !interface.is_own(source) ||
            source.is_link_local6() || interface.next_hop(remote, now).is_any()) [[unlikely]]
            return Errno::network_unreachable;
        return source;
    }

    Result<void, Errno> send_udp(const Heading& heading, const Ends& ends, Bytes data,
                                 bool may_wait) {
        const Address& remote = heading.destination;
        net::UdpHeader udp{ends.local.port, ends.remote.port, u16(sizeof(udp) + data.size()), 0};
        if (interface.is_local(remote)) {
            loop_udp(ends, data, heading.marks);
            return {};
        }
        if (ip_size_for(remote) + udp.size > transmitter.mtu(remote)) [[unlikely]]
            return send_large(heading, ends, udp, data);
        Outgoing frame(heading, udp.size);
        u32 udp_start = frame.head_size;
        frame.add(udp);
        frame.leave_checksum(heading, udp_start, offsetof(net::UdpHeader, checksum));
        frame.end_with(data.data());
        return again_unless(transmitter.pass(frame, {CAIRN_UDP, ends}, may_wait));
    }

    [[gnu::noinline]] Result<void, Errno> send_large(const Heading& heading, const Ends& ends,
                                                     net::UdpHeader udp, Bytes data) {
        udp.checksum =
            nonzero(heading.pseudo_header(udp.size).add(bytes_of(udp)).add(data).finished());
        return again_unless(
            transmitter.pass_in_pieces(heading, {CAIRN_UDP, ends}, bytes_of(udp), data));
    }

    [[gnu::noinline]] Result<void, Errno> send_echo(Heading heading, const Ends& ends, Bytes data) {
        const Address& remote = heading.destination;
        auto echo = read_at<net::IcmpHeader>(data, 0);
        std::atomic_signal_fence(std::memory_order_seq_cst);  // No second load after checks.
        if (!echo || echo->type != (remote.is_ipv4() ? icmp::echo : icmp6::echo) || echo->code != 0)
            return Errno::invalid;
        bool is_local = interface.is_local(remote);
        if (is_local)
            echo->type = remote.is_ipv4() ? icmp::echo_reply : icmp6::echo_reply;
        echo->identifier = ends.local.port;
        heading.protocol = icmp_for(remote);
        Bytes rest = data.subspan(sizeof(*echo));
        *echo = heading.summed(*echo, rest);

        if (is_local) {
            std::ranges::copy(rest, std::ranges::copy(bytes_of(*echo), scratch_.begin()).out);
            loop(CAIRN_PING, {ends.local, {remote, 0}}, scratch_.first(data.size()), {});
            return {};
        }
        if (ip_size_for(remote) + data.size() > transmitter.mtu(remote))
            return again_unless(
                transmitter.pass_in_pieces(heading, {CAIRN_PING, ends}, bytes_of(*echo), rest));
        Outgoing frame(heading, u32(data.size()));
        frame.add(*echo);
        frame.end_with(rest.data());
        return again_unless(transmitter.pass(frame, {CAIRN_PING, ends}, true));
    }

    [[gnu::noinline]] void loop_udp(const Ends& ends, Bytes data, Marks marks) {
        if (!loop(CAIRN_UDP, {ends.remote, ends.local}, data, marks))
            sockets_->take_error(CAIRN_UDP, ends, Errno::refused, true);
    }

    bool loop(cairn_kind kind, const Ends& ends, Bytes data, Marks marks) {
        count_out(*this, ends.local.address,
                  data.size() + (kind == CAIRN_UDP ? sizeof(net::UdpHeader) : 0));
        return sockets_->take_datagram(kind, ends, data, time_to_live_of(marks),
                                       marks.type_of_service);
    }

    const Host::Parts parts_;
    const u32 number_;
    const Reassembly::Buffer scratch_;
    Agenda& agenda_;
    Sockets* sockets_;
    bool streams_are_first_ = false;
};

}  // namespace cairn::netsvc
