// TCP against peers that tests play by hand, and between the two guests over a bad link.
#include "test/host/stack/bench.hpp"
#include "test/hostile/random.hpp"
#include <set>

namespace cairn::test {
namespace {

/// The test is the peer of one of the vault's connections.
struct Call : Booted {
    void open(Address remote, u16 segment_size = 1440) {
        connection = &connect(vault(), {remote, 443});
        Ip first = only();
        ends = first.ends();
        theirs = first.tcp_header().sequence + 1;
        Buffer option{2, 4, u8(segment_size >> 8), u8(segment_size)};
        receive(tcp_between(ends.remote, ends.local,
                            {syn | ack, ours - 1, theirs, {}, 0xffff, option}));
        REQUIRE(only().tcp_header().flags == ack);
        REQUIRE(connection->is_open);
    }

    Ip next(u8 flags, const Buffer& data = {}) const {
        return tcp_between(ends.remote, ends.local, {flags, ours, theirs, data});
    }

    Connection* connection = nullptr;
    Ends ends{};
    u32 ours = 5000, theirs = 0;  ///< The next sequence numbers.
};

TEST_CASE_FIXTURE(Call, "a connection keeps its port through TIME-WAIT, and then leaves nothing") {
    open(each_version().far);
    connection->outgoing = pattern(100);
    connection->is_shut_down = true;
    Ip last = only();
    CHECK((last.data() == pattern(100) && last.tcp_header().flags & fin));
    theirs += 101;
    CHECK(answer_to(next(ack | fin, pattern(50))).tcp_header().acknowledgement == ours + 51);
    CHECK((connection->received == pattern(50) && connection->has_fin));

    pass(59 * second);
    CHECK(vault().space.control.waiting == 1);
    CHECK(!claim(safe(), CAIRN_TCP, ends.local.port));
    pass(2 * second);
    CHECK((vault().space.control.waiting == 0 && vault().space.arena.used() == 0));
    CHECK(claim(safe(), CAIRN_TCP, ends.local.port));
}

TEST_CASE_FIXTURE(Call, "a connection that rests still times out while another is busy") {
    open(far4);
    connect(vault(), {far4, 444});
    in(vault(), [&] {
        connection->is_open = false;
        tcp_close(connection->pcb);
    });
    SUBCASE("from one beat") {}
    SUBCASE("from the next") {
        pass(50 * millisecond);
    }
    ++theirs;
    receive(next(ack));
    pass(59 * second);
    CHECK(connection->pcb);
    pass(3 * second);
    CHECK(!connection->pcb);
}

TEST_CASE_FIXTURE(Call, "an idle connection needs no timer") {
    open(far4);
    pass(second);
    CHECK(serve() == deadline());
}

TEST_CASE_FIXTURE(Booted,
                  "first sequence numbers tell nothing about others, in this life or the next") {
    auto first_number = [&](u16 port) {
        connect(vault(), {far4, 443}, port);
        return u32{only().tcp_header().sequence};
    };
    std::set<u32> steps;
    u32 first = first_number(1000);
    for (u16 port = 1001; port <= 1100; ++port)
        steps.insert((first_number(port) - first) >> 20);
    CHECK(steps.size() > 90);

    now -= 3 * second;
    boot_and_settle();
    CHECK(first_number(1000) != first);
}

TEST_CASE_FIXTURE(Booted, "a connect backs off, and gives up after about two minutes") {
    Connection& connection = connect(vault(), {far4, 443});
    pass(120 * second);
    CHECK(sent().size() == 7);
    CHECK(!connection.ending);
    pass(10 * second);
    CHECK((connection.ending == ERR_ABRT && vault().space.arena.used() == 0));
}

TEST_CASE_FIXTURE(Booted,
                  "a connect fails at an ICMP error that knows its number, or a silent neighbour") {
    const Version& ip = each_version();
    Connection& refused = connect(vault(), {ip.far, 443});
    Ip first = only(), guess = first;
    guess.tcp_header().sequence = first.tcp_header().sequence + 1;
    receive(error_about(guess, ip.near, ip.unreachable, 0));
    CHECK(!refused.error);
    receive(error_about(first, ip.near, ip.unreachable, 0));
    CHECK(refused.error == Errno::network_unreachable);

    answers_arp = answers_discovery = false;
    Connection& unheard = connect(vault(), {ip.near, 443});
    pass(4 * second);
    CHECK((unheard.error == Errno::host_unreachable && vault().space.arena.used() == 0));
}

TEST_CASE_FIXTURE(Call, "an open connection ends only at a reset with the exact number") {
    const Version& ip = each_version();
    open(ip.far);
    connection->outgoing = pattern(10);
    receive(error_about(only(), ip.far, ip.unreachable, ip.no_port));
    for (u8 flags : {rst, syn})
        CHECK(
            answer_to(tcp_between(ends.remote, ends.local, {flags, ours + 1})).tcp_header().flags ==
            ack);
    Ip damaged = next(rst);
    damaged.tcp_header().urgent = 1;
    CHECK(is_dropped(damaged, Drop::bad_checksum));
    CHECK(!connection->ending);
    receive(next(rst));
    CHECK(connection->ending == ERR_RST);
}

TEST_CASE_FIXTURE(Call, "a segment with one wrong number changes nothing") {
    open(far4);
    constexpr u32 wild = 1 << 28;
    for (const Segment& guess : {Segment{ack, ours + wild, theirs, {}, 0},
                                 {ack, ours + 1, theirs + wild, {}, 0},
                                 {0, ours, theirs, pattern(9)}})
        CHECK(is_ignored(tcp_between(ends.remote, ends.local, guess)));
    for (u32 number : {theirs + 1, theirs - wild}) {
        Ip guess = tcp_between(ends.remote, ends.local, {ack, ours, number, pattern(9), 0});
        CHECK(answer_to(guess).tcp_header().acknowledgement == ours);
    }
    connection->outgoing = pattern(100);
    CHECK((only().data() == pattern(100) && connection->received.empty()));
}

TEST_CASE_FIXTURE(
    Call, "the segments of a turn get one acknowledgement, and those after a gap one each") {
    open(far4);
    for (u32 count = 0; count < 9; ++count, ours += 1000)
        receive(next(ack, pattern(1000)));
    CHECK(only().tcp_header().acknowledgement == ours);
    for (u32 count = 0; count < 3; ++count) {
        ours += 1000;
        receive(next(ack, pattern(1000)));
    }
    serve();
    CHECK(sent().size() == 3);
}

TEST_CASE_FIXTURE(Call,
                  "after a probe, acknowledgements and a reset still lie in the closed window") {
    open(far4);
    receive(tcp_between(ends.remote, ends.local, {ack, ours, theirs, {}, 0}));
    connection->outgoing = pattern(100);
    pass(second);
    REQUIRE(sent().at(0).data().size() == 1);

    receive(tcp_between(ends.remote, ends.local, {ack, ours, theirs, pattern(10), 0}));
    pass(second / 10);
    in(vault(), [&] { tcp_abort(connection->pcb); });
    std::vector<Ip> packets = sent();
    REQUIRE(packets.size() >= 2);
    for (Ip& packet : packets)
        CHECK(packet.tcp_header().sequence == theirs);
    CHECK(packets.back().tcp_header().flags == (rst | ack));
}

TEST_CASE_FIXTURE(Call, "no number of errors about its path ends a connection") {
    open(far4);
    connection->outgoing = pattern(10);
    Ip packet = only();
    for (u32 narrower = 1400; narrower > 1300; --narrower)
        receive(error_about(packet, near4, 3, 4, narrower));
    pass(5 * second);
    CHECK(!connection->ending);
}

TEST_CASE_FIXTURE(Call, "segments that were too large for their path are sent again in pieces") {
    const Version& ip = each_version();
    open(ip.far);
    connection->outgoing = pattern(20'000);
    serve();
    Ip large = sent().at(0);
    CHECK(large.data().size() == 1440);
    receive(ip.own.is_ipv4() ? error_about(large, ip.near, 3, 4, 1300)
                             : error_about(large, ip.near, 2, 0, 1300));
    Buffer arrived_data;
    while (arrived_data.size() < 20'000) {
        serve();
        std::vector<Ip> packets = sent();
        REQUIRE(!packets.empty());
        for (Ip& packet : packets) {
            REQUIRE((packet.is_right() && ip.header_size + packet.bytes.size() <= 1300));
            REQUIRE(packet.tcp_header().sequence == theirs);
            arrived_data = joined(arrived_data, packet.data());
            theirs += u32(packet.data().size());
        }
        receive(next(ack));
    }
    CHECK(arrived_data == pattern(20'000));
}

TEST_CASE_FIXTURE(Call, "a peer cannot make segments tiny, at first or later") {
    open(far4, 1);
    connection->outgoing = pattern(100);
    CHECK(only().data().size() == 100);
    receive(tcp_between(ends.remote, ends.local, {ack, ours, theirs, {}, 0xffff, {2, 4, 0, 1}}));
    CHECK(connection->pcb->mss == 128);
}

TEST_CASE_FIXTURE(Call, "after a restart, the peer's next segment gets a reset") {
    open(each_version().far);
    boot_and_settle();
    TcpHeader reset = answer_to(next(ack)).tcp_header();
    CHECK((reset.flags == rst && reset.sequence == theirs));
    CHECK(is_ignored(next(rst)));
}

TEST_CASE_FIXTURE(Call, "a connection ends with its address, but outlasts a link that was down") {
    open(far6);
    set_link(false);
    pass(5 * second);
    set_link(true);
    pass(5 * second);
    CHECK(!connection->ending);
    receive(discovery::advertise_router(router6, 9000, discovery::prefix(own6, 0, 0)));
    pass(7201 * second);
    CHECK((connection->ending == ERR_ABRT && vault().space.arena.used() == 0));
}

TEST_CASE_FIXTURE(Call, "clearing a namespace resets its connections, and gives all back") {
    open(far4);
    connection->outgoing = pattern(1000);
    only();
    in(vault(), [] { vault().space.clear(); });
    CHECK(only().tcp_header().flags == (rst | ack));
    CHECK((!connection->ending && vault().space.arena.used() == 0));
    CHECK(claim(safe(), CAIRN_TCP, ends.local.port));
}

TEST_CASE_FIXTURE(Booted, "a flood of SYNs takes bounded room, and shuts out no prompt client") {
    const Version& ip = each_version();
    listen(vault(), 80);
    size_t idle = vault().space.arena.used();
    SocketAddress server{ip.own, 80}, client{ip.near, 999};
    u16 port = 1000;
    auto flood = [&](u32 count) {
        while (count-- != 0)
            receive(tcp_between({ip.far, ++port}, server, {syn}));
        serve();
        sent();
    };
    flood(3000);
    CHECK((vault().space.control.waiting == 128 && !vault().space.arena.is_tight()));
    u32 number = answer_to(tcp_between(client, server, {syn, 10})).tcp_header().sequence;
    flood(100);
    receive(tcp_between(client, server, {ack, 11, number + 1}));
    REQUIRE(vault().connections.size() == 1);
    receive(tcp_between(client, server, {rst, 11}));
    pass(30 * second);
    CHECK(vault().space.arena.used() == idle);
}

/// Each guest sees the other at the far address.
struct Link : Booted {
    void run(u64 drop_one_in, u64 most_delay) {
        for (Ip& packet : sent()) {
            std::swap(packet.source, packet.destination);  // The checksum stays right.
            packet.to = packet.from = {};
            for (u32 copies = random.one_in(drop_one_in) ? 0 : 1 + random.one_in(50); copies != 0;
                 --copies)
                under_way.emplace(now + millisecond + random.below(most_delay), packet);
        }
        u64 due = serve();
        if (is_quiet())
            now = under_way.empty() ? due : std::min(due, under_way.begin()->first);
        while (!under_way.empty() && under_way.begin()->first <= now)
            receive(under_way.extract(under_way.begin()).mapped());
    }

    Random random{1};
    std::multimap<u64, Ip> under_way;
};

TEST_CASE_FIXTURE(Link, "transfers complete over a link that drops, repeats and reorders") {
    const Version& ip = each_version();
    listen(safe(), 80);
    size_t idle = safe().space.arena.used();
    Buffer data = pattern(200'000);
    for (u32 count = 0; count < 3; ++count)
        connect(vault(), {ip.far, 80});

    u64 end = now + 600 * second;
    do {
        REQUIRE(now < end);
        for (Guest* guest : {&vault(), &safe()}) {
            for (Connection& connection : guest->connections) {
                if (!std::exchange(connection.is_shut_down, true))
                    connection.outgoing = data;
            }
        }
        is_full = random.one_in(20);
        run(20, 3 * millisecond);
    } while (vault().space.arena.used() != 0 || safe().space.arena.used() != idle);

    REQUIRE(safe().connections.size() == 3);
    for (Guest* guest : {&vault(), &safe()}) {
        for (const Connection& connection : guest->connections)
            CHECK((connection.received == data && connection.has_fin));
    }
}

TEST_CASE_FIXTURE(Booted, "a transfer on loopback needs no timer, and leaves the wire alone") {
    in(vault(), [] { vault().listen(80); });
    Connection& client = connect(vault(), {each_version().loopback, 80});
    client.outgoing = pattern(1'000'000);
    client.is_shut_down = true;
    serve();
    CHECK(
        (vault().connections.at(1).received == client.outgoing && vault().connections[1].has_fin));
    CHECK(is_quiet());
}

}  // namespace
}  // namespace cairn::test
