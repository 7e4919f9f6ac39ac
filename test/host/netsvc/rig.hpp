// Netsvc among made-up guests, NICs and a gateway, with a clock that moves only when told.
#pragma once

#include "services/netsvc/service.hpp"
#include "test/host/netsvc/frames.hpp"
#include <cstring>
#include <deque>
#include <functional>

namespace cairn::test {

using net::Offloads;
using Mode = NetStart::Mode;

inline constexpr u64 second = 1'000'000'000, millisecond = second / 1000;
inline constexpr Offloads all_offloads = Offloads::checksum | Offloads::tcp4 | Offloads::tcp6;

/// A VMM or a driver.
struct FakeDevice {
    FakeDevice(net::Channel& shared, NetControl::Counters& shown, u64& bell, u8 own_badge, Mac own)
        : channel(shared), counters(shown), signals(bell), badge(own_badge), mac(own) {
        channel.device.mac = own;
        channel.device.frame_limit = 9018;
        channel.device.offloads = all_offloads;
        restart();
    }

    void set_speed(u32 speed) {
        channel.device.speed = speed;
        signal_if(true);
    }

    void signal_if(bool is_awaited) { signals |= u64{is_awaited} << badge; }

    void restart() {
        sender.emplace(channel.to_service);
        receiver.emplace(channel.to_device);
        (void)receiver->release();
        set_speed(1000);
    }

    /// Returns false if there is no room.
    bool send(const Packet& packet) {
        if (!sender->has_room(packet.work.size))
            return false;
        std::memcpy(sender->next(), packet.bytes.data(), packet.bytes.size());
        sender->push(packet.work);
        signal_if(sender->publish());
        return true;
    }

    /// Takes frames until `use` returns false for one, or none is left.
    void take_while(auto use) {
        for (auto frame = receiver->peek(); frame && use(*frame, receiver->bytes(*frame));
             frame = receiver->peek())
            receiver->pop(*frame);
        signal_if(receiver->release());
    }

    std::vector<Packet> take(size_t most = ~size_t{0}) {
        std::vector<Packet> packets;
        take_while([&](const net::Descriptor& work, Bytes bytes) {
            if (packets.size() == most)
                return false;
            packets.emplace_back(Buffer(bytes.data(), bytes.data() + bytes.size()), work);
            return true;
        });
        return packets;
    }

    u64 drops(Drop reason) const { return counters.drops[size_t(reason)]; }

    net::Channel& channel;
    NetControl::Counters& counters;
    u64& signals;
    u8 badge;
    Mac mac;
    std::optional<net::Sender> sender;
    std::optional<net::Receiver> receiver;
    NetStart::Port* settings = nullptr;
    u32 number = 0, wakeups = 0;
};

struct FakeGateway final : netsvc::Gateway {
    struct Call {
        bool is_outside;
        u32 number;
        Buffer bytes;
    };

    netsvc::Fate from_port(u32 port, netsvc::Frame& frame, u64) override {
        return note(false, port, frame);
    }
    netsvc::Fate from_outside(u32 network, netsvc::Frame& frame, u64) override {
        return note(true, network, frame);
    }
    void set_link(u32 network, bool is_up, Mac, u64) override { links[network] = is_up; }
    u64 serve_sockets(u64, u64) override { return never; }
    void run_timers(u64) override {
        deadline = never;
        ++timer_runs;
    }

    netsvc::Fate note(bool is_outside, u32 number, netsvc::Frame& frame) {
        calls.push_back({is_outside, number, Buffer(frame.size())});
        frame.copy_to(calls.back().bytes.data(), 0, frame.size());
        return relay ? relay(frame) : netsvc::Fate::done;
    }

    netsvc::Wires* wires = nullptr;
    std::function<netsvc::Fate(netsvc::Frame&)> relay;
    std::vector<Call> calls;
    bool links[max_networks] = {};
    u32 timer_runs = 0;
};

/// There is one at a time. Netsvc runs only after a signal or at its deadline, as in the real
/// system, so a lost wake-up fails a test.
class Rig : netsvc::Peers {
public:
    static constexpr u32 max_ports = 12, max_uplinks = 2;

