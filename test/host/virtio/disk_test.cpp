#include "test/host/virtio/disk_checks.hpp"

namespace cairn::vmm::test {
namespace {

using block::Operation, block::Status;

constexpr u32 in = 0, out = 1, flush = 4, get_id = 8, discard = 11, write_zeroes = 13;
constexpr u8 ok = 0, io_error = 1, unsupported = 2, unanswered = 0xee;
constexpr u16 writable = Descriptor::writable;
constexpr u64 low = 1 * MiB, high = 4 * GiB, can_flush = bit(9), microsecond = 1000;

struct Header {
    u32 type, reserved;
    u64 sector;
};

struct Range {
    u64 sector;
    u32 sectors, flags;
};

struct Bench : DiskRig {
    explicit Bench(const Setup& wanted = {}) : DiskRig(wanted) { driver.start(); }

    /// Request N has a page with its header, its status and its indirect table.
    static u64 page_of(u16 number) { return 0x10000 + number * page_size; }
    u8 outcome(u16 number = 0) { return peek<u8>(page_of(number) + 16); }

    void offer(u16 number, u32 type, u64 sector, std::vector<Descriptor> data = {}) {
        u64 page = page_of(number);
        poke(page, Header{type, 0, sector});
        poke(page + 16, unanswered);
        data.insert(data.begin(), {page, 16});
        data.push_back({page + 16, 1, writable});
        driver.link(page + 32, 0, data);
        driver.link(driver.descriptors, number,
                    {{page + 32, u32(16 * data.size()), Descriptor::indirect}});
        driver.offer(number);
    }

    void send(u32 type, u64 sector, const std::vector<Descriptor>& data = {}) {
        offer(0, type, sector, data);
        driver.notify();
    }

    u8 perform(u32 type, u64 sector, const std::vector<Descriptor>& data = {}) {
        send(type, sector, data);
        run();
        auto used = driver.take_used();
        REQUIRE(used);
        written = used->size;
        return outcome();
    }

    u8 perform(u32 type, Range range) {
        poke(low, range);
        return perform(type, 0, {{low, 16}});
    }

    u64 configuration(u64 offset, unsigned size = 4) {
        return chipset.read_memory(0, {driver.configuration + offset}, size);
    }

