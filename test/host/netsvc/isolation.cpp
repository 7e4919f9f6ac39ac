// What one guest cannot do to another: speak in its name, or take its share.
#include "test/host/netsvc/bench.hpp"

namespace cairn::test {

TEST_CASE_FIXTURE(Bench, "nobody can use a guest's MAC or its fixed address") {
    CHECK(fate(b, udp4(c.mac, a.mac, ip(11))) == "foreign_mac");
    CHECK(fate(b, udp4(c.mac, stranger, ip(11))) == "foreign_mac");
    CHECK(fate(nic, udp4(c.mac, a.mac, ip(10))) == "foreign_mac");
    CHECK(fate(b, arp(b.mac, ip(11)).set(27, a.mac.bytes[5])) == "foreign_mac");
    CHECK(fate(b, dhcp_request(b.mac, a.mac)) == "foreign_mac");
    CHECK(fate(b, dhcp_request(b.mac, b.mac).set(44, 16)) == "foreign_mac");
    CHECK(fate(b, dhcp_request(b.mac, b.mac).set(66, 192)) == "not_a_router");
    CHECK(fate(b, udp4(c.mac, b.mac, ip(10))) == "foreign_address");
    CHECK(fate(b, arp(b.mac, ip(10), 2)) == "foreign_address");
    CHECK(fate(b, ipv4(c.mac, b.mac, ip(10), udp, pattern(8), 5)) == "foreign_address");
    CHECK(fate(a, udp4(c.mac, a.mac, ip(12))) == "foreign_address");
    for (u32 source : {0u, 0x7f00'0001u, 0xe000'0001u, ~0u})
        CHECK(fate(b, udp4(c.mac, b.mac, source)) == "foreign_address");
    CHECK(fate(b, arp(b.mac, 0)) == "acU");
    CHECK(fate(b, dhcp_request(b.mac, b.mac)) == "acU");

    Buffer snap = Buffer{0xaa, 0xaa, 3, 0, 0, 0}.add(udp4(c.mac, b.mac, ip(10)).part(12));
    CHECK(fate(b, ethernet(c.mac, b.mac, u32(snap.size()), snap)) == "unsupported");
}

TEST_CASE_FIXTURE(Bench, "an address is the first user's, through restarts, until long after") {
    auto speak = [&](FakeDevice& port) {
        return fate(port, udp4(a.mac, port.mac, ip(20))) +
               fate(port, udp6(a.mac, port.mac, ip6(2)));
    };
    CHECK(speak(b) == "aa");
    CHECK(control.ports[b.number].address == Ipv4{ip(20)});
    advance(86400 * second);
    boot();
    CHECK(speak(c) == "foreign_addressforeign_address");
    b.set_speed(0);
    advance(599 * second);
    CHECK(speak(c) == "foreign_addressforeign_address");
    advance(2 * second);
    CHECK(speak(c) == "aa");
    b.restart();
    CHECK(speak(b) == "foreign_addressforeign_address");
    CHECK(!control.ports[b.number].address);
}

TEST_CASE_FIXTURE(Bench, "a guest's addresses are limited, and take no room from another's") {
    for (u32 host = 0; host < netsvc::Addresses::port_quota; ++host)
        REQUIRE(fate(b, udp6(a.mac, b.mac, ip6(host))) == "a");
    CHECK(fate(b, udp6(a.mac, b.mac, ip6(100))) == "table_full");
    CHECK(fate(c, udp6(a.mac, c.mac, ip6(100))) == "a");

    advance(61 * second);
    CHECK(fate(b, udp6(a.mac, b.mac, ip6(0))) == "a");
    CHECK(fate(b, udp6(a.mac, b.mac, ip6(101))) == "a");
    CHECK(fate(c, udp6(a.mac, c.mac, ip6(0))) == "foreign_address");
    CHECK(fate(c, udp6(a.mac, c.mac, ip6(1))) == "a");
}

TEST_CASE_FIXTURE(Bench, "a guest cannot pose as a host of the site") {
    CHECK(fate(b, arp(b.mac, ip(50), 2)) == "acU");
    fate(nic, arp(stranger, ip(50), 2));
    fate(nic, ipv6(everyone, stranger, ip6(50), icmp6, message(134, Buffer(8))));
    fate(nic, ipv6(a.mac, stranger, ip6(52), icmp6, discovery(136, ip6(51), stranger)));
    fate(nic, dhcp_ack(stranger, c.mac, ip(30), 600));
    boot();
    CHECK(fate(b, arp(b.mac, ip(50), 2)) == "foreign_address");
    CHECK(fate(b, udp6(a.mac, b.mac, ip6(51))) == "foreign_address");

    // Hosts come and go, and do not push the routers out.
    for (u32 host = 0; host < 300; ++host)
        fate(nic, arp(stranger, 0x0a00'0000 + host));
    advance(7200 * second);
    CHECK(fate(b, arp(b.mac, ip(50), 2)) == "acU");
    CHECK(fate(b, arp(b.mac, ip(1), 2)) == "foreign_address");
    CHECK(fate(b, udp6(a.mac, b.mac, ip6(50))) == "foreign_address");
}

TEST_CASE_FIXTURE(Bench, "a lease beats a squatter, but no fixed address, lease or router") {
    CHECK(fate(b, arp(b.mac, ip(30))) == "acU");
    CHECK(fate(nic, dhcp_ack(stranger, c.mac, ip(30), 600)) == "c");
    CHECK(control.ports[c.number].address == Ipv4{ip(30)});
    CHECK(control.ports[c.number].lease_end == now + 600 * second);
    for (u32 address : {ip(30), ip(10), ip(1)}) {
        fate(nic, dhcp_ack(stranger, b.mac, address, 600));
        CHECK(fate(b, arp(b.mac, address)) == "foreign_address");
    }
    CHECK(fate(c, arp(c.mac, ip(30))) == "abU");

    advance(601 * second);
    fate(nic, dhcp_ack(stranger, b.mac, ip(30), 600));
    CHECK(fate(b, arp(b.mac, ip(30))) == "acU");
    CHECK(fate(c, arp(c.mac, ip(30))) == "foreign_address");
}

TEST_CASE_FIXTURE(Bench, "a DHCP answer that could have come through a router gives nothing") {
    fate(b, arp(b.mac, ip(1)));
    fate(c, arp(c.mac, ip(50)));
    fate(nic, dhcp_ack(stranger, c.mac, ip(50), ~0u));
    CHECK(fate(b, arp(b.mac, ip(1))) == "acU");
    fate(nic, arp(stranger, ip(50), 2));
    CHECK(fate(c, arp(c.mac, ip(50))) == "foreign_address");

    // One that is sent to c's address, and names b.
    fate(nic, dhcp_ack(stranger, b.mac, ip(30), 600));
    Buffer forged = dhcp_ack(stranger, b.mac, ip(31), 600).set(5, c.mac.bytes[5]).set(33, 51);
    CHECK(fate(nic, forged) == "c");
    CHECK(control.ports[b.number].address == Ipv4{ip(30)});

    fate(nic, dhcp_ack(stranger, b.mac, ip(30), 900));
    CHECK(control.ports[b.number].lease_end == now + 900 * second);
}

TEST_CASE_FIXTURE(Bench, "a bridged guest never gets the address that NAT has on the same wire") {
    u8 nat = add_network(Mode::nat);
    fate(nic, dhcp_ack(stranger, b.mac, ip(30), 600));
    fate(nic, dhcp_ack(stranger, nic.mac, ip(30), 86400));
    control.networks[nat] = {{{ip(30)}, 24}, {ip(2)}};
    CHECK(fate(b, arp(b.mac, ip(30))) == "foreign_address");
    advance(7200 * second);
    fate(nic, dhcp_ack(stranger, b.mac, ip(30), 600));
    CHECK(fate(b, arp(b.mac, ip(30))) == "foreign_address");
    CHECK(fate(b, arp(b.mac, ip(2))) == "foreign_address");
}

TEST_CASE_FIXTURE(Bench, "neighbour discovery speaks only for its sender") {
    auto say = [&](FakeDevice& port, const Buffer& source, const Buffer& text) {
        return fate(port, ipv6(a.mac, port.mac, source, icmp6, text));
    };
    Buffer nobody(16);
    CHECK(say(b, nobody, message(135, ip6(2))) == "a");
    CHECK(say(c, nobody, message(135, ip6(2))) == "a");
    CHECK(say(c, ip6(3), discovery(136, ip6(2), c.mac)) == "foreign_address");
    CHECK(say(b, ip6(2), discovery(136, ip6(2), b.mac)) == "a");
    CHECK(say(c, ip6(3), discovery(135, ip6(2), c.mac)) == "a");
    CHECK(say(c, ip6(2), discovery(135, ip6(9), c.mac)) == "foreign_address");
    CHECK(say(c, ip6(3), discovery(136, ip6(3), b.mac)) == "foreign_mac");
    CHECK(say(c, ip6(3), discovery(135, ip6(2), c.mac).add16(0x101).add(b.mac)) == "foreign_mac");
    CHECK(say(c, ip6(3), discovery(135, ip6(2), c.mac).set(25, 0)) == "malformed");
    CHECK(say(c, ip6(3), message(136)) == "truncated");
    CHECK(say(c, nobody, message(143)) == "a");
    CHECK(say(c, nobody, message(128)) == "foreign_address");
    CHECK(say(c, Buffer(10).add16(0xffff).add32(ip(77)), message(128)) == "foreign_address");

    // The link-local address that comes from b's MAC.
    Buffer derived = Buffer(16).set16(0, 0xfe80).set16(11, 0xfffe).set(15, b.mac.bytes[5]);
    CHECK(say(c, derived, message(128)) == "foreign_address");
    CHECK(say(b, derived, message(128)) == "a");
}

TEST_CASE_FIXTURE(Bench, "only a router may say what routers and DHCP servers say") {
    FakeDevice& router = add_port(lan, 0, true);
    for (FakeDevice* port : {&b, &router}) {
        auto v4 = [&](u8 kind, const Buffer& rest, u32 fragment = 0) {
            return fate(*port, ipv4(a.mac, port->mac, ip(20), kind, rest, fragment));
        };
        auto v6 = [&](u8 kind, const Buffer& rest) {
            return fate(*port, ipv6(a.mac, port->mac, ip6(2), kind, rest));
        };
        auto refusal = [&](const char* reason) { return std::string(port == &b ? reason : "a"); };
        Buffer advertisement = message(134, Buffer(8));
        CHECK(v4(udp, datagram(67, 68, {})) == refusal("not_a_router"));
        CHECK(v4(udp, datagram(1000, 68, {}), 0x2000) == refusal("not_a_router"));
        CHECK(v4(udp, datagram(68, 67, bootp(1, b.mac, 0)), 0x2000) == refusal("fragment"));
        CHECK(v4(2, message(0x11)) == refusal("not_a_router"));
        CHECK(v4(2, message(0x16)) == "a");
        CHECK(v4(icmp, message(5)) == refusal("not_a_router"));
        CHECK(v6(udp, datagram(547, 546, {})) == refusal("not_a_router"));
        CHECK(v6(icmp6, message(137)) == refusal("not_a_router"));
        CHECK(v6(icmp6, advertisement) == refusal("not_a_router"));
        CHECK(v6(0, options(60, 8, options(icmp6, 64, advertisement))) == refusal("not_a_router"));
        CHECK(v6(51, Buffer(12).set(0, icmp6).set(1, 1).add(advertisement)) ==
              refusal("not_a_router"));
        CHECK(v6(60, options(icmp6, 400, advertisement)) == refusal("malformed"));
        CHECK(v6(44, fragment6(icmp6, 0, advertisement)) == refusal("not_a_router"));
        CHECK(v6(44, fragment6(60, 0, options(icmp6, 8, message(128)))) == refusal("fragment"));
        CHECK(v6(44, fragment6(icmp6, 0, discovery(136, ip6(2), b.mac))) == refusal("fragment"));
        CHECK(v6(44, fragment6(icmp6, 0, {})) == "fragment");
        CHECK(v6(44, fragment6(udp, 0, datagram(1, 2, {}))) == "a");
        CHECK(v6(44, fragment6(udp, 8, datagram(547, 546, {}))) == "a");
    }
}

TEST_CASE_FIXTURE(Bench, "a checksum cannot be aimed at a field that has been checked") {
    // Has the checksum write `value` at `offset`.
    auto aimed = [&](u16 offset, u32 value) {
        Buffer frame = udp4(c.mac, b.mac, ip(20)).set16(62, 0);
        frame.set16(62, ~frame.part(offset).sum(value));
        return Packet(frame, {.offloads = Offloads::checksum, .checksum_start = offset});
    };
    CHECK(fate(b, aimed(36, 4000)) == "c");
    CHECK(got[0].bytes.get16(36) == 4000);
    CHECK(fate(b, aimed(36, 68)) == "not_a_router");
    CHECK(fate(b, aimed(28, ip(10) & 0xffff)) == "foreign_address");
    CHECK(fate(b, aimed(12, 0x8100)) == "wrong_vlan");
    CHECK(fate(b, aimed(10, 2)) == "foreign_mac");
}

TEST_CASE_FIXTURE(Bench, "a sender that changes its slot after the checks changes no header") {
    u8 nat = add_network(Mode::nat);
    FakeDevice &d = add_port(nat, ip(10)), &e = add_port(nat, ip(11));
    Buffer frame =
        ipv4(netsvc::gateway_mac(start.networks[nat]), d.mac, ip(10), tcp, segment(pattern(100)));
    u8* slot = d.sender->next();
    gateway.relay = [&](netsvc::Frame& checked) {
        std::memset(slot, 0xee, frame.size());
        return gateway.wires->to_port(e.number, checked);
    };
    REQUIRE(fate(d, frame) == "eG");
    CHECK(got[0].bytes == frame.part(0, 66).add(Buffer(100, 0xee)));
}

TEST_CASE_FIXTURE(Bench, "a router has MACs behind it, up to its quota") {
    u8 inner = add_network(Mode::internal);
    FakeDevice &d = add_port(inner), &e = add_port(inner, 0, true), &f = add_port(inner, 0, true);
    FakeDevice& g = add_port(lan, 0, true);
    auto behind = [](u32 number) { return Mac{{6, 0, 0, 0, u8(number >> 8), u8(number)}}; };
    auto find = [&](u32 number) { return fate(d, udp4(behind(number), d.mac, ip(20))); };
    CHECK(find(0) == "ef");
    CHECK(fate(e, udp4(f.mac, d.mac, ip(20))) == "foreign_mac");
    CHECK(fate(e, udp4(d.mac, f.mac, ip(20))) == "foreign_mac");

    u32 quota = netsvc::Switch::router_quota;
    for (u32 number = 0; number < quota; ++number)
        REQUIRE(fate(e, udp4(d.mac, behind(number), ip(number))) == "d");
    CHECK(fate(e, udp4(d.mac, behind(quota), ip(1))) == "table_full");
    for (u32 number = 0; number < quota; ++number)
        REQUIRE(find(number) == "e");
    CHECK(fate(f, udp4(d.mac, behind(5), ip(1))) == "d");
    CHECK(find(5) == "f");
    advance(60 * second);
    CHECK(fate(e, udp4(d.mac, behind(quota), ip(1))) == "d");
    CHECK(find(0) == "ef");

    CHECK(fate(nic, udp4(behind(1), stranger, ip(99))) == "g");
    CHECK(fate(g, udp4(a.mac, behind(1), ip(1))) == "a");
    CHECK(fate(a, udp4(behind(1), a.mac, ip(10))) == "g");
    CHECK(fate(nic, udp4(a.mac, behind(1), ip(1))) == "a");
    CHECK(fate(a, udp4(behind(1), a.mac, ip(10))) == "U");
}

namespace {

/// Senders that press on one receiver, which takes 10 Gb/s.
struct Contest : Bench {
    struct Flow {
        FakeDevice* from;
        Packet packet;
        u32 per_tick = net::slot_count;
        u64 sent = 0, frames = 0, bytes = 0;
    };

    static constexpr u64 tick = 20'000, bytes_per_tick = 25'000;

    Flow flow(FakeDevice& from, const FakeDevice& to, size_t size) {
        Mac source = &from == &nic ? stranger : from.mac, target = &to == &nic ? stranger : to.mac;
        u32 address = ip(10 + from.number);
        if (size <= 1514)
            return {&from, udp4(target, source, address, size)};
        return {&from,
                offloaded(ipv4(target, source, address, tcp, segment(pattern(size - 66))), 1448)};
    }

    void hold(FakeDevice& receiver, std::span<Flow> flows, u32 ticks = 400) {
        i64 allowance = 0;
        for (run(); ticks-- > 0;) {
            for (Flow& flow : flows) {
                for (u32 count = 0; count < flow.per_tick && flow.from->send(flow.packet); ++count)
                    ++flow.sent;
            }
            advance(tick);
            allowance = std::min<i64>(allowance, 0) + i64{bytes_per_tick};
            receiver.take_while([&](const net::Descriptor&, Bytes bytes) {
                if (allowance <= 0)
                    return false;
                allowance -= i64(bytes.size());
                for (Flow& flow : flows) {
                    bool is_its = !std::memcmp(&bytes[6], &flow.packet.bytes[6], sizeof(Mac));
                    flow.frames += is_its;
                    flow.bytes += is_its ? bytes.size() : 0;
                }
                return true;
            });
        }
    }

    /// Of the bytes that arrived, in per cent.
    static u64 share(std::span<const Flow> flows, size_t number) {
        u64 total = 0;
        for (const Flow& flow : flows)
            total += flow.bytes;
        return (flows[number].bytes * 100 + total / 2) / total;
    }
};

}  // namespace

TEST_CASE_FIXTURE(Contest, "two who flood the uplink share it, and lose nothing") {
    // A frame of 64 bytes counts as 256, so its sender's due is a fifth.
    for (auto [size, least] :
         {std::pair<size_t, u64>{64, 19}, {256, 48}, {600, 48}, {1514, 48}, {65000, 48}}) {
        Flow flows[] = {flow(a, nic, size), flow(b, nic, 1514)};
        hold(nic, flows, 1000);
        INFO("against frames of ", flows[0].packet.bytes.size());
        CHECK(share(flows, 0) >= least);
        CHECK(share(flows, 1) >= 48);
        CHECK(flows[0].bytes + flows[1].bytes >= 990 * bytes_per_tick);
        do
            run();
        while (!nic.take().empty());
    }
    CHECK(nic.drops(Drop::receiver_full) == 0);
}

TEST_CASE_FIXTURE(Contest, "a flood from outside leaves a guest its half of the receiver") {
    Flow flows[] = {flow(nic, c, 1514), flow(a, c, 1514)};
    flows[0].per_tick = 40;
    hold(c, flows);
    CHECK(share(flows, 1) >= 45);
    CHECK(share(flows, 1) <= 55);
    CHECK(c.drops(Drop::receiver_full) ==
          flows[0].sent + a.counters.frames_in - c.counters.frames_out);
}

TEST_CASE_FIXTURE(Contest, "a modest sender gets all through, however many flood") {
    std::vector<Flow> flows{flow(nic, c, 1514)};
    flows[0].per_tick = 1;
    for (size_t size : {64, 64, 64, 64, 1514, 65000, 65000})
        flows.push_back(flow(add_port(lan), c, size));
    hold(c, flows, 20);
    u64 lost_in_the_rush = c.drops(Drop::receiver_full);
    CHECK(lost_in_the_rush <= 2);
    hold(c, flows, 500);
    CHECK(c.drops(Drop::receiver_full) == lost_in_the_rush);
    CHECK(flows[0].frames > 500);
    for (const Flow& flow : flows)
        CHECK(flow.frames >= 20);
}

TEST_CASE_FIXTURE(Contest, "turns are fair in bytes, and of bounded length") {
    FakeDevice& d = add_port(lan);
    run();
    Packet large = flow(a, c, 65000).packet, full = flow(b, d, 1514).packet;
    for (int turn = 0; turn < 100; ++turn) {
        while (a.send(large) || b.send(full)) {
        }
        step();
        for (FakeDevice* receiver : {&c, &d})
            receiver->take_while([](auto&&...) { return true; });
    }
    for (FakeDevice* sender : {&a, &b}) {
        CHECK(sender->counters.bytes_in > 100 * netsvc::Service::quantum * 7 / 10);
        CHECK(sender->counters.bytes_in < 101 * netsvc::Service::quantum);
    }
}

TEST_CASE_FIXTURE(Contest, "a receiver that is stuck holds a sender up once, and briefly") {
    FakeDevice* stuck = &b;
    SUBCASE("a guest") {}
    SUBCASE("a driver") {
        stuck = &nic;
    }
    Packet lost = flow(a, *stuck, 1514).packet, wanted = flow(a, c, 64).packet;
    auto send_both = [&] {
        run();
        for (int count = 0; count < 500; ++count)
            REQUIRE(a.send(lost));
        REQUIRE(a.send(wanted));
        run();
    };
    send_both();
    CHECK(fate(c, udp4(a.mac, c.mac, ip(12))).contains('a'));  // Also empties the queues.
    run();
    CHECK(c.take().size() == 1);
    CHECK(stuck->drops(Drop::receiver_full) == 0);

    send_both();
    advance(99 * millisecond);
    CHECK(c.take().empty());
    advance(millisecond);
    CHECK(c.take().size() == 1);
    send_both();
    CHECK(c.take().size() == 1);
    CHECK(stuck->counters.frames_out + stuck->drops(Drop::receiver_full) == 1500);
    CHECK(deadline == never);
}

TEST_CASE_FIXTURE(Contest, "a guest that only pretends to take frames slows nobody for long") {
    Packet lost = flow(a, b, 1514).packet, wanted = flow(a, c, 64).packet;
    run();
    for (int round = 0; round < 300; ++round) {
        for (int count = 0; count < 5; ++count)
            a.send(lost);
        a.send(wanted);
        advance(millisecond);
        b.take(1);
        size_t arrived = c.take().size();
        if (round > 250)
            REQUIRE(arrived == 1);
    }
}

TEST_CASE_FIXTURE(Contest, "a driver's end frees those who wait for it at once") {
    run();
    while (a.send(flow(a, nic, 1514).packet)) {
    }
    run();
    CHECK(a.counters.frames_in < net::slot_count);
    nic.set_speed(0);
    run();
    CHECK(a.counters.frames_in == net::slot_count);
    nic.restart();
    CHECK(fate(a, flow(a, nic, 64).packet) == "U");
    CHECK(got.size() == 1);
}

TEST_CASE_FIXTURE(Contest, "a limit on bytes counts the headers of each segment") {
    a.settings->bytes_per_second = 1'000'000;
    Packet tiny = offloaded(ipv4(stranger, a.mac, ip(10), tcp, segment(pattern(100))), 1);
    Flow flows[] = {{&a, tiny}};
    hold(nic, flows, 5000);
    CHECK(flows[0].bytes > 190'000);  // A tenth of a second, and a burst as long.
    CHECK(flows[0].bytes < 210'000);
}

TEST_CASE_FIXTURE(Contest, "ARP from the wire pays for its searches") {
    run();
    while (nic.send(arp(stranger, ip(99)))) {
    }
    step();
    CHECK(nic.counters.frames_in > 0);
    CHECK(nic.counters.frames_in < 32);
}

TEST_CASE_FIXTURE(Contest, "what a rate limit holds back ends with its sender") {
    a.settings->frames_per_second = 1;
    Packet packet = flow(a, b, 64).packet;
    for (run(); a.send(packet);) {
    }
    run();
    a.set_speed(0);
    advance(10 * second);
    CHECK(b.take().size() == 1);
    CHECK(a.drops(Drop::link_down) == net::slot_count - 1);
    a.restart();
    CHECK(fate(a, packet) == "b");
}

TEST_CASE_FIXTURE(Contest, "a port is left alone until it or root signals") {
    run();
    REQUIRE(a.send(flow(a, b, 64).packet));
    a.signals = 0;
    CHECK(fate(c, flow(c, nic, 64).packet) == "U");
    a.signals = bit(root_badge);
    run();
    CHECK(b.take().size() == 1);
}

TEST_CASE_FIXTURE(Contest, "rate limits hold a sender back, and drop nothing") {
    a.settings->frames_per_second = 10'000;
    b.settings->bytes_per_second = 5'000'000;
    c.settings->frames_per_second = 45 * 100;
    Flow flows[] = {flow(a, nic, 64), flow(b, nic, 1000), flow(c, nic, 65000)};
    hold(nic, flows, 1000);  // This uses up the bursts.
    for (Flow& each : flows)
        each.frames = 0;
    hold(nic, flows, 5000);
    CHECK(flows[0].frames == doctest::Approx(1000).epsilon(0.02));
    CHECK(flows[1].frames == doctest::Approx(500).epsilon(0.02));
    CHECK(flows[2].frames == 10);
    CHECK(nic.drops(Drop::receiver_full) == 0);
}

}  // namespace cairn::test
