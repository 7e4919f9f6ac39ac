// Two guests' sockets talk over a wire that may do anything to their packets, on a LAN that may say
// anything: no packet stops netsvc or gets to the wrong guest, what leaves is sound, and all memory
// comes back.
#include "test/fuzz/gateway.hpp"
#include "test/host/sockets/machine.hpp"

namespace cairn::fuzz {
namespace {

using Handle = Client::Handle;

constexpr u16 first_port = 9000;

Machine::Plan open_plan() {
    Policy policy{.connect_count = 1, .listen_count = 1, .listen = {Policy::Ports::all()}};
    policy.connect[0].ports = Policy::Ports::all();
    return {{policy, policy}, 16};
}

class Script : Choices, Machine {
public:
    explicit Script(Bytes input) : Choices(input), Machine(open_plan(), open_plan()) {
        reflects = false;
    }

    void play() {
        for (Guest* guest : {&vault, &world}) {
            for (cairn_kind kind : {CAIRN_TCP, CAIRN_UDP}) {
                Handle socket = guest->open(kind, 6);
                require(guest->call(socket, CAIRN_BIND, at("::", port_of(*guest))) == 0,
                        "it binds");
                if (kind == CAIRN_TCP)
                    guest->call(socket, CAIRN_LISTEN, {}, 4);
                (kind == CAIRN_TCP ? listeners_ : receivers_).push_back({guest, socket});
            }
        }
        for (u32 count = 0; count < 6; ++count) {  // Later, a call might wait behind another.
            Guest& guest = count % 2 ? vault : world;
            unconnected_.push_back({&guest, guest.open(CAIRN_TCP, 6)});
        }
        while (!is_over()) {
            step();
            inspect();
        }

        set_full(false);
        vault.reboot();
        world.reboot();
        elapse(7 * second);
        inspect();
        for (const Guest* guest : {&vault, &world})
            require(guest->shown().waiting == 0 && guest->shown().buffered == 0, "all comes back");
    }

private:
    struct Owned {
        Guest* guest;
        Handle socket;
    };

    u16 port_of(const Guest& guest) const { return first_port + (&guest == &world); }

    void step() {
        switch (below(16)) {
        case 0: return connect();
        case 1:
        case 2: return use_stream();
        case 3: return send_datagram();
        case 4: return offer(discovery_message());
        case 5: return disturb();
        default:
            for (u32 count = 1 + below(4); count != 0 && !wire_.empty(); --count)
                carry();
        }
    }