    Rig() {
        start.service.tsc_hz = second;
        service_.reset();
        std::memset(lasting_ + netsvc::Gateway::lasting_size, 0,
                    sizeof(lasting_) - netsvc::Gateway::lasting_size);
    }
    Rig(const Rig&) = delete;

    FakeDevice& add_uplink() {
        u8 number = u8(start.uplink_count++);
        start.uplinks[number] = Name::of("nic");
        return uplinks.emplace_back(fresh_channel(max_ports + number),
                                    control.uplinks[number].counters, signals_, net_badge,
                                    Mac{{0, 0x1b, 0x21, 0, 0, number}});
    }

    /// Unless it is internal, it is on the first uplink.
    u8 add_network(Mode mode, u16 vlan = 0, u16 mtu = 1500) {
        start.networks[start.network_count] = {
            .name = Name::of("lan"),
            .mode = mode,
            .uplink = mode == Mode::internal ? NetStart::Network::no_uplink : u8{0},
            .vlan = vlan,
            .mtu = mtu,
            .serves_dhcp = mode == Mode::nat,
            .subnet = mode == Mode::nat ? Prefix{{ip(1)}, 24} : Prefix{}};
        return u8(start.network_count++);
    }

    FakeDevice& add_port(u8 network, u32 address = 0, bool is_router = false) {
        u8 number = u8(start.port_count++);
        Mac mac{{2, 0, 0, 0, 0, number}};
        start.ports[number] = {Name::of("guest"), number, network, is_router, mac, {address}};
        FakeDevice& port = ports.emplace_back(fresh_channel(number), control.ports[number].counters,
                                              signals_, client_badge(number), mac);
        port.settings = &start.ports[number];
        port.number = number;
        return port;
    }

    /// Starts netsvc's next life.
    void boot() {
        ++start.service.life;
        service_.emplace(
            netsvc::Context{start, control, channels_, channels_ + max_ports, lasting_, *this},
            now);
        signals_ = all_signals;
    }

    /// One turn, if netsvc would wake.
    bool step() {
        if (!service_)
            boot();
        if (!signals_ && deadline > now)
            return false;
        deadline = service_->serve(now, std::exchange(signals_, 0));
        return true;
    }

    void run() {
        while (step()) {
        }
    }

    void advance(u64 span) {
        u64 end = now + span;
        for (run(); deadline <= end; run())
            now = deadline;
        now = end;
    }

    NetStart start = {};
    NetControl control = {};
    FakeGateway gateway;
    std::deque<FakeDevice> ports, uplinks;
    u64 now = 5 * second, deadline = never;

private:
    /// The slots keep what the last rig left, because clearing them would take most of the time.
    static net::Channel& fresh_channel(u32 number) {
        net::Channel& channel = channels_[number];
        for (net::Queue* queue : {&channel.to_service, &channel.to_device}) {
            std::memset(queue->descriptors, 0, sizeof(queue->descriptors));
            for (Progress* progress : {&queue->produced, &queue->consumed}) {
                progress->index = ~u32{0} - 100;
                progress->awake = 0;
            }
        }
        channel.service.speed = 0;
        channel.statistics = {};
        return channel;
    }

    void wake_port(u32 port) override { ++ports.at(port).wakeups; }
    void wake_uplink(u32 uplink) override { ++uplinks.at(uplink).wakeups; }
    void wake_socket_client(u32) override {}

    netsvc::Gateway& make_gateway(const netsvc::GatewayContext& context, u64) override {
        gateway.wires = &context.wires;
        return gateway;
    }

    static inline net::Channel channels_[max_ports + max_uplinks];
    alignas(8) static inline u8 lasting_[NetStart::lasting_size];
    static inline std::optional<netsvc::Service> service_;
    u64 signals_ = 0;
};

}  // namespace cairn::test
