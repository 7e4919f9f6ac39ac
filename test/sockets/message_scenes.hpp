// Datagrams, pings, the calls that take several messages, and who may have which address.
#pragma once

#include "test/sockets/scene.hpp"
#include <sys/uio.h>

namespace cairn::test {

inline constexpr const char* loopbacks[] = {"127.0.0.1", "::1", "::ffff:127.0.0.1"};

SCENE(both_ends_agree_on_their_names) {
    int listener = listener_at(at("::", 0));
    for (const char* host : {"127.0.0.1", "127.1.2.3", "::1", "::ffff:127.0.0.1"}) {
        int client = client_of(at(host, name_of(listener).port()));
        Address peer;
        int server = accept(listener, &peer.any, &peer.size);
        SHOW(peer);
        SHOW(peer.port() == name_of(client).port());
        SHOW(name_of(server).port() == name_of(listener).port());
        SHOW(state_of(server));
        SHOW(get(server, SOL_SOCKET, SO_DOMAIN));

        Address cut;
        cut.size = 2;
        SHOW(getpeername(client, &cut.any, &cut.size));
        SHOW(cut);
    }
}

SCENE(sharing_a_port) {
    for (int type : {SOCK_STREAM, SOCK_DGRAM}) {
        int sockets[3];
        for (int& each : sockets) {
            each = socket(AF_INET, type, 0);
            SHOW(set(each, SOL_SOCKET, SO_REUSEPORT, int(&each != &sockets[2])));
            SHOW(bind(each, at("127.0.0.1", port_a)));
            SHOW(listen(each, 64));
        }
        // Both get some, but for one time in 2^39.
        for (int count = 0; count < 40; ++count) {
            int client = socket(AF_INET, type, 0);
            require(connect(client, at("127.0.0.1", port_a)) == 0 && put(client, "x") == 1, "send");
        }
        settle();
        SHOW(events_of(sockets[0]));
        SHOW(events_of(sockets[1]));
    }
}

SCENE(a_server_starts_again_on_its_port) {
    for (int reuses : {0, 1}) {
        Address address = at("127.0.0.1", reuses ? port_a : port_b);
        for (int life = 0; life < 2; ++life) {
            int listener = socket(AF_INET, SOCK_STREAM, 0);
            SHOW(set(listener, SOL_SOCKET, SO_REUSEADDR, reuses));
            if (SHOW(bind(listener, address)) != 0)
                continue;
            SHOW(listen(listener, 1));
            int client = client_of(address);
            SHOW(close(accept(listener, nullptr, nullptr)));
            SHOW(close(client));
            SHOW(close(listener));
        }
    }
}

SCENE(low_ports_need_privilege) {
    SHOW(setuid(1000));
    for (int type : {SOCK_STREAM, SOCK_DGRAM}) {
        SHOW(bind(socket(AF_INET, type, 0), at("127.0.0.1", 1023)));
        SHOW(bind(socket(AF_INET6, type, 0), at("::1", 1023)));
        SHOW(bind(socket(AF_INET, type, 0), at("127.0.0.1", port_a)));
    }
}

SCENE(the_largest_datagrams) {
    for (const char* host : loopbacks) {
        int socket = datagrams_at(at(host, port_a));
        for (size_t size : {9000, 65507, 65508, 65527, 65528, 70000}) {
            show(text("send %zu", size), put_to(socket, noise(size), name_of(socket)));
            SHOW(ask(socket, FIONREAD));
            SHOW(take(socket, 70000, MSG_DONTWAIT));
        }
        close(socket);
    }
}

SCENE(a_full_receiver_drops_the_latest_datagrams) {
    int receiver = datagrams_at(at("127.0.0.1", port_a)),
        sender = datagrams_at(at("127.0.0.1", port_b));
    constexpr int count = 1000;
    for (int number = 0; number < count; ++number)
        require(put_to(sender, noise(1000, number), name_of(receiver)) == 1000, "send");
    settle();
    int received = 0;
    for (Text bytes(1000, 0); recv(receiver, bytes.data(), bytes.size(), MSG_DONTWAIT) > 0;)
        require(bytes == noise(1000, received++), "receive in order");
    SHOW(some_of(count, received));
    SHOW(put_to(sender, "room again", name_of(receiver)));
    SHOW(take(receiver, 100));
}

SCENE(several_messages_at_once) {
    int datagrams = datagrams_at(at("::1", port_a));
    SHOW(connect(datagrams, name_of(datagrams)));
    Connection ends = connection();
    for (auto [sender, receiver] : {Connection{datagrams, datagrams}, ends}) {
        Text bytes = noise(70'000), received(500, 0);
        iovec out[] = {{&bytes[0], 10}, {&bytes[10], 0}, {&bytes[10], 150}, {nullptr, 1}}, in[5];
        mmsghdr sends[4]{}, receives[5]{};
        for (size_t index = 0; index < 5; ++index) {
            in[index] = {&received[100 * index], 100};
            receives[index].msg_hdr = {.msg_iov = &in[index], .msg_iovlen = 1};
            if (index < 4)
                sends[index].msg_hdr = {.msg_iov = &out[index], .msg_iovlen = 1};
        }
        SHOW(sendmmsg(sender, sends, 4, 0));
        SHOW(sendmmsg(sender, &sends[3], 1, 0));
        SHOW(recvmmsg(receiver, receives, 5, MSG_WAITFORONE, nullptr));
        for (const mmsghdr& each : receives)
            note(text("%u flags %x", each.msg_len, each.msg_hdr.msg_flags));
        SHOW(digest(received));
        SHOW(recvmmsg(receiver, receives, 5, MSG_DONTWAIT, nullptr));

        auto receiving = PENDING(recvmmsg(receiver, receives, 2, 0, nullptr));
        SHOW(put(sender, "one"));
        receiving.check();
        SHOW(put(sender, "two"));
        receiving.finish();
    }
}

SCENE(more_is_to_come) {
    Connection ends = connection();
    SHOW(put(ends.client, "one", MSG_MORE));
    SHOW(put(ends.client, "two"));
    SHOW(take(ends.server, 6, MSG_WAITALL));
    SHOW(set(ends.client, IPPROTO_TCP, TCP_CORK, 1));
    SHOW(put(ends.client, "corked"));
    SHOW(set(ends.client, IPPROTO_TCP, TCP_CORK, 0));
    SHOW(take(ends.server, 6, MSG_DONTWAIT));
    SHOW(put(ends.client, "forgotten", MSG_MORE));
    SHOW(take(ends.server, 9, MSG_WAITALL));
    SHOW(put(ends.client, "last", MSG_MORE));
    SHOW(close(ends.client));
    SHOW(take(ends.server, 5, MSG_WAITALL));
}

SCENE(odd_flags) {
    Connection ends = connection();
    int datagrams = datagrams_at(at("127.0.0.1", port_a));
    SHOW(connect(datagrams, name_of(datagrams)));
    for (auto [sender, receiver] : {Connection{datagrams, datagrams}, ends}) {
        SHOW(take(receiver, 10, MSG_ERRQUEUE));
        SHOW(take(receiver, 10, MSG_OOB | MSG_DONTWAIT));
        SHOW(put(sender, "x", MSG_EOR | MSG_CONFIRM | MSG_DONTROUTE));
        SHOW(take(receiver, 10, MSG_CMSG_CLOEXEC));
    }
    SHOW(put(datagrams, "x", MSG_OOB));
}

SCENE(a_refused_datagram_wakes_its_sender) {
    for (const char* host : loopbacks) {
        int socket = datagrams_at(at(host, 0));
        SHOW(connect(socket, at(host, port_a)));
        auto receiving = PENDING(take(socket, 10));
        SHOW(put(socket, "x"));
        receiving.finish();
    }
}

/// The C library's resolver asks for this, to learn at once that a server is not there.
SCENE(errors_reach_an_unconnected_sender_that_asks) {
    for (const char* host : {"127.0.0.1", "::1"}) {
        int socket = datagrams_at(at(host, 0));
        bool is_v4 = name_of(socket).family() == AF_INET;
        SHOW(is_v4 ? set(socket, IPPROTO_IP, IP_RECVERR, 1)
                   : set(socket, IPPROTO_IPV6, IPV6_RECVERR, 1));
        SHOW(put_to(socket, "", at(host, port_a)));
        SHOW(events_of(socket));
        SHOW(take(socket, 10, MSG_DONTWAIT));
        SHOW(events_of(socket));
        SHOW(take(socket, 10, MSG_ERRQUEUE));
        SHOW(events_of(socket));
    }
}

template <typename Value>
long put_with(int socket, Address to, int level, int type, Value value) {
    struct {
        size_t size;
        int level, type;
        Value value;
    } control{CMSG_LEN(sizeof value), level, type, value};
    char byte = 'x';
    iovec piece{&byte, 1};
    msghdr message{&to.any, to.size, &piece, 1, &control, sizeof control};
    return sendmsg(socket, &message, 0);
}

SCENE(control_messages_of_ipv4) {
    int receiver = datagrams_at(at("0.0.0.0", port_a)),
        sender = datagrams_at(at("0.0.0.0", port_b));
    Address to = at("127.0.0.5", port_a);
    for (int option : {IP_PKTINFO, IP_RECVTTL, IP_RECVTOS})
        SHOW(set(receiver, IPPROTO_IP, option, 1));
    SHOW(put_to(sender, "x", to));
    SHOW(take(receiver, 10, MSG_PEEK, CMSG_SPACE(sizeof(in_pktinfo))));
    SHOW(take(receiver, 10));
    SHOW(set(sender, IPPROTO_IP, IP_TTL, 7));
    SHOW(set(sender, IPPROTO_IP, IP_TOS, 0x10));
    SHOW(set(receiver, SOL_SOCKET, SO_TIMESTAMP, 1));
    in_pktinfo source{0, at("127.0.0.9", 0).v4.sin_addr};
    SHOW(put_with(sender, to, IPPROTO_IP, IP_PKTINFO, source));
    SHOW(take(receiver, 10));
    SHOW(put_with(sender, to, IPPROTO_IP, 99, 0));
}

SCENE(control_messages_of_ipv6) {
    int receiver = datagrams_at(at("::", port_a)), sender = datagrams_at(at("::", port_b));
    for (int option : {IPV6_RECVPKTINFO, IPV6_RECVHOPLIMIT, IPV6_RECVTCLASS})
        SHOW(set(receiver, IPPROTO_IPV6, option, 1));
    SHOW(set(sender, IPPROTO_IPV6, IPV6_UNICAST_HOPS, 7));
    SHOW(set(sender, IPPROTO_IPV6, IPV6_TCLASS, 0x10));
    for (const char* host : {"::1", "::ffff:127.0.0.1"}) {
        Address to = at(host, port_a);
        SHOW(put_with(sender, to, IPPROTO_IPV6, IPV6_PKTINFO, in6_pktinfo{to.v6.sin6_addr}));
        SHOW(take(receiver, 10));
    }
}

SCENE(a_ping_comes_back_with_its_sockets_identifier) {
    for (const char* host : {"127.0.0.1", "::1"}) {
        Address to = at(host, 0);
        int ping = ping_socket(to.family());
        SHOW(put_to(ping, echo_request(to.family(), 64), to));
        u16 reply[32]{};
        SHOW(recv(ping, reply, sizeof reply, MSG_PEEK));
        SHOW(ntohs(reply[2]) == name_of(ping).port());
        if (to.family() == AF_INET) {
            u32 sum = 0;
            for (u16 word : reply)
                sum += word;
            SHOW(sum % 0xffff);
        }
        SHOW(take(ping, 100));
        for (size_t size : {20'000, 70'000}) {
            SHOW(put_to(ping, echo_request(to.family(), size), to));
            SHOW(take(ping, size, MSG_DONTWAIT));
        }
    }
}

}  // namespace cairn::test
