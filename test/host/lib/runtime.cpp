#include "lib/agenda.hpp"
#include "lib/log.hpp"
#include "lib/selectors.hpp"
#include <cairn/byte_ring.hpp>
#include <cstring>
#include <doctest/doctest.h>
#include <memory>
#include <numeric>
#include <random>
#include <semaphore>
#include <string>
#include <thread>
#include <vector>

using namespace cairn;

extern "C" {
void* cairn_memcpy(void*, const void*, size_t);
void* cairn_memmove(void*, const void*, size_t);
void* cairn_memset(void*, int, size_t);
int cairn_memcmp(const void*, const void*, size_t);
void* cairn_memchr(const void*, int, size_t);
size_t cairn_strlen(const char*);
}

namespace {

template <typename... Arguments>
std::string formatted(Format<sizeof...(Arguments)> format, const Arguments&... arguments) {
    return std::string(Text<100>(format, arguments...).view());
}

struct Signal {
    std::counting_semaphore<>* semaphore;

    void up() const { semaphore->release(); }
};

struct Pipe {
    std::unique_ptr<ByteRing> ring = std::make_unique<ByteRing>();
    std::counting_semaphore<> wake_reader{0}, wake_writer{0};
    RingWriter<Signal> writer{*ring, {&wake_reader}};
    RingReader<Signal> reader{*ring, {&wake_writer}};
};

}  // namespace

TEST_CASE("the string functions agree with the C library at every size and overlap") {
    std::array<u8, 64> start;
    std::iota(start.begin(), start.end(), u8{120});
    for (size_t size = 0; size < 28; ++size) {
        for (size_t to = 0; to < 24; ++to) {
            auto ours = start, theirs = start;
            REQUIRE(cairn_memmove(&ours[to], &ours[12], size) == &ours[to]);
            std::memmove(&theirs[to], &theirs[12], size);
            REQUIRE(ours == theirs);

            int order = cairn_memcmp(&ours, &start, size), wanted = memcmp(&ours, &start, size);
            REQUIRE(std::clamp(order, -1, 1) == std::clamp(wanted, -1, 1));
            REQUIRE(cairn_memchr(&start, start[to], size) == std::memchr(&start, start[to], size));

            REQUIRE(cairn_memset(&ours[to], 0x1ab, size) == &ours[to]);
            std::memset(&theirs[to], 0xab, size);
            REQUIRE(cairn_memcpy(&ours[to + 3], &start, size) == &ours[to + 3]);
            std::memcpy(&theirs[to + 3], &start, size);
            REQUIRE(ours == theirs);
        }
        REQUIRE(cairn_strlen(std::string(size, 'x').c_str()) == size);
    }
}

TEST_CASE("numbers, text and errors are formatted") {
    CHECK(formatted("{} {} {}", 0, -5, ~u64{0}) == "0 -5 18446744073709551615");
    CHECK(formatted("{}", INT64_MIN) == "-9223372036854775808");
    CHECK(formatted("{:x} {:#x} {:#06x} {:4}|{:010}", 255, 255, 255, 7, -7) ==
          "ff 0xff 0x00ff    7|-000000007");
    CHECK(formatted("{}{}: {}", "{}", 'c', Error::no_memory) == "{}c: no_memory");
}

TEST_CASE("text that does not fit is cut off") {
    Text<6> text("{}", 1234);
    text.append("{}", 5678);
    text.append("more");
    CHECK(text.view() == "123456");
}

TEST_CASE("selectors are adjacent, and run out without wrapping") {
    SelectorAllocator allocator(selector_count - 3);
    CHECK(allocator.take(2) == selector_count - 3);
    CHECK(allocator.take(2) == selector_count);
    CHECK(allocator.take() == selector_count - 1);
}