    cairn_address some_server() { return at(one_of({there4, there6}), u16(first_port + below(3))); }
    u32 some_size() { return one_of({1, 100, 1460, 3000, 20'000, 0}); }

    void connect() {
        if (unconnected_.empty())
            return;
        auto [guest, socket] = streams_.emplace_back(unconnected_.back());
        unconnected_.pop_back();
        socket->grants = !one_in(4);
        guest->start_call(socket, CAIRN_CONNECT, some_server());
        run();
    }

    void use_stream() {
        for (auto& [guest, listener] : listeners_) {
            for (const Handle& arrival : std::exchange(listener->arrivals, {}))
                streams_.push_back({guest, arrival});
        }
        if (streams_.empty())
            return connect();
        auto chosen = streams_.begin() + below(u32(streams_.size()));
        auto [guest, socket] = *chosen;
        if (one_in(6)) {
            guest->close(*socket);
            streams_.erase(chosen);
        } else if (socket->is_connected) {
            socket->unsent += string(some_size(), 'x');
        }
        run();
    }

    void send_datagram() {
        auto [guest, socket] = receivers_[below(2)];
        guest->send_to(socket, some_server(), string(some_size(), 'x'));
    }

    void disturb() {
        switch (below(8)) {
        case 0: set_link(is_up_ = !is_up_); break;
        case 1: answers_arp = answers_discovery = !answers_arp; break;
        case 2: set_full(!is_full); break;
        default: elapse(one_of({second / 4, second, 4 * second, 25 * second})); break;
        }
    }

    Address some_address() {
        return one_of({router6, near6, own6, link_local6, far6, discovery::all_nodes, Address{},
                       Address::loopback6(), own4});
    }

    Ip discovery_message() {
        using namespace discovery;
        Address target = some_address();
        u32 seconds = one_of({600U, 0U, 3U, ~0U});
        Ip made = one_of<Ip>(
            {advertise_router(router6, u16(seconds),
                              joined(prefix(target, seconds, seconds), Buffer{5, 1, 0, 0},
                                     number(one_of({1280, 1500, 100, 70'000})))),
             advertise_neighbour(target, mac_of_neighbour(byte()), own6, u32{byte()} << 24),
             message(near6, own6, ask_neighbour, 0, joined(target, Buffer{1, 1}, nic_mac)),
             message(router6, all_nodes, Type{130}, 0, Buffer(one_of({16, 20}))),
             icmp_between(near6, own6, 128, 0, 0, pattern(30))});
        if (Address source = some_address(); one_in(4) && !source.is_ipv4())
            made.source = source;
        return made;
    }

    /// Takes a packet that has left, and sends it back from where it was going.
    void carry() {
        auto chosen = wire_.begin() + (one_in(4) ? below(u32(wire_.size())) : 0);
        Ip packet = *chosen;
        if (!one_in(8))
            wire_.erase(chosen);
        if (one_in(12))
            return;
        if (one_in(12)) {
            return offer(error_about(packet, packet.destination, one_of<u8>({3, 2, 1, 11, 12, 4}),
                                     one_of<u8>({4, 3, byte()}), one_of({1280, 600, 0})));
        }
        std::swap(packet.source, packet.destination);
        packet.to = packet.from = {};
        if (packet.protocol == tcp && !packet.fragment && one_in(6))
            twist(packet);
        if (packet.fragment || !one_in(12))
            return offer(packet);
        for (Ip& piece : fragments_of(packet, one_of({512, 1000, 24 * 8}), below(3))) {
            std::swap(piece.source, piece.destination);
            wire_.push_back(std::move(piece));
        }
    }

    /// Random bytes would hardly ever stay within the window.
    void twist(Ip& packet) {
        TcpHeader& header = packet.tcp_header();
        u32 step = one_of({1U, ~0U, some_size(), -some_size(), 0xffffU, 1U << 31});
        switch (below(6)) {
        case 0: header.sequence = header.sequence + step; break;
        case 1: header.acknowledgement = header.acknowledgement + step; break;
        case 2: header.window = u16(step); break;
        case 3: header.flags ^= u8(1 << below(6)); break;
        case 4: header.data_offset = u8(byte() & 0xf0); break;
        default: packet.bytes.resize(header.size() + some_size() % 1400); break;
        }
    }

    void offer(Ip packet) {
        if (one_in(6))
            spoil(packet.bytes, 0);
        if (packet.bytes.size() >= sizeof(TcpHeader) && !packet.fragment)
            packet.seal();
        Packet frame = packet.frame();
        if (one_in(12)) {
            spoil(frame.bytes, 14);
            frame.work.is_verified = true;
            if (packet.source.is_ipv4() && frame.bytes.size() >= 74)
                frame.seal_header();
        }
        inject(frame);
    }

    void inspect() {
        for (Ip& packet : std::exchange(departed, {})) {
            require(packet.from == nic_mac, "it has netsvc's MAC");
            require(packet.frame().bytes.size() <= 14 + mtu(outside), "it fits the MTU");
            require(!packet.source.is_loopback() && !packet.destination.is_loopback(),
                    "loopback stays inside");
            bool is_carried = packet.protocol == tcp || packet.protocol == udp;
            require(packet.fragment || !is_carried || packet.is_right(), "its checksum is right");
            if (is_carried && wire_.size() < 200)
                wire_.push_back(std::move(packet));
        }
        for (auto& [guest, socket] : receivers_) {
            for (const Client::Datagram& datagram : std::exchange(socket->datagrams, {}))
                require(datagram.header.local.port == port_of(*guest), "it gets only its own");
        }
    }

    std::vector<Owned> listeners_, receivers_, unconnected_, streams_;
    std::vector<Ip> wire_;
    bool is_up_ = true;
};

const Target target("stack", play<Script>, noise<32, 3000>);

}  // namespace
}  // namespace cairn::fuzz
