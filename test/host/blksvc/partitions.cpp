// Reading partition tables, and finding each disk's partition.
#include "test/host/blksvc/bench.hpp"

namespace cairn::test {

TEST_CASE("the CRC has the standard's check value, however the bytes are divided") {
    Bytes digits = bytes_of("123456789");
    for (size_t cut = 0; cut <= digits.size(); ++cut)
        CHECK(blksvc::crc32(digits.subspan(cut), blksvc::crc32(digits.first(cut))) == 0xcbf43926);
}

TEST_CASE("each guest sees its own partition, with either block size") {
    for (u32 block_size : {512, 4096}) {
        Bench bench(block_size);
        bench.boot();
        CHECK(bench.rig.lines.empty());
        CHECK(bench.web.unit.value().size == Bench::web_size);
        CHECK(bench.db.unit.value().block_size == block_size);
        CHECK(bench.db.ask(reading(4096, 8192)) == Status::ok);
        CHECK(same(bench.db.window, 0, bench.medium(), Bench::db_base + 4096, 8192));
    }
}

TEST_CASE_FIXTURE(Bench, "large entries are read through a unit with small transfers") {
    driver.units[0].max_transfer = 512;
    driver.image().format({{u"db", 200, 299}, {u"web", 300, 349}}, 5, 2048);
    boot();
    CHECK(web.unit.value().size == 50 * 512);
}

TEST_CASE_FIXTURE(Bench, "partitions are found on every unit of every controller") {
    FakeDriver& other = rig.add_driver();
    other.add_unit(MiB);
    other.add_unit(MiB, 520);
    other.add_unit(MiB, 4096).format({{u"far", 10, 19}});
    FakeVmm& far = rig.add_disk("db", "far");
    boot();
    CHECK(rig.count_logged("nvme/1 unit 0: no usable GPT: it has no header") == 1);
    CHECK(rig.count_logged("nvme/1 unit 1: left out") == 1);
    CHECK(far.ask(writing(0, 4096)) == Status::ok);
    CHECK(same(far.window, 0, other.media[2], 10 * 4096, 4096));
}

TEST_CASE_FIXTURE(Bench, "a damaged primary table falls back on the backup, with a warning") {
    GptImage image = driver.image();
    gpt::Header header = image.header(1);
    std::string cause = "its header does not fit the disk";
    auto reseal = [&](auto change) {
        change();
        image.seal(1, header);
    };
    SUBCASE("a wiped start") {
        std::memset(medium().data(), 0, web_base);
        cause = "it has no header";
    }
    SUBCASE("a changed header") {
        image.block(1)[60] ^= 1;
        cause = "its header's checksum is wrong";
    }
    SUBCASE("a changed entry, on a disk that has grown") {
        image.block(2)[33] ^= 1;
        medium().resize(driver.units[0].size = 8 * MiB);
        cause = "its entries' checksum is wrong";
    }
    SUBCASE("a media error") {
        driver.fails = [](const block::Command& command) { return command.offset < web_base; };
        cause = "it cannot be read";
    }
    SUBCASE("usable blocks that cover the primary") {
        reseal([&] { header.first_usable = 33; });
    }
    SUBCASE("usable blocks that cover the backup") {
        reseal([&] { header.last_usable = header.last_usable + 1; });
    }
    SUBCASE("entries within the usable blocks") {
        reseal([&] { header.entries_block = 3; });
    }
    SUBCASE("entries without end") {
        reseal([&] { header.entry_count = ~0u; });
    }
    boot();
    CHECK(rig.lines.size() == 1);
    CHECK(rig.count_logged("warning: the primary GPT is damaged (" + cause + ")") == 1);
    CHECK(db.unit.value().size == db_size);
}

TEST_CASE_FIXTURE(Bench, "without a sound table there are no partitions") {
    std::string cause;
    SUBCASE("both copies are damaged") {
        driver.image().block(1)[0] ^= 1;
        driver.image().block(driver.image().last_block() - 1)[0] ^= 1;
        cause = "it has no header; as for the backup, its entries' checksum is wrong";
    }
    SUBCASE("the disk has since got an MBR table") {
        medium()[446 + 4] = 0x83;
        cause = "an MBR partition table has replaced it";
    }
    SUBCASE("there are too many") {
        driver.image().format({257, {u"web", 200, 200}}, 257);
        cause = "it has too many partitions";
    }
    boot();
    CHECK(rig.count_logged("nvme/0 unit 0: no usable GPT: " + cause) == 1);
    CHECK(rig.count_logged("no partition is named \"web\"; there are none") == 1);
    CHECK(web.client->is_connected());
    CHECK(!web.unit);
    CHECK(web.ask(reading(0, 512)) == Status::io_error);
}

TEST_CASE("a bad entry is refused, and leaves the others alone") {
    u64 last_usable = Bench().driver.image().header(1).last_usable;
    const char* outside = "lies outside the disk's usable blocks";
    struct Case {
        std::vector<GptImage::Partition> partitions;
        std::string cause;
    };
    for (auto [partitions, cause] :
         std::vector<Case>{{{{u"web", 100, 199}, {u"x", 199, 250}}, "overlaps another"},
                           {{{u"x", 150, 150}, {u"web", 100, 199}}, "overlaps another"},
                           {{{u"web", 1000, 1999}, {u"x", 1999, ~u64{0}}}, "overlaps another"},
                           {{{u"web", 33, 99}}, outside},
                           {{{u"web", 1000, last_usable + 1}}, outside},
                           {{{u"web", 200, 100}}, outside},
                           {{{u"web", bit(55) + 100, bit(55) + 199}}, outside}}) {
        partitions.push_back({u"db", 300, 399});
        Bench bench;
        bench.driver.image().format(partitions);
        bench.boot();
        CHECK(bench.rig.count_logged("partition \"web\" on nvme/0 unit 0 " + cause) == 1);
        CHECK(!bench.web.unit);
        CHECK(bench.db.unit);
    }
}

TEST_CASE_FIXTURE(Bench, "a controller with 32-bit addresses gets no direct disk") {
    driver.units[0].flags = block::Unit::narrow_addresses;
    web.make_direct({MiB});
    boot();
    CHECK(rig.count_logged("reaches only the first 4 GiB") == 1);
    CHECK(!web.unit);
    CHECK(db.unit.value().flags == 0);
}

TEST_CASE_FIXTURE(Bench, "names are UTF-16 on the disk and UTF-8 in the module list") {
    std::u16string longest(36, u'€');
    std::string euros;
    for (int count = 0; count < 36; ++count)
        euros += "€";
    driver.image().format({{u"aé€😀", 100, 100}, {longest, 101, 102}});
    FakeVmm &mixed = rig.add_disk("db", "aé€😀"), &full = rig.add_disk("db", euros);
    boot();
    CHECK(mixed.unit.value().size == 512);
    CHECK(full.unit.value().size == 1024);
}

TEST_CASE_FIXTURE(Bench, "a missing partition's message lists those that exist, made harmless") {
    driver.image().format({{u"db", 100, 100},
                           {u"\x1b[2J\n\"\\\x9b\x202e", 101, 101},
                           {{u'é', char16_t(0xd800)}, 102, 102}});
    boot();
    CHECK(rig.lines.at(0) == R"(guest web: disk 0: no partition is named "web"; there are "db", )"
                             R"("\u001b[2J\u000a\u0022\u005c\u009b\u202e", "é)"
                             "\ufffd\"");
    web.end_life();
    rig.run();
    web.begin_life();
    rig.run();
    CHECK(rig.count_logged("no partition is named") == 2);
}

TEST_CASE_FIXTURE(Bench, "a long list of partitions takes a few lines and counts the rest") {
    std::vector<GptImage::Partition> partitions{{u"db", 99, 99}};
    for (u64 block = 100; block < 227; ++block)
        partitions.push_back({std::u16string(36, u'x'), block, block});
    driver.image().format(partitions);
    boot();
    CHECK(rig.lines.size() == 6);
    size_t quotes = 0;
    for (const std::string& line : rig.lines)
        quotes += size_t(std::ranges::count(line, '"'));
    CHECK(rig.lines.back().ends_with(" and " + std::to_string(129 - quotes / 2) + " more"));
}

TEST_CASE_FIXTURE(Bench, "names wait longer for a driver VM, by as long as that may boot") {
    rig.add_driver().stop();
    rig.start->boot_seconds[1] = 300;
    boot();
    rig.run_until(329 * Rig::second);
    CHECK(!db.client->is_connected());
    rig.run_until(332 * Rig::second);
    CHECK(rig.count_logged("nvme/1: has not shown its partitions within 330 s") == 1);
    CHECK(db.unit);
}

TEST_CASE_FIXTURE(Bench, "names wait for every controller, and RAM disks do not") {
    FakeDriver& slow = rig.add_driver();
    slow.add_unit(MiB).format({{u"web", 100, 199}, {u"late", 200, 299}});
    slow.stop();
    FakeVmm &late = rig.add_disk("late", "late"), &ram = rig.add_disk("ram", "", 4096, 4096);
    boot();
    rig.run_until(29 * Rig::second);
    CHECK(ram.ask(reading(0, 512)) == Status::ok);
    CHECK(!db.client->is_connected());

    SUBCASE("a name that is there twice is refused") {
        slow.restart();
        rig.run();
        CHECK(rig.count_logged("named \"web\", on nvme/0 unit 0 and on nvme/1 unit 0") == 1);
        CHECK(!web.unit);
        CHECK(late.unit);
    }
    SUBCASE("a VMM that ends meanwhile is let go") {
        db.end_life();
        rig.run();
        CHECK(db.is_settled());
    }
    SUBCASE("one that is gone is not waited for") {
        rig.set_gone(slow, true);
        rig.run();
        CHECK(web.unit);
        CHECK(rig.count_logged("it may be on nvme/1, which is not running") == 1);
    }
    SUBCASE("one that comes too late takes no disk away, and serves the next VMM") {
        rig.run_until(32 * Rig::second);
        CHECK(rig.count_logged("nvme/1: has not shown its partitions within 30 s") == 1);
        CHECK(!late.unit);
        slow.restart();
        late.end_life();
        rig.run();
        late.begin_life();
        rig.run();
        CHECK(late.unit);
        rig.restart_service();
        CHECK(web.ask(reading(0, 512)) == Status::ok);
        CHECK(same(web.window, 0, medium(), web_base, 512));
    }
}

}  // namespace cairn::test
