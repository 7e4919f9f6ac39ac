// The agent's NIC: a tap device in a network namespace of the test's own.
#include "guest/agent/nic_driver.hpp"
#include "test/host/agent/rig.hpp"
#include "test/host/nics/frames.hpp"

#include <fcntl.h>
#include <linux/ethtool.h>
#include <linux/if_tun.h>
#include <linux/sockios.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

namespace cairn::agent_test {
namespace {

using namespace nic_test;

/// Before any test starts a thread. Each Bench then takes a new network namespace.
const bool is_privileged = [] {
    auto user = getuid(), group = getgid();
    return unshare(CLONE_NEWUSER) == 0 && write_text("/proc/self/setgroups", "deny") &&
           write_text("/proc/self/uid_map", Text<32>("0 {} 1", user)) &&
           write_text("/proc/self/gid_map", Text<32>("0 {} 1", group));
}();

constexpr Mac mac{{0x02, 1, 2, 3, 4, 5}};

/// A frame of a protocol that Linux does not know.
Packet plain(u32 size, u32 seed) {
    Packet packet = pattern(size, seed);
    header_at<net::Big<u16>>(packet, 12) = 0x88b5;
    return packet;
}

net::Descriptor work_for(Shape shape, const Packet& packet, u16 segment_size) {
    Offloads cutting = shape.is_udp  ? Offloads::none
                       : shape.is_v6 ? Offloads::tcp6
                                     : Offloads::tcp4;
    return {.size = u32(packet.size()),
            .offloads = Offloads::checksum | cutting,
            .checksum_start = shape.transport_start(),
            .checksum_offset = shape.checksum_offset(),
            .segment_size = u16(shape.is_udp ? 0 : segment_size),
            .network_start = shape.network_start(),
            .payload_start = shape.payload_start()};
}

const Shape shapes[] = {{},
                        {.is_v6 = true},
                        {.is_udp = true},
                        {.is_tagged = true},
                        {.is_v6 = true, .is_tagged = true},
                        {.is_v6 = true, .is_udp = true, .is_tagged = true}};

/// Netsvc's end of the channel.
struct Service {
    void push(const Packet& packet, net::Descriptor work = {}) {
        work.size = u32(packet.size());
        REQUIRE(sender.has_room(work.size));
        std::ranges::copy(packet, sender.next());
        sender.push(work);
    }

