#include "test/host/sockets/bench.hpp"

using namespace cairn;
using namespace cairn::test;

TEST_CASE("a connection carries both streams at once, ends in order, and leaves nothing behind") {
    for (const string& path : all_paths) {
        CAPTURE(path);
        SocketBench it;
        auto [client, server] = it.connect(path);
        CHECK((client->remote == at(path, 80) && server->local.port == 80));
        CHECK(server->remote == at(path, client->local.port));

        const string question = noise(700'001, 1), answer = noise(300'007, 2);
        client->unsent = question;
        server->unsent = answer;
        CHECK(it.comes_true([&] {
            return client->acknowledged == question.size() && server->acknowledged == answer.size();
        }));
        CHECK((server->received == question && client->received == answer));

        it.vault.tell(*client, CAIRN_SHUTDOWN);
        CHECK(it.carries(server, client, "last words"));
        CHECK((server->has_end && !client->has_end && !server->ending));
        it.host_at(path).close(*server);
        it.run();
        CHECK((client->has_end && client->ending == 0U && server->is_closed));
        it.vault.close(*client);
        it.elapse(61 * it.second);
        CHECK((it.is_at_baseline(it.vault) && it.is_at_baseline(it.world)));
        CHECK(it.departed.empty() == (&it.host_at(path) == &it.vault));
    }
}

TEST_CASE("on a sound link, no transfer waits for a timer") {
    for (const string& path : all_paths) {
        CAPTURE(path);
        SocketBench it;
        auto [client, server] = it.connect(path);
        it.vault.configure(client, {.flags = CAIRN_NO_DELAY});
        for (size_t size : {1, 1460, 2049, 16'001, 65'536, 1'000'000}) {
            client->unsent = noise(size);
            it.run();
            CHECK(std::exchange(server->received, "").size() == size);
        }
    }
}

TEST_CASE("streams arrive whole over a link that drops, repeats and reorders") {
    for (u64 seed = 1; seed <= 4; ++seed) {
        SocketBench it;
        auto [client, server] = it.connect(seed % 2 ? there4 : there6);
        it.spoiler.emplace(seed);
        it.world.scatters = seed > 2;
        it.nic_cuts = seed != 4;
        const string question = noise(400'000, 1), answer = noise(400'000, 2);
        client->unsent = question;
        CHECK(it.carries(server, client, answer));
        CHECK(it.comes_true([&] { return client->unsent.empty(); }));
        it.vault.close(*client);
        CHECK(it.comes_true([&] { return server->has_end; }));
        CHECK(server->received == question);
    }
}

