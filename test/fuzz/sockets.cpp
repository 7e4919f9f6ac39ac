// A guest that asks for anything and may spoil its channel, with a peer that answers anything:
// netsvc keeps the protocol, no packet gets past the lists, another guest goes on, and a reset
// gives all memory back.
#include "test/fuzz/fuzz.hpp"
#include "test/host/sockets/machine.hpp"

namespace cairn::fuzz {
namespace {

using namespace test;
using Handle = Client::Handle;

constexpr u16 socket_limit = 16, listed_port = 80, server_port = 9000;

std::vector<Policy> two_programs() {
    std::vector<Policy> all(2);
    auto allow = [&](u32 program, const string& address, Policy::Ports ports) {
        all[program].connect[all[program].connect_count++] = {
            ports, std::bit_cast<Ipv6>(at(address).bytes), 128, ""};
    };
    allow(0, there4, {listed_port, listed_port});
    all[0].connect[all[0].connect_count++] = {{listed_port, listed_port}, {}, 0, "a.example"};
    for (u32 program : {0, 1}) {
        allow(program, "127.0.0.1", Policy::Ports::all());
        allow(program, "::1", Policy::Ports::all());
        all[program].listen[all[program].listen_count++] = {server_port, server_port + 1};
    }
    return all;
}

class Script : Choices, Machine {
public:
    explicit Script(Bytes input)
        : Choices(input), Machine({two_programs(), socket_limit}, {two_programs(), socket_limit}) {
        reflects = false;
    }

    void play() {
        Handle listener = world.open(CAIRN_TCP), bystander = world.open(CAIRN_TCP);
        world.call(listener, CAIRN_BIND, at("127.0.0.1", server_port));
        world.call(listener, CAIRN_LISTEN);
        world.call(bystander, CAIRN_CONNECT, listener->local);

        while (!is_over()) {
            step();
            if (!one_in(4))
                run();
            check_packets();
        }

        vault.reads_events = true;
        set_full(false);
        vault.reboot();
        elapse(4 * second);
        check_packets();
        const NetControl::SocketClient& shown = vault.shown();
        require(shown.is_up && shown.sockets == 0 && shown.waiting == 0 && shown.buffered == 0,
                "a reset gives all back");
        bystander->unsent = "hello";
        run();
        require(listener->arrivals.at(0)->received == "hello", "the other guest goes on");
    }

private:
    /// A TCP connection on the wire, as its peer knows it.
    struct Flow {
        Ends ends;
        u32 sent_until, acknowledged;
        u32 first_edge;  ///< Where the window ends until the guest grants more.
    };

    u32 some_size() { return one_of({0, 1, 2, 31, 100, 1460, 2048, 5000, 65'000, 65'535}); }

    cairn_address some_address() {
        return at(one_of<string>({there4, "127.0.0.1", "::", "0.0.0.0", "::1", here4,
                                  "198.51.100.8", there6, "127.0.0.2", "255.255.255.255"}),
                  one_of<u16>({listed_port, server_port, server_port + 1, 0, 53, 81}));
    }

    string some_data() {
        string query = dns::message(1, 0, dns::question(one_of({"a.example", "b.example"})));
        return one_of<string>({string(some_size(), 'x'), query, dns::word(query.size()) + query,
                               string("\10\0ping..", 8)});
    }

    void step() {
        std::erase_if(sockets_, [](const Handle& it) { return it->is_closed || it->is_closing; });
        switch (below(16)) {
        case 0: return open();
        case 1: return elapse(one_of({second / 20, second / 2, 2 * second, 7 * second}));
        case 2: return disturb();
        case 3:
        case 4:
        case 5:
        case 6:
        case 7: return receive();
        default: return sockets_.empty() ? open() : use_one();
        }
    }

    /// Mostly takes it as far as a connection or a listener.
    void open() {
        if (!vault.reads_events || vault.is_stopped)
            return;
        auto socket = Client::unopened(1 + one_in(4));
        cairn_kind kind = one_of({CAIRN_TCP, CAIRN_TCP, CAIRN_TCP, CAIRN_UDP, CAIRN_PING});
        u32 tag = vault.start_call(socket, CAIRN_OPEN, {}, kind, one_of({6, 4}));
        run();
        if (!vault.outcomes.contains(tag) || vault.outcomes[tag] != 0)
            return;
        sockets_.push_back(socket);
        is_stream_[socket] = kind == CAIRN_TCP;
        socket->grants = !one_in(2);
        if (u32 way = below(4); way < 2) {
            vault.start_call(socket, CAIRN_CONNECT,
                             way ? at("127.0.0.1", server_port) : at(there4, listed_port));
        } else if (way == 2) {
            vault.start_call(socket, CAIRN_BIND, at("0.0.0.0", server_port));
            vault.start_call(socket, CAIRN_LISTEN, {}, below(4));
        }
    }

    void use_one() {
        Handle socket = sockets_[below(u32(sockets_.size()))];
        bool is_stream = is_stream_[socket];
        switch (below(is_stream ? 10 : 6)) {
        case 0:
            vault.start_call(socket, u16(CAIRN_BIND + below(5)), some_address(), below(4));
            break;
        case 1:
            vault.post(encode(cairn_configure{{0, CAIRN_CONFIGURE, socket->number, 0, 0},
                                              below(32),
                                              one_of({0U, 500U, ~0U}),
                                              u16(below(3)),
                                              u16(below(3)),
                                              u8(below(3)),
                                              0,
                                              0,
                                              0}));
            break;
        case 2: vault.close(*socket, one_in(4)); break;
        case 3:
        case 4:
        case 5:
            if (is_stream)
                socket->unsent += some_data();
            else
                vault.post_datagram(*socket, some_address(), some_data(),
                                    one_in(4) ? some_address() : cairn_address{});
            break;
        case 6: vault.tell(*socket, CAIRN_SHUTDOWN); break;
        case 7: vault.grant(*socket, one_in(8) ? ~0U : some_size()); break;
        default:
            vault.tell(*socket, CAIRN_TAKE, u32(socket->arrivals.size()));
            for (const Handle& arrival : std::exchange(socket->arrivals, {})) {
                sockets_.push_back(arrival);
                is_stream_[arrival] = true;
            }
        }
    }

