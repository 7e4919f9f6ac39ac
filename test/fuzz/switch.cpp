// Netsvc's switch among guests and a wire that send anything and scribble on their queues. Whatever
// comes out must be fit for its receiver, and its sender must have had the right to send it.
#include "lib/nic_offload.hpp"
#include "test/fuzz/fuzz.hpp"
#include "test/host/netsvc/rig.hpp"

namespace cairn::fuzz {
namespace {

using namespace test;

class World final : Choices, Rig {
public:
    explicit World(Bytes input) : Choices(input) {
        add_uplink();
        u8 bridge = add_network(Mode::bridge), jumbo = add_network(Mode::bridge, vlan, 9000);
        u8 nat = add_network(Mode::nat), inner = add_network(Mode::internal, 0, 576);
        for (u8 network : {bridge, nat, inner}) {
            add_port(network, fixed_address);
            add_port(network);
        }
        add_port(bridge, 0, true);
        add_port(inner, 0, true);
        add_port(jumbo).settings->frames_per_second = 100'000;
        for (auto* group : {&ports, &uplinks}) {
            for (FakeDevice& device : *group)
                devices_.push_back(&device);
        }
        gateway.relay = [&](netsvc::Frame& frame) {
            check_for_gateway(frame);
            return netsvc::Fate::done;
        };
        run();
    }

    void play() {
        for (int round = 0; round < 24 && !is_over(); ++round) {
            FakeDevice& device = *devices_[below(devices_.size())];
            switch (below(16)) {
            case 0: scribble(device); break;
            case 1: device.set_speed(below(2) * 1000); break;
            case 2: device.channel.device.offloads = Offloads(below(8)); break;
            case 3: boot(); break;
            case 4: advance(below(256) * 16 * second); break;
            default: send(device);
            }
            run();
        }

        FakeDevice &from = ports[0], &to = ports[1];
        from.restart();
        to.restart();
        from.send(ipv4(to.mac, from.mac, fixed_address, udp, datagram(1, 2, {})));
        run();
        require(to.take().size() == 1, "the switch still works");
    }

private:
    static constexpr u32 fixed_address = ip(10);
    static constexpr u16 vlan = 7;

    Mac any_mac() {
        const Mac others[] = {everyone, stranger, netsvc::gateway_mac(start.networks[2])};
        u32 choice = below(devices_.size() + 6);
        return choice < devices_.size() ? devices_[choice]->mac : others[choice % 3];
    }

