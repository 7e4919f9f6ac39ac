#include "test/host/sockets/bench.hpp"

#include <thread>

using namespace cairn;
using namespace cairn::test;

namespace {

string plain(u16 type, const Handle& socket, u32 value = 0, u32 extra = 0) {
    return encode(cairn_record{0, type, socket->number, value, extra});
}

/// A connection within the other guest, over the wire, which must outlast all that the vault does.
struct Bystander {
    explicit Bystander(SocketBench& it) {
        Handle listener = it.listener(it.world, "::", 7777);
        client = it.dial(it.world, there4, 7777);
        server = it.accept(it.world, listener);
    }

    bool is_unharmed(SocketBench& it) const {
        return it.world.epochs == 1 && it.carries(client, server, noise(5000));
    }

    Handle client, server;
};

}  // namespace

TEST_CASE("a request that breaks the protocol costs the guest its sockets, and nobody else any") {
    constexpr u32 chunk = CAIRN_CHUNK_SIZE, all_chunks = 256 * CAIRN_CHUNKS_PER_SOCKET * chunk;
    SocketBench it;
    Bystander bystander(it);
    for (u32 number = 0;; ++number) {
        CAPTURE(number);
        Handle stream = it.connect(there4).client, other = it.connect(there4).client;
        Handle socket = it.vault.open(CAIRN_UDP), nobody = Client::unopened(1);
        nobody->number = 200;
        const std::vector<string> cases[] = {
            {plain(0, stream)},
            {plain(99, stream)},
            {plain(CAIRN_OPEN, stream)},
            {encode(cairn_call{{0, CAIRN_ROUTE + 1, stream->number, 0, 0}, 0, 1, {}})},
            {encode(cairn_call{{0, CAIRN_BIND, nobody->number, 0, 0}, 0, 1, {}})},
            {plain(CAIRN_CLOSE, nobody)},
            {plain(CAIRN_CLOSE, stream), plain(CAIRN_CLOSE, stream)},
            {plain(CAIRN_CONFIGURE, stream)},
            {encode(cairn_record{0, CAIRN_GRANT, stream->number, 0, 0}, "more")},
            {plain(CAIRN_SEND_TO, socket)},
            {encode(cairn_datagram{{0, CAIRN_SEND_TO, stream->number, 0, 0}, {}, {}})},
            {plain(CAIRN_SEND, socket, 0, 1)},
            {plain(CAIRN_SEND, stream, 0, 0)},
            {plain(CAIRN_SEND, stream, all_chunks, 1)},
            {plain(CAIRN_SEND, stream, all_chunks - 1, 2)},
            {plain(CAIRN_SEND, stream, 0, CAIRN_MAX_SEND + 1)},
            {plain(CAIRN_SEND, other, 2 * chunk + 9, 9), plain(CAIRN_SEND, stream, 0, 3 * chunk)},
            {plain(CAIRN_SEND, stream, 1, ~0U)},
            {plain(CAIRN_SEND, stream, 0, 9), plain(CAIRN_SEND, stream, 0, 9)},
            {plain(CAIRN_SEND, stream, 0, 9), plain(CAIRN_SEND, other, 9, 9)},
            {plain(CAIRN_SEND, stream, 0, 9), plain(CAIRN_SEND, stream, chunk, 9),
             plain(CAIRN_SEND, stream, 9, 9)},
            {plain(CAIRN_SHUTDOWN, stream), plain(CAIRN_SEND, stream, 0, 9)},
        };
        if (number == std::size(cases))
            break;
        for (const string& request : cases[number])
            it.vault.post(request);
        it.run();
        CHECK((it.vault.epochs == number + 2 && it.is_at_baseline(it.vault)));
    }
    CHECK(it.lines_with("vault: has broken the socket protocol") >= 6);
    CHECK(bystander.is_unharmed(it));
}

TEST_CASE("a garbled index or size starts a new epoch") {
    SocketBench it;
    cairn_channel& channel = it.vault.channel;
    auto ends_epoch = [&](u32 index, u32 size) {
        __builtin_memcpy(channel.requests.bytes, &size, sizeof(size));
        channel.requests.produced.index = index;
        u32 before = it.vault.epochs;
        it.turn();
        it.run();
        return it.vault.epochs == before + 1;
    };
    CHECK((ends_epoch(CAIRN_RING_SIZE + 16, 16) && ends_epoch(~0U, 16) && ends_epoch(8, 16)));
    CHECK((ends_epoch(16, 0) && ends_epoch(16, 17) && ends_epoch(128 * KiB, CAIRN_MAX_RECORD + 1)));

    // The index of the events is looked at when they no longer fit.
    it.bound(it.vault, CAIRN_UDP, "::", 7);
    it.vault.reads_events = false;
    channel.events.consumed.index = 1U << 30;
    u32 before = it.vault.epochs;
    for (u32 count = 0; count < 300; ++count)
        it.inject(datagram({far, 9}, {own, 7}, pattern(1000)));
    CHECK((it.vault.epochs == before + 1 && it.lines_with("the event ring is garbled") == 1));
}