    void disturb() {
        switch (below(8)) {
        case 0: return vault.reboot();
        case 1: return set_full(one_in(2));
        case 2: return spoil();
        case 3: return elapse(one_in(4) ? 65 * second : second);
        case 4: vault.scatters = !vault.scatters; return;
        case 5: nic_cuts = !nic_cuts; return;
        default: vault.reads_events = !one_in(2);
        }
    }

    /// Changes requests that netsvc has yet to read, or the words around the rings. What it says to
    /// such a guest is not checked.
    void spoil() {
        cairn_channel& channel = vault.channel;
        cairn_ring& ring = channel.requests;
        vault.run();
        vault.is_stopped = true;
        do {
            if (one_in(3)) {
                *one_of({&ring.produced.index, &channel.events.consumed.index, &channel.epoch,
                         &channel.guest_epoch}) += one_of({16U, 1U, ~0U, 1U << 31, 4096U});
            } else {
                u8* next = ring.bytes + ring.consumed.index % CAIRN_RING_SIZE + below(256);
                string noise = characters(below(64));
                std::ranges::copy(noise, next);
            }
            if (one_in(2))
                turn();
        } while (one_in(2));
    }

    void receive() {
        if (flows_.empty() || one_in(8)) {
            SocketAddress from{far4, one_of<u16>({81, 82, listed_port})}, to{own4, server_port};
            if (one_in(3))
                return inject(udp_between(from, to, pattern(some_size() % 1473)).frame());
            return send_segment({{to, from}, 0, 0, 0}, TcpHeader::syn, 0, 0);
        }

        // Mostly what a sound peer would say, or one step from it.
        constexpr u8 ack = TcpHeader::ack;
        Flow flow = flows_[below(u32(flows_.size()))];
        u8 flags = one_of<u8>({ack, ack, ack, ack, ack | TcpHeader::syn, ack | TcpHeader::fin,
                               ack | TcpHeader::fin, TcpHeader::rst, TcpHeader::fin});
        if (flow.acknowledged == 0)
            flags = one_in(8) ? flags : ack | TcpHeader::syn;
        u32 offset = one_in(2) ? (one_in(4) ? -some_size() : some_size()) + below(3) - 1 : 0;
        u32 size = flags & TcpHeader::syn ? 0 : some_size() % 65'400;
        if (one_in(4))
            offset = flow.first_edge - flow.acknowledged - size + below(3) - 1;
        send_segment(flow, flags, offset, size);
        while (one_in(4) && !is_over())  // A run of data, or of duplicate acknowledgements.
            send_segment(flow, flags, offset += size, size);
    }

    /// The data are as long as a NIC may join them.
    void send_segment(Flow flow, u8 flags, u32 offset, u32 size) {
        test::Segment segment{flags, flow.acknowledged + offset,
                              flow.sent_until - (one_in(3) ? some_size() : 0), Buffer(size, 'y'),
                              one_of<u16>({0xffff, 0, 1, 100, 2048, 0x8000})};
        if (flags & TcpHeader::syn && !one_in(4))  // The segments' size, and the window's scale.
            segment.options = {2, 4, one_of<u8>({5, 0, 60}), 180, 1, 3, 3, u8(below(16))};
        Packet frame = tcp_between(flow.ends.remote, flow.ends.local, segment).frame();
        inject(size > 1460 ? frame.offload(1460) : frame);
    }

    void check_packets() {
        for (Ip& packet : std::exchange(departed, {})) {
            if (packet.fragment && packet.fragment->offset != 0) {
                require(packet.destination == far4, "fragments go to listed hosts");
                continue;
            }
            auto [from, to] = packet.ends();
            bool is_refusal = packet.protocol == tcp
                                  ? packet.tcp_header().flags & TcpHeader::rst
                                  : packet.protocol == icmp && packet.icmp_header().type == 3;
            if (to == SocketAddress{ipv4(name_server), 53})
                require(packet.data().size() == 38, "only the listed name is asked for");
            else
                require(to.address == far4 &&
                            (is_refusal || (!packet.is_icmp() &&
                                            (to.port == listed_port || from.port == server_port))),
                        "packets go only where the lists allow");
            if (packet.protocol == tcp && !is_refusal)
                follow(packet);
        }
    }

    void follow(Ip& packet) {
        const TcpHeader& header = packet.tcp_header();
        u32 end = header.sequence + u32(packet.bytes.size()) - header.size() +
                  (header.flags & (TcpHeader::syn | TcpHeader::fin) ? 1 : 0);
        Flow flow{packet.ends(), end, header.acknowledgement,
                  header.acknowledgement + CAIRN_FIRST_WINDOW};
        if (auto old = std::ranges::find(flows_, flow.ends, &Flow::ends); old != flows_.end()) {
            if (old->acknowledged != 0)
                flow.first_edge = old->first_edge;
            flows_.erase(old);
        }
        flows_.insert(flows_.begin(), flow);
    }

    std::vector<Handle> sockets_;
    std::map<Handle, bool> is_stream_;
    std::vector<Flow> flows_;  ///< The latest is first.
};

const Target target("sockets", play<Script>, noise<32, 2000>);

}  // namespace
}  // namespace cairn::fuzz