    Buffer any_frame(Mac to, Mac from) {
        u32 host = below(24);
        Buffer payload(one_of({0, 9, 400, 1448, 2100, 8900, 20'000}), 0x5a);
        switch (below(10)) {
        case 0: return arp(from, ip(host));
        case 1: return dhcp_request(from, any_mac());
        case 2: return dhcp_ack(from, to, ip(host), below(256) * 16);
        case 3: return ipv4(to, from, ip(host), udp, datagram(5000, 53, payload));
        case 4: return ipv6(to, from, ip6(host), tcp, segment(payload));
        case 5: return ipv6(to, from, ip6(host), icmp6, discovery(133 + below(5), ip6(1), from));
        case 6: return ipv6(to, from, ip6(host), 60, options(44, 8, fragment6(udp, 0, payload)));
        default: return ipv4(to, from, ip(host), tcp, segment(payload));
        }
    }

    Packet any_packet(const FakeDevice& sender) {
        Mac to = any_mac(), from = below(8) == 0     ? any_mac()
                                   : sender.settings ? sender.mac
                                                     : stranger;
        Buffer bytes = any_frame(to, from);
        net::Descriptor work{};
        if (bytes.get16(12) != 0x806 && below(2)) {
            Packet packet = offloaded(bytes, one_of<u16>({0, 0, 100, 500, 1400}));
            bytes = packet.bytes;
            work = packet.work;
        }
        if (below(sender.settings ? 32 : 2) == 0) {
            bytes = tagged(bytes, vlan);
            work.checksum_start += net::vlan_tag_size;
        }
        for (int count = 0; count < 8 && below(2); ++count) {
            switch (below(6)) {
            case 0: bytes.resize(1 + below(std::min<size_t>(bytes.size() + 8, 256))); break;
            case 1: reinterpret_cast<u8*>(&work)[below(sizeof(work))] = u8(below(256)); break;
            default: bytes[below(std::min<size_t>(bytes.size(), 100))] = u8(below(256));
            }
        }
        return {bytes, work};
    }

    void send(FakeDevice& sender) {
        Packet packet = any_packet(sender);
        u64 taken = sender.counters.frames_in, before = count_outcomes();
        require(sender.send(packet), "a queue that has been served has room");
        collect(sender);
        require(sender.counters.frames_in == taken + 1, "each frame is taken, once");
        require(count_outcomes() > before || packet.bytes[0] & 1, "no unicast goes uncounted");
    }

    u64 count_outcomes() const {
        u64 count = gateway.calls.size();
        for (const FakeDevice* device : devices_) {
            count += device->counters.frames_out;
            for (u64 drops : device->counters.drops)
                count += drops;
        }
        return count;
    }

    /// What it gets meanwhile is its own doing.
    void scribble(FakeDevice& device) {
        net::Queue& queue = below(2) ? device.channel.to_service : device.channel.to_device;
        u32 offset = below(2) ? below(600) : any<u32>();
        queue.descriptors[queue.produced.index % net::slot_count] = {.size = below(1 << 17)};
        std::memset(net::slot_at(queue, queue.produced.index), 0, net::slot_size);
        (below(2) ? queue.produced : queue.consumed).index += offset;
        device.signal_if(true);
        collect(device);
        device.set_speed(0);
        run();
        device.restart();
        run();
        device.take();
    }

    void collect(FakeDevice& sender) {
        for (bool has_moved = true; std::exchange(has_moved, false);) {
            advance(50 * millisecond);
            for (FakeDevice* receiver : devices_) {
                for (Packet& packet :
                     receiver == &sender ? std::vector<Packet>() : receiver->take()) {
                    check_shape(packet, *receiver);
                    check_rights(packet.bytes, sender, *receiver);
                    has_moved = true;
                }
            }
        }
    }

    void check_shape(Packet& packet, const FakeDevice& receiver) const {
        nic::Frame frame{packet.work, packet.bytes.data()};
        u32 mtu = receiver.settings ? start.networks[receiver.settings->network].mtu : 9004;
        require(frame.size >= 14 && netsvc::wire_size(frame) <= 14 + mtu, "frames fit the MTU");
        require(!has(frame.offloads, ~receiver.channel.device.offloads.load()),
                "a receiver gets only the offloads that it takes");
        require(!frame.needs_checksum() || receiver.settings ||
                    nic::has_sound_offloads(frame, 14 + mtu),
                "a NIC's driver accepts the offloads");
    }

    void check_rights(const Buffer& frame, const FakeDevice& sender, const FakeDevice& receiver) {
        const NetStart::Port *from = sender.settings, *to = receiver.settings;
        bool has_tag = frame.get16(12) == 0x8100;
        if (from && to) {
            require(from->network == to->network, "networks stay apart");
        } else {
            const NetStart::Network& network = start.networks[(from ? from : to)->network];
            require(network.mode == Mode::bridge, "only a bridge reaches the wire");
            require(!from || (has_tag ? frame.get16(14) : 0) == network.vlan, "the tag is right");
        }
        require(!to || !has_tag, "guests see no tags");
        require(!to || to->is_router || frame[0] & 1 || *read_at<Mac>(frame, 0) == to->mac,
                "nobody sees another's unicast");
        if (!from || from->is_router)
            return;

        require(*read_at<Mac>(frame, 6) == from->mac, "a guest uses its own MAC");
        u32 payload = has_tag ? 18 : 14, type = frame.get16(payload - 2);
        if (type != 0x800 && type != 0x806)
            return;
        u32 source = frame.get32(payload + (type == 0x800 ? 12 : 14));
        require(source == 0 || has_tag || (source == fixed_address) == bool(from->address),
                "a fixed address is its owner's alone, and its only one");
    }

    /// What junction.hpp promises.
    static void check_for_gateway(const netsvc::Frame& frame) {
        Buffer head(frame.head, frame.head + frame.head_size);
        if (head.get16(12) == 0x806)
            return require(head.size() >= 42 && head.get16(18) == 0x604, "ARP is whole");
        u32 transport = 14 + (head.at(14) & 15) * 4, end = 14 + head.get16(16);
        require(head.get16(12) == 0x800 && transport >= 34 && transport <= head.size() &&
                    transport <= end && end <= frame.size(),
                "IPv4's header is whole");
        if ((head.get16(20) & 0x1fff) == 0 && (head[23] == tcp || head[23] == udp))
            require(transport + (head[23] == tcp ? 20 : 8) <= std::min<size_t>(end, head.size()),
                    "the header after it is whole");
        require(frame.work.offloads == Offloads::none ||
                    (frame.work.checksum_start == transport && end == frame.size() &&
                     (head.get16(20) & 0x3fff) == 0),
                "offloads are on the packet's own checksum");
    }

    std::vector<FakeDevice*> devices_;
};

const Target target("switch", play<World>, noise<500, 400>);

}  // namespace
}  // namespace cairn::fuzz