TEST_CASE("a guest that fills its ring with requests gets a bounded turn") {
    SocketBench it;
    Handle socket = it.vault.open(CAIRN_TCP);
    for (u32 count = 0; count < CAIRN_RING_SIZE / sizeof(cairn_record); ++count)
        it.vault.tell(*socket, CAIRN_TAKE);
    it.vault.run();
    u32 start = it.vault.channel.requests.consumed.index;
    it.turn();
    CHECK(it.vault.channel.requests.consumed.index - start <= 512 * sizeof(cairn_record));
    it.run();
    CHECK(!it.vault.has_requests_left());
}

TEST_CASE("a stream of single bytes reaches lwIP a few at a time") {
    SocketBench it;
    auto [client, server] = it.connect(there4);
    it.vault.configure(client, {.flags = CAIRN_NO_DELAY});
    it.reflects = false;
    for (u32 count = 0; count < 400; ++count)
        it.vault.tell(*client, CAIRN_SEND, count * CAIRN_CHUNK_SIZE, 1);
    it.run();
    CHECK(it.departed.back().data().size() - 1 < 64);
}

TEST_CASE("only so many sockets can make a datagram search through them") {
    SocketBench it{{anything}, 300};
    for (u32 count = 0; count < 256; ++count)
        it.bound(it.vault, CAIRN_UDP, "::", 7, 0, CAIRN_REUSE_ADDRESS);
    Handle socket = it.vault.open(CAIRN_UDP, 6);
    it.vault.configure(socket, {.flags = CAIRN_REUSE_ADDRESS});
    CHECK(it.vault.call(socket, CAIRN_BIND, at("::", 7)) == EADDRINUSE);
}

TEST_CASE("requests that change while they are read reach no unlisted address") {
    SocketBench it{{"connect=" + there4 + ":80"}};
    Bystander bystander(it);
    it.reflects = false;
    it.departed.clear();
    cairn_channel& channel = it.vault.channel;

    constexpr u32 slot_size = 64, slots = 64;
    std::atomic<u8*> batch = nullptr;
    std::atomic<u32> passes = 0;
    std::jthread meddler([&](const std::stop_token& token) {
        for (; !token.stop_requested(); ++passes, passes.notify_one()) {
            u8* first = batch;
            for (u32 slot = 0, step = passes; first && slot < slots; ++slot, ++step) {
                auto* request =
                    reinterpret_cast<volatile cairn_datagram*>(first + slot * slot_size);
                request->remote.bytes[15] = u8(far + step % 2);
                request->remote.port = u16(80 + step / 2 % 2);
                request->record.size = slot_size - step % 8;
            }
        }
    });

    Handle socket = it.vault.open(CAIRN_UDP);
    size_t allowed = 0;
    while (socket->errors.size() < 2000 || allowed < 500) {
        u32 start = channel.requests.produced.index % CAIRN_RING_SIZE;
        for (u32 slot = 0; slot < slots; ++slot)
            it.vault.post_datagram(*socket, at(there4, 80), "8 bytes.");
        it.vault.run();
        batch = channel.requests.bytes + start;
        passes.wait(passes);
        it.run();
        for (Ip& packet : std::exchange(it.departed, {})) {
            REQUIRE(packet.ends().remote == SocketAddress{far4, 80});
            ++allowed;
        }
    }
    meddler = {};
    it.reflects = true;
    CHECK(bystander.is_unharmed(it));
}

TEST_CASE("garbage all over the channel harms no other guest and reaches no unlisted address") {
    SocketBench it{{"connect=" + there4 + ":80"}};
    Bystander bystander(it);
    Handle listener = it.listener(it.world, "::", 80);
    Random random(1);
    cairn_channel& channel = it.vault.channel;
    for (u32 round = 0; round < 300; ++round) {
        Handle stream = it.dial(it.vault, there4, 80), socket = it.vault.open(CAIRN_UDP);
        stream->unsent = noise(10'000);
        for (u32 count = 0; count < 8; ++count) {
            it.vault.post_datagram(*socket, at(there4, 80), "hello");
            it.vault.start_call(socket, CAIRN_CONNECT, at(there4, 80));
        }
        it.vault.run();
        it.vault.is_stopped = true;
        it.reflects = false;
        it.departed.clear();
        for (u64 count = 1 + random.below(40); count != 0; --count)
            channel.requests.bytes[random.below(channel.requests.produced.index)] =
                u8(random.edgy());
        for (cairn_word* word : {&channel.epoch, &channel.guest_epoch,
                                 &channel.requests.produced.index, &channel.requests.consumed.index,
                                 &channel.events.produced.index, &channel.events.consumed.index}) {
            if (random.one_in(8))
                *word = u32(random.edgy());
        }
        it.run();
        for (Ip& packet : it.departed)
            REQUIRE(packet.ends().remote == SocketAddress{far4, 80});

        it.reflects = true;
        it.vault.reboot();
        REQUIRE(it.is_at_baseline(it.vault));
        it.world.close(*it.accept(it.world, listener), true);
    }
    CHECK(bystander.is_unharmed(it));
}