TEST_CASE("a ring signals only an end that found nothing to do") {
    Pipe pipe;
    u8 byte = 0;
    CHECK(pipe.writer.write(bytes_of("a")) == 1);
    CHECK(pipe.wake_reader.try_acquire());
    CHECK(pipe.writer.write(bytes_of("b")) == 1);
    CHECK(!pipe.wake_reader.try_acquire());

    while (pipe.reader.read({&byte, 1})) {
    }
    CHECK(byte == 'b');
    CHECK(pipe.writer.write(std::vector<u8>(5000)) == ByteRing::capacity);
    CHECK(pipe.wake_reader.try_acquire());
}

TEST_CASE("two threads that sleep on a ring lose no byte and no wake-up") {
    Pipe pipe;
    std::vector<u8> sent(1'000'000), received;
    std::ranges::generate(sent, std::minstd_rand(1));
    std::thread producer([&] {
        std::minstd_rand random(2);
        for (Bytes rest = sent; !rest.empty();) {
            size_t count = pipe.writer.write(rest.first(std::min(rest.size(), 1 + random() % 900)));
            rest = rest.subspan(count);
            if (count == 0)
                pipe.wake_writer.acquire();
        }
    });
    while (received.size() < sent.size()) {
        u8 buffer[333];
        size_t count = pipe.reader.read(buffer);
        received.insert(received.end(), buffer, buffer + count);
        if (count == 0)
            pipe.wake_reader.acquire();
    }
    producer.join();
    CHECK(received == sent);
}

TEST_CASE("wild indices stall a ring and lead neither end outside it") {
    Pipe pipe;
    std::vector<u8> buffer(3 * page_size);
    const u32 indices[] = {0, 1, ByteRing::slots - 1, ByteRing::slots, 1U << 31, ~0U};
    for (u32 read : indices) {
        for (u32 write : indices) {
            pipe.ring->read_index = read;
            pipe.ring->write_index = write;
            size_t moved = pipe.reader.peek(buffer);
            moved += pipe.writer.write(buffer);
            CHECK(moved == (std::max(read, write) < ByteRing::slots ? ByteRing::capacity : 0));
        }
    }
}

TEST_CASE("a discard between peek and consume brings nothing back") {
    Pipe pipe;
    u8 buffer[2];
    pipe.writer.write(bytes_of("stale"));
    REQUIRE(pipe.reader.peek(buffer) == 2);
    pipe.writer.discard();
    pipe.writer.write(bytes_of("n"));
    pipe.reader.consume(2);
    CHECK(pipe.reader.read(buffer) == 1);
    CHECK(buffer[0] == 'n');
}

TEST_CASE("nor do discards that take the read index exactly once round the ring") {
    Pipe pipe;
    u8 buffer[2];
    pipe.writer.write(bytes_of("ab"));
    REQUIRE(pipe.reader.peek(buffer) == 2);
    pipe.writer.discard();
    REQUIRE(pipe.writer.write(std::vector<u8>(ByteRing::slots - 2)) == ByteRing::slots - 2);
    pipe.writer.discard();
    pipe.reader.consume(2);
    CHECK(pipe.reader.available() == 0);
}

TEST_CASE("an agenda has each signalled client once, and those that wait before those served") {
    using Clients = std::vector<u32>;
    Agenda agenda;
    auto turn = [&](u64 signals, u32 served = Agenda::capacity, u32 waiting = Agenda::capacity) {
        Clients seen;
        agenda.add_signalled(signals);
        agenda.go_through([&](u32 client) {
            seen.push_back(client);
            return client == served    ? Agenda::Place::back
                   : client == waiting ? Agenda::Place::same
                                       : Agenda::Place::off;
        });
        return seen;
    };
    for (u32 client = 0; client < Agenda::capacity; ++client)
        agenda.enrol(client, client_badge(client));
    CHECK(turn(0).size() == Agenda::capacity);
    CHECK(turn(bit(console_badge) | bit(net_badge)).empty());
    CHECK(turn(bit(client_badge(15)), 15, 127) == Clients{15, 71, 127});
    agenda.add(3);
    agenda.add(127);
    CHECK(turn(0) == Clients{127, 15, 3});
    CHECK(turn(bit(root_badge)).size() == Agenda::capacity);
}
