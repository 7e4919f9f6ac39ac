// Where frames go, and in what shape they arrive.
#include "lib/log.hpp"
#include "test/host/netsvc/bench.hpp"

namespace cairn::test {

TEST_CASE_FIXTURE(Bench, "unicast reaches its station alone, and broadcast the whole network") {
    add_port(add_network(Mode::internal));
    CHECK(fate(a, udp4(b.mac, a.mac, ip(10))) == "b");
    CHECK(fate(a, udp4(stranger, a.mac, ip(10))) == "U");
    CHECK(fate(nic, udp4(c.mac, stranger, ip(99))) == "c");
    CHECK(fate(a, arp(a.mac, ip(10))) == "bcU");
    CHECK(fate(nic, udp6({{0x33, 0x33, 0, 0, 0, 1}}, stranger, ip6(99))) == "abc");
    CHECK(fate(a, ethernet(b.mac, a.mac, 0x88b5, {})) == "b");

    CHECK(fate(nic, udp4({{2, 9, 9, 9, 9, 9}}, stranger, ip(99))) == "no_destination");
    CHECK(fate(a, udp4(a.mac, a.mac, ip(10))) == "no_destination");
    CHECK(fate(a, ethernet({{1, 0x80, 0xc2, 0, 0, 0xe}}, a.mac, 0x88cc, Buffer(46))) ==
          "no_destination");
    CHECK(fate(a, ethernet(stranger, a.mac, 0x8808, Buffer(46))) == "unsupported");
    CHECK(a.counters.frames_in == 7);
    CHECK(b.counters.bytes_out == 64 + 42 + 82 + 14);
}

TEST_CASE_FIXTURE(Bench, "frames of every size arrive unchanged, also around the queue's end") {
    u8 jumbo = add_network(Mode::bridge, 7, 9000);
    FakeDevice& d = add_port(jumbo);
    for (size_t size = 0; size <= 9000; size += size < 200 ? 1 : 25) {
        Buffer out = ethernet(stranger, d.mac, 0x88b5, pattern(size));
        Buffer in = ethernet(d.mac, stranger, 0x88b5, pattern(size));
        REQUIRE(fate(d, out) == "U");
        REQUIRE(got[0].bytes == tagged(out, 7));
        REQUIRE(fate(nic, tagged(in, 0xe000 | 7)) == "d");
        REQUIRE(got[0].bytes == in);
    }
}

TEST_CASE_FIXTURE(Bench, "nothing that lies behind a frame in its slot goes with it") {
    run();
    for (size_t size = 14; size < 140; ++size) {
        u8* slot = net::slot_at(b.channel.to_device, b.receiver->position());
        std::memset(slot, 0, 256);
        std::memset(nic.sender->next(), 0xee, 256);
        REQUIRE(fate(nic, ethernet(b.mac, stranger, 0x88b5, Buffer(size - 14))) == "b");
        REQUIRE(!std::memchr(slot, 0xee, 256));
    }
}

TEST_CASE_FIXTURE(Bench, "networks and VLANs stay apart") {
    FakeDevice& d = add_port(add_network(Mode::bridge, 7));
    u8 inner = add_network(Mode::internal);
    FakeDevice &e = add_port(inner), &f = add_port(inner);
    CHECK(fate(e, udp4(a.mac, e.mac, ip(10))) == "no_destination");
    CHECK(fate(e, udp6(f.mac, e.mac, ip6(1))) == "f");
    CHECK(fate(e, arp(e.mac, ip(10))) == "f");
    CHECK(fate(a, udp4(d.mac, a.mac, ip(10))) == "U");
    CHECK(fate(nic, udp4(d.mac, stranger, ip(99))) == "no_destination");

    Buffer broadcast = arp(stranger, ip(99));
    CHECK(fate(nic, tagged(broadcast, 7)) == "d");
    CHECK(fate(nic, tagged(broadcast, 0xa000)) == "abc");
    CHECK(fate(nic, tagged(broadcast, 8)) == "wrong_vlan");
    CHECK(fate(nic, tagged(tagged(broadcast, 7), 0)) == "wrong_vlan");
    for (u32 type : {0x8100, 0x88a8, 0x9100})
        CHECK(fate(a, tagged(arp(a.mac, ip(10)), 7, type)) == "wrong_vlan");
}

TEST_CASE_FIXTURE(Bench, "bad frames from either side are dropped and counted") {
    for (auto [from, mac] : {std::pair{&a, a.mac}, {&nic, stranger}}) {
        Buffer good = ipv4(b.mac, mac, ip(10), tcp, segment({}));
        Buffer good6 = ipv6(b.mac, mac, ip6(from == &a), 60, options(tcp, 8, segment({})));
        for (const Buffer& whole : {good, good6, arp(mac, ip(10))}) {
            CHECK(fate(*from, whole).contains('b'));
            for (size_t size = 1; size < whole.size(); ++size)
                REQUIRE(fate(*from, whole.part(0, size)) == "truncated");
        }
        CHECK(fate(*from, Buffer(good).add(Buffer(9))) == "b");
        CHECK(fate(*from, Buffer(good).set16(16, 40)) == "truncated");
        CHECK(fate(*from, Buffer(good).set16(16, 19)) == "malformed");
        CHECK(fate(*from, Buffer(good).set(14, 0x44)) == "malformed");
        CHECK(fate(*from, Buffer(good).set(14, 0x65)) == "malformed");
        CHECK(fate(*from, Buffer(good).set(46, 0x40)) == "malformed");
        CHECK(fate(*from, Buffer(good6).set(14, 0x40)) == "malformed");
        CHECK(fate(*from, arp(mac, ip(10)).set(15, 6)) == "malformed");

        CHECK(fate(*from, udp4(b.mac, mac, ip(10), 1514)) == "b");
        CHECK(fate(*from, udp4(b.mac, mac, ip(10), 1515)) == "oversized");
        CHECK(fate(*from, ipv4(b.mac, mac, ip(10), udp, pattern(8), 0x2000)) == "b");
        CHECK(fate(*from, ipv4(b.mac, mac, ip(10), udp, pattern(3), 1)) == "b");
        CHECK(fate(*from, ipv4(b.mac, mac, ip(10), tcp, pattern(8), 0x2000)) == "fragment");
    }
    CHECK(fate(nic, tagged(arp(stranger, ip(99)), 0).part(0, 17)) == "truncated");
    CHECK(fate(nic, udp4(b.mac, everyone, ip(99))) == "malformed");
    b.channel.device.frame_limit = 100;
    CHECK(fate(a, udp4(b.mac, a.mac, ip(10), 101)) == "");
    CHECK(b.drops(Drop::oversized) == 1);
}

TEST_CASE_FIXTURE(Bench, "offloads pass to a receiver that takes them") {
    FakeDevice& d = add_port(add_network(Mode::bridge, 7));
    Packet large = offloaded(ipv4(stranger, d.mac, ip(10), tcp, segment(pattern(65000))), 1448);
    REQUIRE(fate(d, large) == "U");
    Packet sent = got.at(0);
    CHECK(sent.bytes == tagged(large.bytes, 7));
    CHECK(sent.work.offloads == (Offloads::checksum | Offloads::tcp4));
    CHECK(sent.work.network_start == 18);
    CHECK(sent.work.checksum_start == 38);
    CHECK(sent.work.payload_start == 70);

    std::swap_ranges(&sent.bytes[0], &sent.bytes[6], &sent.bytes[6]);
    REQUIRE(fate(nic, sent) == "d");
    CHECK(got[0].work.checksum_start == 34);
    CHECK(got[0].work.payload_start == 66);

    // Only a NIC's word counts.
    REQUIRE(fate(nic, {udp4(b.mac, stranger, ip(99)), {.is_verified = 1}}) == "b");
    CHECK(got[0].work.is_verified);
    REQUIRE(fate(a, {udp4(b.mac, a.mac, ip(10)), {.is_verified = 1}}) == "b");
    CHECK(!got[0].work.is_verified);
}

TEST_CASE_FIXTURE(Bench, "checksums and segments are made for a receiver that cannot") {
    b.channel.device.offloads = Offloads::none;
    for (auto [size, piece] :
         {std::pair<u32, u16>{65000, 1428}, {2001, 1000}, {999, 999}, {9, 1}}) {
        Buffer payload = pattern(size);
        for (const Buffer& whole : {ipv4(b.mac, a.mac, ip(10), tcp, segment(payload)),
                                    ipv6(b.mac, a.mac, ip6(1), tcp, segment(payload))}) {
            REQUIRE(fate(a, offloaded(whole, piece)) == "b");
            REQUIRE(got.size() == (size + piece - 1) / piece);
            u32 at = transport_start(whole), number = 0;
            Buffer joined;
            for (const auto& [bytes, work] : got) {
                bool is_first = number == 0, is_last = number + 1 == got.size();
                CHECK(work.offloads == Offloads::none);
                CHECK(has_right_checksums(bytes));
                CHECK(bytes.get16(at == 34 ? 16 : 18) == bytes.size() - (at == 34 ? 14 : 54));
                CHECK((at != 34 || bytes.get16(18) == u16(0xfffe + number)));
                CHECK(bytes.get32(at + 4) == u32(first_sequence + joined.size()));
                CHECK(bytes[at + 13] == (0x10 | (is_first ? 0x80 : 0) | (is_last ? 9 : 0)));
                joined.add(bytes.part(at + 32));
                ++number;
            }
            CHECK(joined == payload);
        }
    }

    // A sum of 0 is written as all ones.
    Packet zero = offloaded(udp4(b.mac, a.mac, ip(10)).set16(42, 0));
    zero.bytes.set16(42, ~zero.bytes.part(34).sum());
    REQUIRE(fate(a, zero) == "b");
    CHECK(got[0].bytes.get16(40) == 0xffff);
}

TEST_CASE_FIXTURE(Bench, "more segments than the queue holds go out as room comes, each once") {
    Buffer payload = pattern(60000), joined;
    run();
    a.send(offloaded(ipv4(stranger, a.mac, ip(10), tcp, segment(payload)), 36));
    for (int round = 0; round < 10; ++round) {
        run();
        for (const Packet& packet : nic.take()) {
            REQUIRE(packet.work.offloads == Offloads::checksum);
            joined.add(packet.bytes.part(66));
        }
    }
    CHECK(joined == payload);
    CHECK(a.counters.frames_in == 1);
}

TEST_CASE_FIXTURE(Bench, "offloads that make no sense are refused") {
    Buffer whole = ipv4(b.mac, a.mac, ip(10), tcp, segment(pattern(5000)));
    auto with = [&](auto change) {
        Packet packet = offloaded(whole, 1000);
        change(packet.work);
        return fate(a, packet);
    };
    CHECK(with([](auto&) {}) == "b");
    CHECK(with([](auto& work) { work.segment_size = 0; }) == "malformed");
    CHECK(with([](auto& work) { work.segment_size = 2; }) == "malformed");
    CHECK(with([](auto& work) { work.segment_size = 1449; }) == "oversized");
    CHECK(with([](auto& work) { work.checksum_start = 14; }) == "malformed");
    CHECK(with([](auto& work) { work.offloads = all_offloads; }) == "malformed");
    CHECK(with([](auto& work) { work.offloads = Offloads::tcp6; }) == "malformed");
    CHECK(with([](auto& work) { work.offloads = Offloads::checksum; }) == "oversized");
    CHECK(fate(a, offloaded(udp4(b.mac, a.mac, ip(10), 3000), 1000)) == "malformed");
    CHECK(fate(a, offloaded(Buffer(whole).set(20, 0x20), 1000)) == "malformed");
    CHECK(fate(a, {udp4(b.mac, a.mac, ip(10)),
                   {.offloads = Offloads::checksum, .checksum_start = 63}}) == "malformed");
}

TEST_CASE_FIXTURE(Bench, "a tunnel's inner checksum is done") {
    Packet inner = offloaded(ipv4(stranger, stranger, ip(7), tcp, segment(pattern(301))));
    inner.work.checksum_start += 50;
    Buffer outer = ipv4(b.mac, a.mac, ip(10), udp, datagram(1, 4789, Buffer(8).add(inner.bytes)));
    REQUIRE(fate(a, {outer, inner.work}) == "b");
    CHECK(got[0].work.offloads == Offloads::none);
    CHECK(has_right_checksums(got[0].bytes.part(50)));
}

TEST_CASE_FIXTURE(Bench, "the gateway gets what is for it, from inside and outside") {
    u8 nat = add_network(Mode::nat), far = add_network(Mode::nat, 9);
    FakeDevice &d = add_port(nat, ip(10)), &e = add_port(nat, ip(11));
    Mac inside = netsvc::gateway_mac(start.networks[nat]);
    start.networks[far].mtu = 1400;
    CHECK(fate(d, udp4(inside, d.mac, ip(10))) == "G");
    CHECK(gateway.calls.at(0).number == d.number);
    CHECK(fate(d, arp(d.mac, ip(10))) == "eG");
    CHECK(fate(d, dhcp_request(d.mac, d.mac)) == "G");
    CHECK(fate(d, udp4(e.mac, d.mac, ip(10))) == "e");
    CHECK(fate(d, udp4(stranger, d.mac, ip(10))) == "no_destination");
    CHECK(fate(d, udp6(inside, d.mac, ip6(1))) == "unsupported");

    CHECK(gateway.links[nat]);
    Buffer answer = udp4(nic.mac, stranger, ip(99));
    CHECK(fate(nic, tagged(answer, 9)) == "G");
    CHECK(gateway.calls.at(0).is_outside);
    CHECK(gateway.calls[0].number == far);
    CHECK(gateway.calls[0].bytes == answer);
    CHECK(fate(nic, tagged(udp4(nic.mac, stranger, ip(99), 1514), 9)) == "G");
    CHECK(fate(nic, arp(stranger, ip(99))) == "abcG");
    CHECK(fate(a, udp4(nic.mac, a.mac, ip(10))) == "G");
    CHECK(gateway.calls.at(0).number == nat);

    gateway.relay = [&](netsvc::Frame&) {
        gateway.wires->drop_from_outside(nat, Drop::no_flow);
        return netsvc::Fate::done;
    };
    CHECK(fate(a, udp4(nic.mac, a.mac, ip(10))) == "Gno_flow");
    CHECK(nic.drops(Drop::no_flow) == 0);
    CHECK(fate(nic, answer) == "Gno_flow");

    // Its outside is a station on the bridge.
    for (auto [to, outcome] : {std::pair{stranger, "UG"}, {b.mac, "bG"}, {everyone, "abcUG"}}) {
        gateway.relay = [&, mac = to](netsvc::Frame& frame) {
            frame.ethernet().destination = mac;
            return gateway.wires->to_outside(nat, frame);
        };
        CHECK(fate(d, udp4(inside, d.mac, ip(10))) == outcome);
        CHECK(got[0].bytes == udp4(to, d.mac, ip(10)));
    }

    gateway.relay = [&](netsvc::Frame&) {
        gateway.deadline = now + second;
        return netsvc::Fate::done;
    };
    fate(nic, answer);
    u32 runs = gateway.timer_runs;
    advance(second);
    CHECK(gateway.timer_runs == runs + 1);
    CHECK(deadline == never);
    nic.set_speed(0);
    run();
    CHECK(!gateway.links[far]);
}

TEST_CASE_FIXTURE(Bench, "an outside with sockets gets IPv6, and they wait for the uplink alone") {
    u8 nat = add_network(Mode::nat);
    start.socket_clients[start.socket_client_count++].network = nat;
    CHECK(fate(nic, udp6(nic.mac, stranger, ip6(1))) == "G");
    CHECK(fate(nic, udp6(Mac{{0x33, 0x33, 0, 0, 0, 1}}, stranger, ip6(1))) == "abcG");

    auto flood = [&](Mac to) {
        Buffer bytes = udp4(to, nic.mac, ip(99), 1500);
        netsvc::Frame frame = netsvc::Frame::of(bytes);
        u32 count = 0;
        while (count < 1000 && gateway.wires->from_client(0, nat, frame) == netsvc::Fate::done)
            ++count;
        deadline = now;
        run();
        return count;
    };
    CHECK(flood(b.mac) == 1000);
    CHECK(b.drops(Drop::receiver_full) > 0);

    u32 count = flood(stranger);
    CHECK(!gateway.wires->has_room_for_client(0));
    CHECK(nic.take().size() == count);
    CHECK(step());  // The driver has signalled.
    CHECK(gateway.wires->has_room_for_client(0));
    CHECK(nic.drops(Drop::receiver_full) == 0);
}

TEST_CASE_FIXTURE(Bench, "sockets learn whether the NIC segments, and their large frames wait") {
    u8 nat = add_network(Mode::nat);
    start.socket_clients[start.socket_client_count++].network = nat;
    run();
    using enum net::Offloads;
    auto& wires = *gateway.wires;
    nic.channel.device.offloads = checksum | tcp4;
    CHECK(wires.has_segmentation(nat, tcp4, 1460));
    CHECK((!wires.has_segmentation(nat, tcp6, 1440) && !wires.has_segmentation(nat, tcp4, 128)));

    Buffer bytes = udp4(stranger, nic.mac, ip(99), 1500);
    bytes.resize(60'000);
    netsvc::Frame frame = netsvc::Frame::of(bytes);
    frame.work = {60'000, checksum | tcp4, false, 34, 16, 1460, 14, 54};
    u32 count = 0;
    while (count < 100 && wires.from_client(0, nat, frame) == netsvc::Fate::done)
        ++count;
    CHECK((count > 1 && count < 100 && nic.drops(Drop::receiver_full) == 0));
}

TEST_CASE_FIXTURE(Bench, "a batch takes one signal, and only for a receiver that sleeps") {
    run();
    for (bool sleeps : {true, false}) {
        u32 before = b.wakeups;
        for (int count = 0; count < 50; ++count)
            a.send(udp4(b.mac, a.mac, ip(10)));
        run();
        CHECK(b.wakeups == before + sleeps);
        CHECK(b.take().size() == 50);
    }
}

TEST_CASE_FIXTURE(Bench, "a bridge's only guest follows the uplink, but not through a restart") {
    FakeDevice& d = add_port(add_network(Mode::bridge, 7));
    nic.channel.statistics.missed = 3;
    run();
    CHECK(control.uplinks[0].speed == 1000);
    CHECK(control.uplinks[0].mac == nic.mac);
    CHECK(control.uplinks[0].statistics.missed == 3);
    CHECK(control.ports[d.number].is_up);

    u32 wakeups = d.wakeups;
    nic.set_speed(0);
    advance(2 * second);
    CHECK(fate(a, udp4(stranger, a.mac, ip(10))) == "");
    CHECK(nic.drops(Drop::link_down) == 1);
    nic.restart();
    advance(10 * second);
    CHECK(d.channel.service.speed != 0);
    CHECK(d.wakeups == wakeups);

    nic.set_speed(0);
    advance(3 * second);
    CHECK(d.channel.service.speed == 0);
    CHECK(d.wakeups == wakeups + 1);
    CHECK(a.channel.service.speed != 0);
    boot();
    run();
    CHECK(d.channel.service.speed == 0);
    nic.restart();
    run();
    CHECK(d.channel.service.speed != 0);
}

TEST_CASE_FIXTURE(Bench, "either end goes on after a restart, whatever the indices were left as") {
    auto works = [&] {
        return fate(a, udp4(b.mac, a.mac, ip(10))) == "b" &&
               fate(b, udp4(a.mac, b.mac, ip(11))) == "a" && got.size() == 1;
    };
    REQUIRE(works());
    for (u32 offset : {1u, 300u, 513u, 1u << 31, ~0u, ~0u - 600}) {
        for (net::Queue* queue : {&b.channel.to_service, &b.channel.to_device}) {
            for (Progress* progress : {&queue->produced, &queue->consumed}) {
                progress->index += offset;
                b.signal_if(true);
                for (int count = 0; count < 3; ++count)
                    a.send(udp4(b.mac, a.mac, ip(10)));
                advance(second);
                b.set_speed(0);
                run();
                b.restart();
                run();
                b.take();
                a.take();
                REQUIRE(works());
            }
        }
    }
    CHECK(b.drops(Drop::garbled) > 0);

    // What was in a receiver's queue stays there, and is not overwritten.
    for (int life = 0; life < 3; ++life) {
        for (int count = 0; count < 300; ++count)
            a.send(udp4(b.mac, a.mac, ip(10), 100 + life));
        advance(second);
        boot();
    }
    auto packets = b.take();
    CHECK(packets.size() <= net::slot_count);
    CHECK(packets.at(299).bytes.size() == 100);
    CHECK(packets.at(300).bytes.size() == 101);
    CHECK(works());
}

TEST_CASE_FIXTURE(Bench, "each kind of trouble is logged only now and then") {
    static std::vector<std::string> lines;
    log_sink = [](std::string_view line) { lines.emplace_back(line); };
    for (int minute = 0; minute < 15; ++minute) {
        fate(a, udp4(b.mac, c.mac, ip(10)));
        fate(nic, udp4(stranger, stranger, ip(99)));
        advance(60 * second);
    }
    log_sink = nullptr;
    REQUIRE(lines.size() == 2);
    CHECK(lines[0].starts_with("guest/0: dropped a frame (foreign_mac): "));
}

}  // namespace cairn::test
