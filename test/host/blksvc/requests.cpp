// Checking, splitting, merging and sharing out requests.
#include "test/host/blksvc/bench.hpp"

namespace cairn::test {

using block::direct_base;

TEST_CASE_FIXTURE(Bench, "a bad request fails alone, reaches no device, and is logged sparingly") {
    web.make_direct({64 * KiB});
    boot();
    auto altered = [](auto change) {
        block::Request bad = writing(0, 512);
        change(bad.command);
        return bad;
    };
    for (const block::Request& bad : {
             writing(web_size, 512),
             writing(web_size - 512, 1024),
             writing(-u64{512}, 1024),
             writing(256, 512),
             writing(0, 256),
             writing(0, 512, 2),
             writing(0, 512, MiB - 508),
             writing(0, 1024, direct_base - 512),
             writing(0, 512, direct_base + 64 * KiB - 508),
             writing(0, 1024, -u64{512}),
             transfer(Operation::write, 0, {{0, 256}, {256, 256}}),
             transfer(Operation::write, 0, {{0, 1024}, {1024, -u64{512}}}),
             transfer(Operation::write, 0, {5, {0, MiB}}),
             request(Operation::write_zeroes, web_size - 512, 1024),
             request(Operation::discard, 512, -u64{512}),
             altered([](auto& command) { command.size = 1024; }),
             altered([](auto& command) { command.unit = 1; }),
             altered([](auto& command) { command.segment_count = block::max_segments + 1; }),
         })
        CHECK(web.ask(bad) == Status::invalid);
    CHECK(web.ask(request(Operation{5}, 0, 512)) == Status::unsupported);
    CHECK(db.ask(reading(0, 512, direct_base)) == Status::invalid);
    CHECK(driver.seen.empty());
    CHECK(rig.count_logged("guest web: disk 0: refused a request that") <= 5);
    CHECK(rig.count_logged("guest db: disk 0: refused a request that has a segment outside") == 1);

    CHECK(web.ask(writing(web_size - 512, 512, MiB - 512)) == Status::ok);
    CHECK(web.ask(writing(0, 512, direct_base + 64 * KiB - 512)) == Status::ok);
}

TEST_CASE_FIXTURE(Bench, "a garbled ring stops only its own disk, until the next VMM") {
    boot();
    web.channel().submissions.produced.index += 1000;
    rig.signal_if(true, web.badge());
    for (int count = 0; count < 20; ++count)
        CHECK(db.ask(reading(0, 512)) == Status::ok);
    CHECK(rig.count_logged("guest web: disk 0: its ring's index") >= 1);
    CHECK(rig.lines.size() <= 5);
    web.end_life();
    rig.run();
    web.begin_life();
    rig.run();
    CHECK(web.ask(reading(0, 512)) == Status::ok);
}

TEST_CASE_FIXTURE(Bench, "a read-only disk is only read") {
    FakeVmm* disk = &web;
    SUBCASE("by the module list") {
        web.settings().read_only = true;
    }
    SUBCASE("by the device") {
        driver.units[0].flags = block::Unit::read_only;
    }
    SUBCASE("in RAM") {
        disk = &rig.add_disk("ram", "", 4096, 4096);
        disk->settings().read_only = true;
    }
    boot();
    CHECK(disk->unit.value().flags == block::Unit::read_only);
    CHECK(disk->ask(writing(0, 512)) == Status::read_only);
    CHECK(disk->ask(request(Operation::write_zeroes, 0, 512)) == Status::read_only);
    CHECK(disk->ask(request(Operation::discard, 0, 512)) == Status::read_only);
    CHECK(disk->ask(request(Operation::flush, 0, 0)) == Status::ok);
    CHECK(driver.seen.empty());
    CHECK(disk->ask(reading(0, 512)) == Status::ok);
}

TEST_CASE_FIXTURE(Bench, "a flush is answered only when, and as, the device has answered") {
    boot();
    driver.is_stalled = true;
    driver.fails = [](const block::Command&) { return true; };
    u32 tag = web.send(request(Operation::flush, 0, 0));
    rig.run();
    CHECK(driver.seen.at(0).operation == Operation::flush);
    CHECK(!web.answers[tag]);
    driver.finish();
    rig.run();
    CHECK(web.answers[tag] == Status::io_error);
}

TEST_CASE_FIXTURE(Bench, "requests are split to the unit's limits") {
    boot();
    Buffer expected = medium();
    CHECK(web.ask(transfer(Operation::write, MiB, {4, {0, MiB}})) == Status::ok);
    CHECK(driver.seen.size() == 32);
    for (u64 at = 1; at < 5; ++at)
        std::memcpy(&expected[web_base + at * MiB], web.window.data(), MiB);
    CHECK(web.ask(request(Operation::write_zeroes, 512, MiB)) == Status::ok);
    CHECK(web.ask(request(Operation::discard, 4 * MiB, MiB)) == Status::ok);
    CHECK(driver.seen.size() == 32 + 4 + 2);
    std::memset(&expected[web_base + 512], 0, MiB);
    std::memset(&expected[web_base + 4 * MiB], 0, MiB);
    CHECK(same(medium(), expected));
}

TEST_CASE_FIXTURE(Bench, "what the device cannot do is not offered") {
    driver.units[0].max_write_zeroes = driver.units[0].max_discard = 0;
    boot();
    CHECK(web.unit.value().max_write_zeroes + web.unit->max_discard == 0);
    CHECK(web.ask(request(Operation::discard, 0, 512)) == Status::unsupported);
}

TEST_CASE_FIXTURE(Bench, "segments share a command if they are adjacent or meet at pages") {
    boot();
    CHECK(web.ask(transfer(Operation::read, 0,
                           {{3584, 512}, {8192, 512}, {8704, 512}, {0, 0}, {20000, 1024}})) ==
          Status::ok);
    REQUIRE(driver.seen.size() == 2);
    CHECK(driver.seen[0].segment_count == 2);
    CHECK(same(web.window, 8192, medium(), web_base + 512, 1024));
    CHECK(same(web.window, 20000, medium(), web_base + 1536, 1024));
}

TEST_CASE("segments and blocks may straddle extents, even when a command is short of segments") {
    for (u64 count : {0, 59, 60, 61}) {
        Bench bench;
        bench.driver.units[0].max_transfer = MiB;
        bench.web.make_direct({MiB, 4096, MiB});
        bench.boot();
        std::vector<block::Segment> parts(count, {direct_base, 4096});
        parts.push_back({direct_base + MiB - 100, 3 * 4096});
        CHECK(bench.web.ask(transfer(Operation::write, 0, parts)) == Status::ok);
        CHECK(same(bench.medium(), Bench::web_base + count * 4096, bench.web.ram, MiB - 100,
                   3 * 4096));

        parts.back().address = direct_base + MiB - 4096;
        CHECK(bench.web.ask(transfer(Operation::write, 0, parts)) == Status::ok);
        CHECK(same(bench.medium(), Bench::web_base + count * 4096, bench.web.ram, MiB - 4096,
                   3 * 4096));
    }
}

TEST_CASE_FIXTURE(Bench, "neighbours are merged, and a batch costs one signal each way") {
    boot();
    rig.client_signals = rig.driver_signals = 0;
    for (u64 index = 0; index < 40; ++index)
        web.send(writing(index * 4096, 4096, index * 8192));
    web.send(reading(40 * 4096, 4096, 512 * KiB));
    web.send(reading(42 * 4096, 4096, 516 * KiB));
    web.send(reading(43 * 4096, 4096, 600 * KiB + 4));
    rig.run();
    std::vector<u64> pages;
    pages.reserve(driver.seen.size());
    for (const block::Command& command : driver.seen)
        pages.push_back(command.size / 4096);
    CHECK(pages == std::vector<u64>{32, 8, 1, 1, 1});
    CHECK(web.answer_count == 43);
    CHECK(rig.client_signals == 1);
    CHECK(rig.driver_signals == 1);
    for (u64 index = 0; index < 40; ++index)
        CHECK(same(web.window, index * 8192, medium(), web_base + index * 4096, 4096));
}

TEST_CASE_FIXTURE(Bench, "a media error in a merged command reaches only its own request") {
    boot();
    driver.fails = [](const block::Command& command) {
        return web_base + 3 * 4096 - command.offset < command.size;
    };
    std::vector<u32> tags(8);
    for (u64 index = 0; index < 8; ++index)
        tags[index] = web.send(reading(index * 4096, 4096, index * 4096));
    rig.run();
    CHECK(driver.seen.size() == 1 + 8);
    for (u64 index = 0; index < 8; ++index) {
        CHECK(web.answers[tags[index]] == (index == 3 ? Status::io_error : Status::ok));
        CHECK(same(web.window, index * 4096, medium(), web_base + index * 4096, 4096) ==
              (index != 3));
    }
    CHECK(web.ask(reading(0, MiB)) == Status::io_error);
}

TEST_CASE_FIXTURE(Bench, "a guest with three disks gets no more than a guest with one") {
    driver.image().format(
        {{u"web", 100, 199}, {u"db", 200, 299}, {u"b", 300, 399}, {u"c", 400, 499}});
    FakeVmm &second = rig.add_disk("db", "b"), &third = rig.add_disk("db", "c");
    boot();
    driver.is_stalled = true;
    auto keep_busy = [&](FakeVmm& disk) {
        while (disk.client->unanswered() < block::depth)
            disk.send(reading(0, 512));
    };
    for (FakeVmm* disk : {&db, &second, &third})
        keep_busy(*disk);
    rig.run();
    CHECK(driver.pending.size() == block::depth / 2);

    web.send(reading(0, 512));
    rig.run();
    CHECK(driver.pending.size() == block::depth / 2 + 1);

    for (int count = 0; count < 1800; ++count) {
        for (FakeVmm& disk : rig.disks)
            keep_busy(disk);
        driver.finish();
        rig.run();
    }
    CHECK(web.answer_count == doctest::Approx(900).epsilon(0.05));
    CHECK(second.answer_count == doctest::Approx(300).epsilon(0.1));
    CHECK(third.answer_count == doctest::Approx(300).epsilon(0.1));
}

TEST_CASE_FIXTURE(Bench, "a guest's large requests fill only so much of the device's queue") {
    driver.units[0].max_transfer = 2 * MiB;
    boot();
    driver.is_stalled = true;
    for (int count = 0; count < 20; ++count)
        web.send(reading(0, MiB));
    rig.run();
    CHECK(driver.pending.size() == 8);
    driver.is_stalled = false;
    rig.run();
    CHECK(web.answer_count == 20);
}

TEST_CASE_FIXTURE(Bench, "a limit spreads a disk's requests out, and slows no other") {
    SUBCASE("operations") {
        web.settings().iops = 100;
    }
    SUBCASE("bandwidth") {
        web.settings().bytes_per_second = 100 * 4096;
    }
    boot();
    rig.run_until(100 * Rig::second);
    for (u64 index = 0; index < block::depth; ++index) {
        web.send(reading(index * 4096, 4096));
        db.send(reading(0, 4096));
    }
    rig.run();
    CHECK(db.answer_count == block::depth);
    CHECK(web.answer_count == 6);
    rig.run_until(rig.now + Rig::second);
    CHECK(web.answer_count == 106);
    rig.run_until(rig.now + Rig::second);
    CHECK(web.answer_count == block::depth);
    CHECK(rig.deadline == never);
}

TEST_CASE("a RAM disk reads, writes, zeroes and discards") {
    Rig rig;
    FakeVmm& disk = rig.add_disk("ram", "", MiB, 2 * MiB);
    rig.boot();
    Buffer expected = disk.image;
    CHECK(disk.ask(transfer(Operation::write, 512, {{4, 300 * KiB}, {500 * KiB, 512}})) ==
          Status::ok);
    std::memcpy(&expected[512], &disk.window[4], 300 * KiB);
    std::memcpy(&expected[512 + 300 * KiB], &disk.window[500 * KiB], 512);
    CHECK(disk.ask(request(Operation::write_zeroes, 1024, 512)) == Status::ok);
    CHECK(disk.ask(request(Operation::discard, MiB, MiB)) == Status::ok);
    std::memset(&expected[1024], 0, 512);
    std::memset(&expected[MiB], 0, MiB);
    CHECK(disk.ask(request(Operation::flush, 0, 0)) == Status::ok);
    CHECK(disk.ask(writing(2 * MiB, 512)) == Status::invalid);
    CHECK(disk.ask(reading(0, 512, direct_base)) == Status::invalid);
    CHECK(same(disk.image, expected));
    CHECK(disk.ask(reading(0, MiB)) == Status::ok);
    CHECK(same(disk.window, 0, expected, 0, MiB));
}

TEST_CASE("a turn copies a bounded amount for each guest, and its RAM disks take turns") {
    Rig rig;
    FakeVmm &first = rig.add_disk("a", "", 4096, MiB), &second = rig.add_disk("a", "", 4096, MiB);
    FakeVmm& other = rig.add_disk("b", "", 4096, MiB);
    rig.boot();
    for (FakeVmm& disk : rig.disks)
        disk.send(request(Operation::write_zeroes, 0, MiB));
    rig.step();
    rig.step();
    constexpr u64 share = blksvc::CopyBudget::per_turn;
    for (auto [disk, done] : {std::pair{&first, share}, {&second, share}, {&other, 2 * share}}) {
        CHECK(is_zero(disk->image, 0, done));
        CHECK(!is_zero(disk->image, done, 512));
    }
    rig.run();
    CHECK(second.answer_count == 1);
}

}  // namespace cairn::test