TEST_CASE("a reader that stops holds up its own sender only, and loses no byte") {
    for (const string& path : all_paths) {
        CAPTURE(path);
        SocketBench it;
        auto [client, server] = it.connect(path);
        auto other = it.connect(path, 81);
        const string data = noise(200'000);
        server->grants = false;
        client->unsent = data;
        it.run();
        it.vault.tell(*client, CAIRN_SHUTDOWN);
        it.elapse(600 * it.second);
        CHECK((server->received.size() > 65'000 && !server->has_end && !client->ending));
        CHECK(
            (it.carries(other.client, other.server, "past") && it.carries(server, client, "back")));

        for (u32 step = 1; step < 100'000; step *= 3) {
            it.host_at(path).grant(*server, step);
            it.elapse(it.second);
        }
        it.host_at(path).grant(*server, 100'000);
        it.run();
        CHECK((server->received == data && server->has_end));
    }
}

TEST_CASE("two ends that are both full fall silent, and go on when they are read") {
    for (const string& path : all_paths) {
        SocketBench it;
        auto [client, server] = it.connect(path);
        client->grants = server->grants = false;
        client->unsent = server->unsent = noise(100'000);
        it.elapse(100 * it.second);
        CHECK(it.vault.shown().counters.frames_in < 400);
        it.vault.grant(*client, 50'000);
        it.host_at(path).grant(*server, 50'000);
        it.run();
        CHECK((client->received == noise(100'000) && server->received == noise(100'000)));
    }
}

TEST_CASE("a guest that leaves its events unread loses none, even when its arena is full") {
    SocketBench it{{anything}, 128};
    std::vector<SocketBench::Connection> all;
    while (all.size() < 100)
        all.push_back(it.connect(there4));
    it.vault.reads_events = false;
    for (u64 seed = 0; auto& [client, server] : all)
        server->unsent = noise(60'000, ++seed);
    it.elapse(3 * it.second);
    CHECK(it.vault.shown().buffered > MiB);

    it.vault.reads_events = true;
    for (u64 seed = 0; auto& each : all) {
        it.comes_true([&] { return each.client->received.size() >= 60'000; });
        CHECK(each.client->received == noise(60'000, ++seed));
    }
}

TEST_CASE("a full uplink holds streams back and loses nothing") {
    SocketBench it;
    auto [client, server] = it.connect(there4);
    it.set_full(true);
    client->unsent = noise(100'000);
    it.elapse(it.second / 10);
    CHECK(server->received.empty());
    it.set_full(false);
    it.run();
    CHECK(server->received == noise(100'000));
}

TEST_CASE("a close delivers what was sent before it") {
    for (const string& path : all_paths) {
        SocketBench it;
        auto [client, server] = it.connect(path);
        server->grants = false;
        client->unsent = noise(100'000);
        it.run();
        it.vault.close(*client);
        it.elapse(100 * it.second);
        CHECK(!client->is_closed);
        it.host_at(path).grant(*server, 50'000);
        CHECK(it.comes_true([&] { return client->is_closed; }));
        CHECK((server->received == noise(100'000) && server->has_end && !server->ending));
    }
}

TEST_CASE("an answer that comes long after the peer's end is repeated if it is lost") {
    SocketBench it;
    auto [client, server] = it.connect(there4);
    it.world.tell(*server, CAIRN_SHUTDOWN);
    it.elapse(300 * it.second);
    it.reflects = false;
    client->unsent = "late";
    it.run();
    it.vault.close(*client);
    it.elapse(it.second);
    it.reflects = true;
    CHECK(it.comes_true([&] { return server->ending.has_value(); }));
    CHECK((server->received == "late" && server->ending == 0U));
}

TEST_CASE("a closed socket does not wait for ever for a peer that takes nothing") {
    SocketBench it;
    auto [client, server] = it.connect(there4);
    server->grants = false;
    client->unsent = noise(100'000);
    it.run();
    it.vault.close(*client);
    it.elapse(140 * it.second);
    CHECK((it.is_at_baseline(it.vault) && server->ending == u32{ECONNRESET}));
}

TEST_CASE("a peer learns of a reset as it would from Linux") {
    for (const string& path : all_paths) {
        CAPTURE(path);
        SocketBench it;
        auto aborted = it.connect(path), closed = it.connect(path), dropped = it.connect(path);
        it.vault.close(*aborted.client, true);
        it.vault.close(*closed.client);
        CHECK(it.vault.call(dropped.client, CAIRN_DISCONNECT) == 0);
        CHECK(aborted.server->ending == u32{ECONNRESET});
        CHECK((dropped.server->ending == u32{ECONNRESET} && !dropped.client->ending));
        CHECK((closed.server->has_end && !closed.server->ending));

        for (u64 size : {5, 10}) {
            closed.server->unsent = "hello";
            it.run();
            CHECK((closed.server->ending == u32{EPIPE} && closed.server->acknowledged == size));
        }
    }
}

TEST_CASE("a socket that was refused can connect again") {
    for (const string& path : all_paths) {
        CAPTURE(path);
        SocketBench it;
        Handle client = it.dial(it.vault, path, 80);
        CHECK(client->ending == u32{ECONNREFUSED});
        CHECK(it.vault.call(client, CAIRN_DISCONNECT) == 0);
        Handle listener = it.listener(it.host_at(path), "::", 80);
        CHECK(it.vault.call(client, CAIRN_CONNECT, at(path, 80)) == 0);
        CHECK(it.vault.call(client, CAIRN_CONNECT, at(path, 80)) == EISCONN);
        CHECK(it.carries(client, it.accept(it.host_at(path), listener), "hello"));
    }
}

TEST_CASE("silence ends a connection when its options say") {
    SocketBench it;
    auto idle = it.connect(there4), kept = it.connect(there4), impatient = it.connect(there4);
    it.vault.configure(kept.client, {.flags = CAIRN_KEEP_ALIVE});
    it.elapse(100 * it.second);
    it.vault.configure(kept.client, {.flags = CAIRN_KEEP_ALIVE,
                                     .keep_idle_seconds = 10,
                                     .keep_interval_seconds = 2,
                                     .keep_count = 3});
    it.vault.configure(impatient.client, {.user_timeout_ms = 5000});
    it.elapse(100 * it.second);
    CHECK((!kept.client->ending && !impatient.client->ending));

    it.reflects = false;
    impatient.client->unsent = "hello";
    Handle connecting = it.dial(it.vault, there4, 80);
    CHECK(it.vault.call(connecting, CAIRN_CONNECT, at(there4, 80)) == EALREADY);
    it.elapse(4 * it.second);
    CHECK((!kept.client->ending && !impatient.client->ending));
    it.elapse(13 * it.second);
    CHECK((kept.client->ending == u32{ETIMEDOUT} && impatient.client->ending == u32{ETIMEDOUT}));
    CHECK((impatient.client->acknowledged == 5 && !connecting->ending));
    it.elapse(115 * it.second);
    CHECK((connecting->ending == u32{ETIMEDOUT} && !idle.client->ending));
}

TEST_CASE("a listener keeps one more than its backlog, and the others get in later") {
    for (const string& path : all_paths) {
        CAPTURE(path);
        SocketBench it;
        Machine::Guest& host = it.host_at(path);
        Handle listener = it.listener(host, "::", 80);
        CHECK(host.call(listener, CAIRN_LISTEN, {}, 1) == 0);
        Handle clients[] = {it.dial(it.vault, path, 80), it.dial(it.vault, path, 80),
                            it.dial(it.vault, path, 80)};
        it.elapse(2 * it.second);
        CHECK((listener->arrivals.size() == 2 && !clients[2]->is_connected));
        it.accept(host, listener);
        CHECK(it.comes_true([&] { return clients[2]->is_connected; }));
        CHECK(listener->arrivals.size() == 2);
    }
}

TEST_CASE("a reply comes after all that earlier requests have caused on loopback") {
    SocketBench it;
    auto [client, server] = it.connect("127.0.0.1");
    Handle probe = it.vault.open(CAIRN_UDP);
    client->unsent = noise(60'000);
    it.vault.run();
    it.vault.tell(*client, CAIRN_SHUTDOWN);
    u32 tag = it.vault.start_call(probe, CAIRN_DISCONNECT);
    for (it.vault.run(); !it.vault.outcomes.contains(tag); it.vault.run())
        it.turn();
    CHECK((server->received.size() == 60'000 && server->has_end));
}

TEST_CASE("a peer that takes back its window still gets all of the stream before its end") {
    SocketBench it;
    it.reflects = false;
    Handle client = it.dial(it.vault, there4, 80);
    u32 start = it.departed.back().tcp_header().sequence + 1, taken = 0;
    auto answer = [&](u8 flags, u32 sequence, u16 window) {
        it.departed.clear();
        it.inject(tcp_between({far4, 80}, {own4, client->local.port},
                              {flags, sequence, start + taken, {}, window})
                      .frame());
    };
    answer(TcpHeader::syn | TcpHeader::ack, 0, 4000);

    // The second write is still waiting for the uplink when the window shrinks.
    client->unsent = noise(10);
    it.run();
    it.set_full(true);
    client->unsent = noise(500);
    it.vault.run();
    it.vault.tell(*client, CAIRN_SHUTDOWN);
    it.run();
    taken = 10;
    answer(TcpHeader::ack, 1, 100);
    it.set_full(false);

    std::optional<u32> end;
    for (u32 round = 0; round < 20 && !end; ++round) {
        it.elapse(it.second);
        for (Ip& packet : it.departed) {
            const TcpHeader& header = packet.tcp_header();
            if (header.sequence == start + taken)
                taken += u32(packet.data().size());
            if (header.flags & TcpHeader::fin)
                end = header.sequence + u32(packet.data().size()) - start;
        }
        answer(TcpHeader::ack, 1, 100);
    }
    CHECK((taken == 510 && end == 510U));
}

namespace {

/// The test is the peer of one of the vault's connections. Both streams count from 0.
struct Peer : SocketBench {
    static constexpr u32 mss = 1460;

    Peer() {
        reflects = false;
        client = dial(vault, there4, 80);
        first = departed.back().tcp_header().sequence + 1;
        inject(packet({TcpHeader::syn, ~0U, 0, {}, 0xffff, {2, 4, mss >> 8, u8(mss)}}).frame());
    }

    Ip packet(test::Segment segment) const {
        segment.flags |= TcpHeader::ack;
        segment.acknowledgement += first;
        return tcp_between({far4, 80}, {own4, client->local.port}, segment);
    }

    /// Returns where the segments that follow start, in full ones. They carry `stream`.
    std::vector<u32> acknowledge(u32 segments, u16 window = 0xffff, u64 wait = 0) {
        departed.clear();
        inject(packet({0, 0, segments * mss, {}, window}).frame());
        elapse(wait);
        std::vector<u32> starts;
        for (Ip& each : departed) {
            u32 offset = each.tcp_header().sequence - first;
            Buffer data = each.data();
            CHECK((each.is_right() && data.size() <= mss));
            CHECK(string(data.begin(), data.end()) == stream.substr(offset, data.size()));
            starts.push_back(offset / mss);
        }
        return starts;
    }

    /// Ten segments leave, and nothing follows them.
    void send_ten() {
        client->unsent = stream.substr(0, 10 * mss);
        departed.clear();
        run();
        REQUIRE(departed.size() == 10);
    }

    const string stream = noise(100 * mss);
    Handle client;
    u32 first;
};

using Starts = std::vector<u32>;

}  // namespace

TEST_CASE_FIXTURE(Peer, "what lies together leaves as one frame, if the NIC cuts it") {
    u32 frames = 1;
    SUBCASE("it does") {}
    SUBCASE("it does not") {
        nic_cuts = false;
        frames = 10;
    }
    u64 before = vault.shown().counters.frames_in;
    send_ten();
    CHECK(vault.shown().counters.frames_in == before + frames);
    CHECK((acknowledge(9).empty() && client->acknowledged == 9 * mss));
}

TEST_CASE_FIXTURE(Peer, "one acknowledgement for a whole window doubles it") {
    client->unsent = stream;
    run();
    CHECK(acknowledge(10).size() == 20);
    CHECK(acknowledge(30).size() == 40);
}

TEST_CASE_FIXTURE(Peer, "of a large segment, only what is lost is repeated") {
    send_ten();
    for (u32 count = 0; count < 3; ++count)
        CHECK(acknowledge(2).empty());
    CHECK(acknowledge(2) == Starts{2});
    CHECK(acknowledge(7) == Starts{7});
    CHECK((acknowledge(10).empty() && client->acknowledged == 10 * mss));
}

TEST_CASE_FIXTURE(Peer, "after a timeout, a large segment is repeated within the window") {
    send_ten();
    CHECK(acknowledge(2, 0xffff, second) == Starts{2});
    CHECK(acknowledge(7) == Starts{7, 8});
    CHECK(acknowledge(9) == Starts{9});
    CHECK((acknowledge(10).empty() && client->acknowledged == 10 * mss));
}

TEST_CASE_FIXTURE(Peer, "a large segment that waits is cut for a window that has shrunk") {
    set_full(true);
    client->unsent = stream.substr(0, 10 * mss);
    run();
    CHECK(acknowledge(0, 3 * mss + 9).empty());
    departed.clear();
    set_full(false);
    run();
    CHECK(std::ranges::count(departed, mss, [](Ip& each) { return each.data().size(); }) == 3);
}

TEST_CASE_FIXTURE(Peer, "a large segment waits in pieces for an uplink that stays full") {
    client->unsent = stream;
    run();
    set_full(true);
    CHECK(acknowledge(10, 0xffff, second / 3).empty());
    departed.clear();
    set_full(false);
    run();
    CHECK((departed.size() >= 20 && vault.shown().counters.drops[u32(Drop::receiver_full)] == 0));
}

TEST_CASE_FIXTURE(Peer, "a run of segments is one event, and gets one acknowledgement") {
    departed.clear();
    for (u32 offset = 0; offset < 30 * mss; offset += mss)
        receive(packet({0, offset, 0, Buffer(&stream[offset], &stream[offset + mss])}));
    cairn_ring& events = vault.channel.events;
    u32 before = events.produced.index;
    turn();
    CHECK(events.produced.index - before == align_up(sizeof(cairn_record) + 30 * mss, 16));
    CHECK((departed.size() == 1 && departed.at(0).tcp_header().acknowledgement == 30 * mss));
    vault.run();
    CHECK(client->received == stream.substr(0, 30 * mss));
}

TEST_CASE("a peer whose segments contradict each other at the window's edge gets no byte past it") {
    struct Piece {
        u32 start, end;
        bool has_fin;
    };
    constexpr u32 edge = CAIRN_FIRST_WINDOW, filled = edge - 1000;
    std::vector<Piece> pieces;
    for (u32 start : {filled, edge - 20, edge - 10}) {
        for (u32 end : {edge - 1, edge, edge + 1})
            pieces.insert(pieces.end(), {{start, end, false}, {start, end, true}});
    }

    SocketBench it;
    it.reflects = false;
    for (Piece first : std::span(pieces).subspan(6)) {
        for (Piece second : pieces) {
            Handle client = it.dial(it.vault, there4, 80);
            client->grants = false;
            u32 next = it.departed.back().tcp_header().sequence + 1;
            auto frame = [&](u8 flags, u32 sequence, u32 size) {
                return tcp_between({far4, 80}, {own4, client->local.port},
                                   {u8(flags | TcpHeader::ack), sequence, next, Buffer(size)})
                    .frame();
            };
            it.inject(frame(TcpHeader::syn, ~0U, 0));
            it.inject(frame(0, 0, filled).offload(1460));
            for (auto [start, end, has_fin] : {first, second, Piece{filled, edge + 1, false}})
                it.inject(frame(has_fin ? TcpHeader::fin : 0, start, end - start));
            CHECK(client->received.size() - (edge - 1) <= 1);
            it.vault.close(*client, true);
        }
    }
}