    Driver driver{*this, disk_slot};
    u32 written = 0;
};

}  // namespace

TEST_CASE_FIXTURE(Bench, "a stream of requests is polled until it ends, a halt or a reset") {
    SUBCASE("event index") {}
    SUBCASE("flag") {
        driver.start(Driver::event_index);
    }
    u16 number = 0;
    auto notifications_in_stream = [&](unsigned count, u64 gap) {
        unsigned notifications = 0;
        for (; count != 0; --count, ++number) {
            disk->advance(now += gap);
            offer(number, in, number, {{low, 512, writable}});
            if (driver.is_awaited()) {
                ++notifications;
                driver.notify();
            }
        }
        return notifications;
    };

    now += 1000 * microsecond;
    CHECK(notifications_in_stream(4, 20 * microsecond) == 4);
    CHECK(std::exchange(is_signalled, false));
    CHECK(notifications_in_stream(9, 10 * microsecond) == 0);
    CHECK(fetch() == 4);
    CHECK(notifications_in_stream(3, 10 * microsecond) == 0);
    CHECK(fetch() == 13);
    disk->note_halt();
    CHECK(fetch() == 16);
    CHECK(disk->deadline() == never);

    CHECK(notifications_in_stream(8, 20 * microsecond) <= 4);
    while (disk->deadline() != never)
        disk->advance(now = disk->deadline());
    CHECK(fetch() == 24);
    CHECK(notifications_in_stream(2, 10'000 * microsecond) == 2);
    CHECK(fetch() == 26);

    CHECK(notifications_in_stream(4, 20 * microsecond) <= 4);
    CHECK(disk->deadline() != never);
    run();
    driver.start();
    CHECK(disk->deadline() == never);
    CHECK(perform(flush, 0) == ok);
}

TEST_CASE_FIXTURE(Bench, "one request at a time on a fast disk is seldom kept until a halt") {
    unsigned delays = 0;
    for (unsigned count = 0; count < 1000; ++count, now += 10 * microsecond) {
        offer(0, flush, 0);
        if (driver.is_awaited()) {
            driver.notify();
        } else {
            ++delays;
            disk->note_halt();
        }
        run();
        REQUIRE(driver.take_used());
    }
    CHECK(delays == 4);
}

TEST_CASE("a disk tells its size, limits and name") {
    Bench bench({.unit = {2 * MiB, 4096, 0, 128 * KiB + 512, 64 * KiB, 0}});
    CHECK(bench.driver.offered() == 0x1'3000'4246);
    CHECK(bench.configuration(0, 8) == 4096);
    CHECK(bench.configuration(8) == 128 * KiB);
    CHECK(bench.configuration(12) == 62);
    CHECK(bench.configuration(20) == 4096);
    CHECK(bench.configuration(48) == 128);
    bench.fill(low, Data(20, 0xff));
    CHECK(bench.perform(get_id, 0, {{low, 3, writable}, {low + 3, 17, writable}}) == ok);
    CHECK(same(bench.at(low, 20), bytes_of({"web-root\0\0\0\0\0\0\0\0\0\0\0\0", 20})));
    CHECK(bench.written == 21);
    CHECK(bench.perform(discard, Range{0, 8, 0}) == unsupported);
    CHECK(bench.perform(14, 0) == unsupported);
    CHECK(bench.perform(in, 1, {{low, 4096, writable}}) == io_error);
}

TEST_CASE("a disk that is missing, or that makes no sense, is named and not attached") {
    for (block::Unit unit : {block::Unit{0, 512, 0, MiB},
                             {MiB, 0, 0, MiB},
                             {MiB, 256, 0, MiB},
                             {MiB, 1536, 0, MiB},
                             {MiB, 8192, 0, MiB},
                             {MiB + 1, 512, 0, MiB},
                             {MiB, 512, 0, 511}}) {
        Rig rig({.unit = unit});
        CHECK(rig.read_configuration(Rig::disk_slot, 0) == 0xffff'ffff);
        CHECK(rig.logged.at(0).starts_with("disk0: blksvc has no usable disk \"web-root\""));
    }
}

TEST_CASE("any split of a request over descriptors moves the same bytes") {
    Setup setup = either_mode();
    setup.window_size = 64 * KiB;
    setup.unit.max_transfer = 40 * KiB;
    Bench bench(setup);
    std::mt19937_64 random(1);
    for (unsigned round = 0; round < 200; ++round) {
        bool reads = round % 2;
        u64 size = 512 * (1 + random() % 200), sector = random() % 3000;
        Data bytes = noise(16 + size + 1, round);
        Header header{reads ? in : out, 0, sector};
        std::memcpy(bytes.data(), &header, sizeof(header));

        std::vector<Descriptor> chain;
        u64 readable = reads ? 16 : 16 + size, address = round % 3 ? low : high;
        bool is_tidy = round % 8 < 4;
        for (u64 done = 0; done < bytes.size();) {
            u64 piece = is_tidy && random() % 16 ? 512 * (2 + random() % 4) : 1 + random() % 4000;
            if (done < 16 && random() % 4)
                piece = is_tidy ? 16 : 1 + random() % 16;
            piece = std::min(piece, (done < readable ? readable : bytes.size()) - done);
            address = is_tidy ? align_up(address, 64) : address + random() % 9;
            chain.push_back({address, u32(piece), done < readable ? u16{0} : writable});
            bench.fill(address, Bytes(bytes).subspan(done, piece));
            address += piece;
            done += piece;
        }
        bench.driver.send(chain);
        bench.run();
        REQUIRE(bench.driver.take_used() == Used{0, u32(bytes.size() - readable)});
        Data after;
        for (const Descriptor& piece : chain) {
            Bytes part = bench.at(piece.address, piece.size);
            after.insert(after.end(), part.begin(), part.end());
        }
        REQUIRE(after.back() == ok);
        REQUIRE(same(Bytes(after).subspan(16, size), bench.sectors(sector, size)));
        REQUIRE(same(Bytes(after).first(readable), Bytes(bytes).first(readable)));
    }
    CHECK(bench.logged.empty());
}

TEST_CASE("a direct disk copies nothing, and sends as many segments as it can at a time") {
    Bench bench({.is_direct = true});
    std::vector<Descriptor> data(126);
    for (u64 index = 0; index < data.size(); ++index)
        data[index] = {high + index * 1024 + 4, 512, writable};
    CHECK(bench.perform(in, 7, data) == ok);
    CHECK(same(bench.at(high + 125 * 1024 + 4, 512), bench.sectors(7 + 125, 512)));
    REQUIRE(bench.commands.size() == 3);
    CHECK(bench.commands[0].segment_count == 62);
    CHECK(same(bench.window, Data(MiB)));
    CHECK(bench.perform(in, 7, {{low + 2, 512, writable}}) == ok);
    CHECK(same(Bytes(bench.window).first(512), bench.sectors(7, 512)));
}

TEST_CASE("a full queue takes one signal and one interrupt, in any order of answers") {
    Bench bench(either_mode());
    for (u16 number = 0; number < 128; ++number)
        bench.offer(number, in, number * 9, {{high + number * page_size, 4096, writable}});
    bench.driver.notify();
    CHECK(bench.fetch() == 128);
    CHECK(bench.server_signals == 1);
    while (!bench.held.empty()) {
        bench.answer(37 % bench.held.size());
        bench.deliver();
        CHECK((take_interrupt(bench.chipset) != 0) == (bench.held.size() == 127));
    }
    for (unsigned count = 0; count < 128; ++count) {
        u64 number = bench.driver.take_used().value().head;
        CHECK(bench.outcome(number) == ok);
        CHECK(same(bench.at(high + number * page_size, 4096), bench.sectors(number * 9, 4096)));
    }
}

TEST_CASE_FIXTURE(Bench, "an answer that comes at once needs no signal") {
    CHECK(perform(flush, 0) == ok);
    on_server_signal = [&] {
        while (fetch())
            answer();
    };
    for (unsigned round = 0; round < 3; ++round, now += 1000 * microsecond) {
        send(flush, 0);
        CHECK(driver.take_used());
        CHECK(!is_signalled);
    }
}

TEST_CASE_FIXTURE(Bench, "requests wait for room in the window, and large ones go in parts") {
    fill(high, noise(2 * MiB, 5));
    offer(0, out, 0, {{high, 2 * MiB - 512}});
    offer(1, out, 4095, {{high + 2 * MiB - 512, 512}});
    driver.notify();
    CHECK(fetch() == 4);
    answer(2);
    deliver();
    CHECK(fetch() == 4);
    CHECK(!driver.take_used());
    run();
    CHECK((outcome(0) | outcome(1)) == ok);
    CHECK(commands.size() == 9);
    CHECK(same(image, at(high, 2 * MiB)));
}

TEST_CASE("a part that fails fails its request, once all its parts are back, and no other") {
    Bench bench({.window_size = 32 * KiB});
    bench.offer(0, in, 0, {{low, 64 * KiB, writable}});
    bench.offer(1, in, 0, {{high, 512, writable}});
    bench.driver.notify();
    CHECK(bench.fetch() == 4);
    bench.answer(0, Status{0x77});
    bench.deliver();
    CHECK(bench.outcome(0) == unanswered);
    bench.run();
    CHECK(bench.outcome(0) == io_error);
    CHECK(bench.outcome(1) == ok);
    CHECK(bench.commands.size() == 5);
}

TEST_CASE("a bad request fails alone, and never reaches blksvc") {
    Bench bench(either_mode());
    CHECK(bench.perform(in, 4096, {{low, 512, writable}}) == io_error);
    CHECK(bench.written == 0);
    CHECK(bench.perform(out, 4095, {{low, 1024}}) == io_error);
    CHECK(bench.perform(in, bit(55), {{low, 512, writable}}) == io_error);
    CHECK(bench.perform(in, ~u64{0}, {{low, 1024, writable}}) == io_error);
    CHECK(bench.perform(in, 0, {{low, 500, writable}}) == io_error);
    CHECK(bench.perform(in, 0, {{low, 512}}) == io_error);
    CHECK(bench.perform(out, 0, {{low, 512, writable}}) == io_error);
    CHECK(bench.perform(in, 0, {{2 * MiB - 256, 512, writable}}) == io_error);
    CHECK(bench.perform(out, 0, {{~u64{255}, 512}}) == io_error);
    CHECK(bench.perform(discard, Range{4095, 2, 0}) == io_error);
    CHECK(bench.perform(discard, Range{0, 1, 1}) == unsupported);
    CHECK(bench.perform(write_zeroes, Range{0, 1, 2}) == unsupported);
    CHECK(bench.perform(write_zeroes, 0, {{low, 32}}) == io_error);
    bench.driver.send({{low, 15}, {low + 16, 1, writable}});
    CHECK(bench.driver.take_used() == Used{0, 1});
    CHECK(bench.peek<u8>(low + 16) == io_error);
    CHECK(bench.commands.empty());
    CHECK(bench.perform(in, 4095, {{low, 512, writable}}) == ok);
}

TEST_CASE_FIXTURE(Bench, "a request with no place for its status stops the device") {
    for (Descriptor last : {Descriptor{low, 1}, {3 * GiB, 1, writable}, {~u64{0}, 2, writable}}) {
        driver.send({{low, 16}, last});
        CHECK(driver.status() == 0x4f);
        driver.start();
    }
    CHECK(perform(flush, 0) == ok);
}

TEST_CASE("a read-only disk says so, and refuses all changes") {
    Bench bench({.unit = {2 * MiB, 512, block::Unit::read_only, MiB, MiB, MiB}});
    CHECK((bench.driver.offered() & 0x6020) == 0x20);
    CHECK(bench.perform(out, 0, {{low, 512}}) == io_error);
    CHECK(bench.perform(discard, Range{0, 1, 0}) == io_error);
    CHECK(bench.perform(write_zeroes, Range{0, 1, 0}) == io_error);
    CHECK(bench.commands.empty());
    CHECK(bench.perform(in, 0, {{low, 512, writable}}) == ok);
}

TEST_CASE_FIXTURE(Bench, "zeroes and discards cover just their range") {
    Data expected = image;
    std::fill_n(&expected[3 * 512], 300 * 512, 0);
    CHECK(perform(write_zeroes, Range{3, 300, 1}) == ok);
    CHECK(same(image, expected));
    CHECK(perform(discard, Range{8, 16, 0}) == ok);
    CHECK(commands.back().operation == Operation::discard);
    CHECK(commands.back().offset == 4096);
    CHECK(commands.back().size == 8192);
}

TEST_CASE_FIXTURE(Bench, "a flush ends only with blksvc's answer, and shares its fate") {
    SUBCASE("asked for") {
        send(flush, 0);
    }
    SUBCASE("after each write of a driver that cannot ask") {
        driver.start(can_flush);
        send(out, 0, {{low, 512}});
        CHECK(fetch() == 1);
        answer();
        deliver();
    }
    REQUIRE(fetch() == 1);
    CHECK(commands.back().operation == Operation::flush);
    CHECK(!driver.take_used());
    answer(0, Status::io_error);
    deliver();
    CHECK(outcome() == io_error);
}

TEST_CASE("a restart of blksvc is invisible, whatever it and the guest did to what they share") {
    Bench bench(either_mode());
    Data data = noise(600 * KiB, 9);
    bench.fill(low, data);
    bench.offer(0, out, 0, {{low, u32(data.size())}});
    bench.offer(1, in, 3000, {{high, 8192, writable}, {high + 8193, 512, writable}});
    bench.driver.notify();
    for (unsigned restart = 0; restart < 5; ++restart) {
        CHECK(bench.fetch() != 0);
        std::ranges::fill(bench.window, 0x66);
        std::memset(bench.channel->requests, 0x66, sizeof(bench.channel->requests));
        bench.fill(Bench::page_of(1) + 32, Data(64, 0x66));
        bench.start_server(restart < 3);
        bench.deliver();
    }
    bench.run();
    CHECK((bench.outcome(0) | bench.outcome(1)) == ok);
    CHECK(same(bench.sectors(0, data.size()), data));
    CHECK(same(bench.at(high, 8192), bench.sectors(3000, 8192)));
    CHECK(same(bench.at(high + 8193, 512), bench.sectors(3016, 512)));
    CHECK(bench.peek<u16>(bench.driver.used + 2) == 2);
}

TEST_CASE_FIXTURE(Bench, "a restart of blksvc while the disk is idle is noticed") {
    start_server(true);
    CHECK(perform(flush, 0) == ok);
}

TEST_CASE("a reset lasts while requests are under way, and nothing lands afterwards") {
    Bench bench(either_mode());
    for (bool server_dies : {false, true}) {
        bench.send(in, 0, {{high, 2 * MiB, writable}});
        CHECK(bench.fetch() != 0);
        bench.driver.write(common::status, 1, 0);
        bench.driver.write(common::status, 1, 1);
        if (server_dies)
            bench.start_server();
        while (!bench.held.empty()) {
            CHECK(bench.driver.status() == 15);
            bench.answer();
            bench.deliver();
        }
        bench.deliver();
        CHECK(bench.driver.status() == 0);
        CHECK(bench.fetch() == 0);
        CHECK(bench.outcome() == unanswered);
        CHECK(!bench.driver.take_used());
        CHECK(take_interrupt(bench.chipset) == 0);
        CHECK((bench.setup.is_direct || bench.peek<u64>(high) == 0));
        bench.driver.start();
    }
    CHECK(bench.perform(in, 0, {{high, 2 * MiB, writable}}) == ok);
    CHECK(same(bench.at(high, 2 * MiB), bench.image));
}

TEST_CASE_FIXTURE(Bench, "turning bus mastering off drops the requests under way") {
    send(in, 0, {{low, 512, writable}});
    write_configuration(disk_slot, 4, 3, 2);
    write_configuration(disk_slot, 4, 7, 2);
    run();
    CHECK(driver.status() == 0x4f);
    CHECK(peek<u64>(low) == 0);
    CHECK(outcome() == unanswered);
}

TEST_CASE_FIXTURE(Bench, "a quiesced disk finishes what it has begun, and no more") {
    offer(0, in, 0, {{high, 2 * MiB, writable}});
    offer(1, flush, 0);
    driver.notify();
    disk->set_quiesced(true);
    CHECK(!disk->is_idle());
    run();
    CHECK(disk->is_idle());
    CHECK(outcome(0) == ok);
    CHECK(outcome(1) == unanswered);
    disk->set_quiesced(false);
    run();
    CHECK(outcome(1) == ok);
}

TEST_CASE("the BIOS reads and writes whatever state the controller is in") {
    Bench bench(either_mode());
    bench.write_configuration(Rig::disk_slot, 4, 0, 2);
    bench.fill(low + 1, noise(4096, 3));
    REQUIRE(bench.drive->begin({Operation::write, 5, 8, {low + 1}}));
    CHECK(!bench.drive->begin({Operation::read, 0, 1, {high}}));
    CHECK(!bench.drive->outcome());
    bench.run();
    CHECK(bench.drive->outcome() == Status::ok);
    CHECK(bench.commands.back().operation == Operation::flush);
    CHECK(same(bench.sectors(5, 4096), bench.at(low + 1, 4096)));
    for (Drive::Transfer bad : {Drive::Transfer{Operation::read, 4095, 2, {low}},
                                {Operation::read, bit(63), 1, {low}},
                                {Operation::read, 0, 1, {2 * MiB - 1}}}) {
        REQUIRE(bench.drive->begin(bad));
        CHECK(bench.drive->outcome() == Status::invalid);
    }
    CHECK(bench.commands.size() == 2);
}

TEST_CASE("a transfer of the BIOS outlives a reset, and follows the requests that this drops") {
    Bench bench({.window_size = 32 * KiB});
    bench.send(out, 0, {{low, 64 * KiB}});
    REQUIRE(bench.drive->begin({Operation::read, 0, 200, {high}}));
    bench.driver.write(common::status, 1, 0);
    for (size_t left = 4; left != 0; --left) {
        CHECK(bench.fetch() == left);
        bench.answer();
        bench.deliver();
    }
    CHECK(bench.fetch() == 4);
    bench.driver.write(common::status, 1, 0);
    bench.start_server();
    bench.run();
    CHECK(bench.drive->outcome() == Status::ok);
    CHECK(same(bench.at(high, 100 * KiB), bench.sectors(0, 100 * KiB)));
    bench.driver.start();
    CHECK(bench.perform(in, 0, {{low, 64 * KiB, writable}}) == ok);
}

TEST_CASE_FIXTURE(Bench, "answers that blksvc repeats or makes up change nothing") {
    send(in, 0, {{low, 512, writable}});
    REQUIRE(fetch() == 1);
    block::Completions::Producer producer(channel->completions);
    for (u32 tag : {5U, 128U, ~0U, held[0].tag, held[0].tag})
        producer.push({channel->epoch, tag, Status::ok});
    is_signalled = producer.publish();
    deliver();
    CHECK(driver.take_used() == Used{0, 513});
    CHECK(!driver.take_used());
}

}  // namespace cairn::vmm::test