    std::unique_ptr<net::Channel> channel = std::make_unique<net::Channel>();
    net::Sender sender{channel->to_device};
    net::Receiver receiver{channel->to_service};
};

struct Bench : Service, Rig<NicDriver> {
    explicit Bench(bool has_nic = true) {
        REQUIRE((is_privileged && unshare(CLONE_NEWNET) == 0));
        (void)write_text("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
        control.link.client_life = 1;
        driver = std::make_unique<NicDriver>(*this, control, *channel);
        if (!has_nic)
            return;

        tap = File(open("/dev/net/tun", O_RDWR | O_NONBLOCK));
        request(tap, TUNSETIFF, {.ifr_ifru = {.ifru_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR}});
        ifreq address{.ifr_ifru = {.ifru_hwaddr = {.sa_family = 1}}};
        memcpy(address.ifr_hwaddr.sa_data, &mac, sizeof(mac));
        request(tap, SIOCSIFHWADDR, address);
        REQUIRE(driver->start());
        await([&] { return channel->device.speed != 0; });
        signal();
    }

    ~Bench() override { driver.reset(); }

    static ifreq request(int file, unsigned long number, ifreq argument) {
        strcpy(argument.ifr_name, "wire");
        REQUIRE(ioctl(file, number, &argument) == 0);
        return argument;
    }

    static ifreq configure(unsigned long number, const ifreq& argument = {}) {
        return request(File(socket(AF_INET, SOCK_DGRAM, 0)), number, argument);
    }

    template <typename Command>
    static Command ethtool(Command command) {
        configure(SIOCETHTOOL, {.ifr_ifru = {.ifru_data = reinterpret_cast<char*>(&command)}});
        return command;
    }

    void set_carrier(int is_on) { REQUIRE(ioctl(tap, TUNSETCARRIER, &is_on) == 0); }

    /// What Linux sends for the frames that were pushed. It has then finished their offloads.
    std::vector<Packet> sent() {
        if (sender.publish())
            signal();
        std::vector<Packet> packets;
        Packet buffer(net::max_frame_size);
        for (ssize_t size; (size = read(tap, buffer.data(), buffer.size())) > 0;)
            packets.emplace_back(buffer.data() + header_size, buffer.data() + size);
        return packets;
    }

    void arrive(Packet packet, virtio::NetHeader header = {}) {
        iovec parts[] = {{&header, header_size}, {packet.data(), packet.size()}};
        REQUIRE(writev(tap, parts, 2) > 0);
    }

    std::pair<Packet, net::Descriptor> receive() {
        await([&] { return receiver.peek().has_value(); });
        net::Descriptor frame = *receiver.peek();
        Packet packet(receiver.bytes(frame).begin(), receiver.bytes(frame).end());
        receiver.pop(frame);
        is_due |= receiver.release();
        return {packet, frame};
    }

    void ping() {
        time += clock_hz;
        signal();
    }

    File tap;
};

TEST_CASE("the offer has the NIC's address, its largest MTU and its link") {
    Bench bench;
    const net::Offer& offer = bench.channel->device;
    CHECK(bench.control.link.settled_life == 1);
    CHECK((offer.mac == mac && offer.frame_limit == nic::max_wire_size));
    CHECK(Bench::configure(SIOCGIFMTU).ifr_mtu == net::max_mtu);
    CHECK((Bench::configure(SIOCGIFFLAGS).ifr_flags & IFF_PROMISC) != 0);

    bench.set_carrier(false);
    bench.await([&] { return offer.speed == 0; });
    bench.push(plain(60, 1));
    CHECK((bench.sent().empty() && bench.channel->statistics.unsent == 1));

    Bench::ethtool(ethtool_cmd{.cmd = ETHTOOL_SSET, .speed = 2500});
    bench.set_carrier(true);
    bench.await([&] { return offer.speed == 2500; });
    CHECK(bench.channel->statistics.link_changes == 3);
}

TEST_CASE("frames of all sizes go out in order, and one that Linux refuses goes alone") {
    Bench bench;
    std::vector<Packet> packets;
    for (u32 number = 0; number < 5 * batch_size; ++number) {
        bench.push(packets.emplace_back(plain(60 + number * number * 37 % 8955, number)));
        if (number == 40)
            bench.push(plain(nic::max_wire_size, 0));  // Only a tagged one may be that long.
    }
    CHECK(bench.sent() == packets);
    CHECK(bench.channel->statistics.unsent == 1);
    CHECK(bench.sender.room() == net::slot_count);
}

TEST_CASE("Linux finishes checksums and cuts segments, also behind a VLAN tag") {
    Bench bench;
    for (Shape shape : shapes) {
        Packet payload = pattern(shape.is_udp ? 999 : 60'001, 7);
        Packet whole = unfinished(shape, payload);
        bench.push(whole, work_for(shape, whole, 1400));
        CHECK(bench.sent() == finished(shape, payload, 1400));
    }
}

TEST_CASE("received frames keep their offloads and their VLAN tags") {
    Bench bench;
    for (Shape shape : shapes) {
        Packet whole = unfinished(shape, pattern(shape.is_udp ? 999 : 60'001, 7));
        if (shape.is_tagged)
            header_at<net::Big<u32>>(whole, 12) = shape.is_v6 ? 0x88a8'a123 : 0x8100'0000;
        net::Descriptor work = work_for(shape, whole, 1400);
        virtio::NetHeader header = virtio::header_for(work);
        if (!shape.is_udp && shape.is_v6)
            header.segmentation |= virtio::NetHeader::ecn;
        bench.arrive(whole, header);

        auto [packet, frame] = bench.receive();
        CHECK(packet == whole);
        CHECK((frame.offloads == work.offloads && frame.segment_size == work.segment_size));
        CHECK(frame.checksum_start == work.checksum_start);
        CHECK(frame.checksum_offset == work.checksum_offset);
    }
    CHECK(bench.sent().empty());
}

TEST_CASE("segments that were merged within a tunnel end the merging") {
    Bench bench;
    Packet inner = unfinished({}, pattern(5000, 1));
    Packet outer(inner.begin(), inner.begin() + 34);
    header_at<net::Ipv4Header>(outer, 14).protocol = 4;  // IP in IP.
    outer.insert(outer.end(), inner.begin() + 14, inner.end());
    net::Descriptor work = work_for({}, outer, 1400);
    work.checksum_start += 20;
    work.payload_start += 20;

    REQUIRE(Bench::ethtool(ethtool_value{ETHTOOL_GGRO}).data);
    bench.arrive(outer, virtio::header_for(work));
    bench.await([&] { return bench.channel->statistics.damaged == 1; });
    CHECK(!Bench::ethtool(ethtool_value{ETHTOOL_GGRO}).data);
    CHECK(!bench.receiver.peek());
}

TEST_CASE("frames wait while the channel is full, and those that find no room are counted") {
    constexpr u32 count = 3000;
    Bench bench;
    for (u32 number = 0; number < count; ++number) {
        bench.arrive(plain(1500, number));
        while (bench.turn(0)) {
        }
    }
    bench.ping();
    u64 kept = count - bench.channel->statistics.missed;
    REQUIRE((kept > net::slot_count && kept < count));
    for (u32 number = 0; number < kept; ++number)
        REQUIRE(bench.receive().first == plain(1500, number));
    bench.signal();
    CHECK(!bench.receiver.peek());
}

TEST_CASE("frames wait in their slots while the socket is full") {
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    File near(ends[0]), far(ends[1]);
    int least = 0;
    REQUIRE(setsockopt(near, SOL_SOCKET, SO_SNDBUF, &least, sizeof(least)) == 0);

    Service service;
    nic::Outbound frames(*service.channel, 0);
    frames.accept(nic::max_wire_size, Offloads::none);
    Outbox outbox(service.channel->statistics);
    constexpr u32 count = 3 * batch_size;
    for (u32 number = 0; number < count; ++number) {
        service.push(plain(1000, number));
        (void)service.sender.publish();
        outbox.send(near, frames);
        CHECK(frames.may_sleep());
    }
    (void)frames.release();
    CHECK((outbox.is_blocked() && service.sender.room() < net::slot_count - 2 * batch_size));

    for (u32 number = 0; number < count; ++number) {
        Packet packet(header_size + 1000);
        REQUIRE(recv(far, packet.data(), packet.size(), MSG_DONTWAIT) > 0);
        REQUIRE(Packet(packet.begin() + header_size, packet.end()) == plain(1000, number));
        outbox.send(near, frames);
    }
    CHECK((!outbox.is_blocked() && frames.in_flight() == 0));
}

TEST_CASE("the driver ends when root asks, when its interface goes, and when none comes") {
    SUBCASE("asked") {
        Bench bench;
        bench.control.service.shuts_down = 1;
        bench.signal();
        CHECK(bench.ending == Ending::powered_off);
    }
    SUBCASE("gone") {
        Bench bench;
        bench.tap = File();
        bench.await([&] { return bench.ending.has_value(); });
        CHECK((bench.ending == Ending::failed && logged.contains("wire has gone")));
    }
    SUBCASE("none") {
        Bench bench(false);
        CHECK(bench.driver->start().error() == Ending::refused);
        CHECK((bench.control.link.settled_life == 0 && logged.contains("no Ethernet interface")));
    }
}

}  // namespace
}  // namespace cairn::agent_test
