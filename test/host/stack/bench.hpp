// The rig, with sockets that do only what a test tells them.
#pragma once

#include "services/netsvc/sockets/lwip.hpp"
#include "test/host/stack/rig.hpp"
#include <deque>
#include <doctest/doctest.h>
#include <functional>

namespace cairn::test {

inline constexpr u8 syn = TcpHeader::syn, ack = TcpHeader::ack, fin = TcpHeader::fin,
                    rst = TcpHeader::rst;

/// The addresses that a test needs, in one version of IP.
struct Version {
    Address any, loopback, own, near, far, router;
    u32 header_size;
    u8 echo, echo_reply, unreachable, no_port;
};

inline constexpr Version version4{
    ipv4(0), ipv4(0x7f00'0001), own4, near4, far4, router4, 20, 8, 0, 3, 3},
    version6{{}, Address::loopback6(), own6, near6, far6, router6, 40, 128, 129, 1, 4};

/// Runs the test once for each.
inline const Version& each_version() {
    const Version* version = &version4;
    SUBCASE("IPv4") {}
    SUBCASE("IPv6") {
        version = &version6;
    }
    return *version;
}

struct Connection {
    tcp_pcb* pcb;  ///< Null once lwIP has freed it.
    Buffer received, outgoing;
    size_t written = 0;
    bool is_open = false, has_fin = false, is_shut_down = false;
    std::optional<err_t> ending;
    std::optional<Errno> error;
};

class Guest final : public netsvc::Sockets {
public:
    struct Datagram {
        cairn_kind kind;
        Ends ends;
        Buffer data;
        u8 hops, service;
    };

    struct Failure {
        Ends ends;
        Errno error;
        bool is_hard;

        bool operator==(const Failure&) const = default;
    };

    explicit Guest(netsvc::Namespace& own_space) : space(own_space) {}

    // These two are for errands.

    Connection& connect(SocketAddress remote, u16 port = 0) {
        Connection& connection = adopt(*tcp_new());
        connection.pcb->local_ip = netsvc::to_lwip(*space.route({}, remote.address));
        connection.pcb->local_port = port ? port : space.draw_port(CAIRN_TCP);
        ip_addr_t peer = netsvc::to_lwip(remote.address);
        REQUIRE(tcp_connect(connection.pcb, &peer, remote.port, [](void* self, tcp_pcb*, err_t) {
                    static_cast<Connection*>(self)->is_open = true;
                    return err_t{ERR_OK};
                }) == ERR_OK);
        return connection;
    }

    void listen(u16 port) {
        tcp_pcb* closed = tcp_new();
        closed->local_ip = *IP_ANY_TYPE;
        auto& listener = *reinterpret_cast<tcp_pcb_listen*>(tcp_listen(closed));
        listener.local_port = port;
        listener.callback_arg = this;
        listener.accept = [](void* self, tcp_pcb* pcb, err_t outcome) {
            if (pcb)
                static_cast<Guest*>(self)->adopt(*pcb).is_open = true;
            return outcome;
        };
    }

    netsvc::Namespace& space;
    std::function<void()> errand;  ///< For the next turn.
    std::vector<Datagram> datagrams;
    std::vector<Failure> failures;
    std::deque<Connection> connections;
    bool has_socket = true;

private:
    u64 serve(u64) override {
        if (errand)
            std::exchange(errand, {})();
        for (Connection& connection : connections) {
            if (connection.pcb && connection.is_open && connection.pcb->state != TIME_WAIT)
                write(connection);
        }
        return never;
    }

    static void write(Connection& connection) {
        tcp_pcb& pcb = *connection.pcb;
        while (size_t size =
                   std::min<size_t>(connection.outgoing.size() - connection.written, pcb.mss)) {
            if (pcb.snd_lbb - pcb.lastack >= 0xffff ||
                tcp_write(&pcb, &connection.outgoing[connection.written], u16(size), 0) != ERR_OK)
                break;
            connection.written += size;
        }
        if (connection.is_shut_down && connection.written == connection.outgoing.size())
            tcp_shutdown(&pcb, false, true);
        tcp_output(&pcb);
    }

    Connection& adopt(tcp_pcb& pcb) {
        static constexpr tcp_ext_arg_callbacks when_freed{
            [](u8, void* self) { static_cast<Connection*>(self)->pcb = nullptr; }, nullptr};
        Connection& connection = connections.emplace_back(Connection{&pcb});
        pcb.ext_args[0] = {&when_freed, &connection};
        tcp_arg(&pcb, &connection);
        tcp_err(&pcb, [](void* self, err_t why) { static_cast<Connection*>(self)->ending = why; });
        tcp_recv(&pcb, [](void* self, tcp_pcb* receiver, pbuf* data, err_t) {
            auto& to = *static_cast<Connection*>(self);
            to.has_fin |= !data;
            if (data) {
                to.received.resize(to.received.size() + data->tot_len);
                pbuf_copy_partial(data, &to.received.back() + 1 - data->tot_len, data->tot_len, 0);
                tcp_recved(receiver, data->tot_len);
                pbuf_free(data);
            }
            return err_t{ERR_OK};
        });
        return connection;
    }

    bool take_datagram(cairn_kind kind, const Ends& ends, Bytes data, u8 hops,
                       u8 service) override {
        if (has_socket)
            datagrams.push_back({kind, ends, joined(data), hops, service});
        return has_socket;
    }

    void take_error(cairn_kind, const Ends& ends, Errno error, bool is_hard) override {
        failures.push_back({ends, error, is_hard});
    }

    void take_error(tcp_pcb& pcb, Errno error) override {
        static_cast<Connection*>(pcb.callback_arg)->error = error;
        tcp_abandon(&pcb, false);
    }

    bool admits(tcp_pcb&, const Ends&, u8, u32, u32) override { return true; }
    bool take_data(tcp_pcb&, Bytes) override { return false; }
};

/// There is one at a time.
struct Bench : StackRig {
    Bench() : StackRig(start_guest) {}

    static Guest& vault() { return *guests_[0]; }
    static Guest& safe() { return *guests_[1]; }

    /// Does something in a turn of the guest's, and returns its result.
    template <typename Errand>
    auto in(Guest& guest, Errand errand) {
        if constexpr (std::is_void_v<decltype(errand())>) {
            guest.errand = errand;
            serve();
        } else {
            std::optional<decltype(errand())> result;
            in(guest, [&] { result.emplace(errand()); });
            return *result;
        }
    }

    bool claim(Guest& guest, cairn_kind kind, u16 port) {
        return in(guest, [&] { return guest.space.claim(kind, port); });
    }

    /// Returns the error, if there is one.
    std::optional<Errno> send_from(Guest& guest, const Ends& ends, const Buffer& data = pattern(21),
                                   cairn_kind kind = CAIRN_UDP) {
        auto result = in(guest, [&] { return guest.space.send(kind, ends, data, {}); });
        return result ? std::nullopt : std::optional(result.error());
    }

    Connection& connect(Guest& guest, SocketAddress remote, u16 port = 0) {
        return *in(guest, [&] { return &guest.connect(remote, port); });
    }

    void listen(Guest& guest, u16 port) {
        REQUIRE(claim(guest, CAIRN_TCP, port));
        in(guest, [&] { guest.listen(port); });
    }

    /// The one packet that has left.
    Ip only() {
        serve();
        std::vector<Ip> packets = sent();
        REQUIRE(packets.size() == 1);
        REQUIRE(packets[0].from == nic_mac);
        REQUIRE(packets[0].is_right());
        return packets[0];
    }

    Ip answer_to(const Ip& packet) {
        receive(packet);
        return only();
    }

    bool is_ignored(const Ip& packet) {
        size_t before = vault().datagrams.size() + safe().datagrams.size();
        receive(packet);
        serve();
        return sent().empty() && vault().datagrams.size() + safe().datagrams.size() == before;
    }

    bool is_dropped(const Ip& packet, Drop reason) {
        u64 before = drops(outside, reason);
        return is_ignored(packet) && drops(outside, reason) == before + 1;
    }

    static u64 drops_of(const Guest& guest, Drop reason) {
        return guest.space.control.counters.drops[size_t(reason)];
    }

private:
    static netsvc::Sockets& start_guest(netsvc::Namespace& space) {
        return guests_[&space.client - space.start.socket_clients].emplace(space);
    }

    static inline std::optional<Guest> guests_[guest_count];
};

struct Booted : Bench {
    Booted() { boot_and_settle(); }
};

}  // namespace cairn::test
