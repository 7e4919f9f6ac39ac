// The agent's disks: files, which a made-up sysfs describes.
#include "guest/agent/disk_driver.hpp"
#include "lib/block_client.hpp"
#include "test/host/agent/rig.hpp"

#include <fcntl.h>
#include <ftw.h>
#include <map>
#include <random>
#include <sys/stat.h>

namespace cairn::agent_test {
namespace {

using block::Operation;
using block::Status;
using Facts = std::map<std::string, std::string>;

constexpr u64 disk_size = 16 * MiB, windows_address = 0x7'1234'0000, windows_size = 8 * MiB;

struct Machine {
    Machine() {
        REQUIRE(mkdtemp(folder.data()));
        mkdir((folder + "/block").c_str(), 0700);
    }

    ~Machine() {
        auto erase = [](const char* path, const struct stat*, int, FTW*) { return remove(path); };
        nftw(folder.c_str(), erase, 8, FTW_DEPTH | FTW_PHYS);
    }

    std::string path(const std::string& name) const { return folder + "/" + name; }

    void put(const std::string& name, const std::string& text) const {
        File file(creat(path(name).c_str(), 0600));
        REQUIRE(write(file, (text + "\n").data(), text.size() + 1) > 0);
    }

    void plug(const std::string& name, const std::string& place, Facts facts = {}) const {
        std::string disk = "block/" + name + "/";
        for (const std::string& each : {disk, disk + "queue", place})
            mkdir(path(each).c_str(), 0700);
        REQUIRE(symlink(path(place).c_str(), path(disk + "device").c_str()) == 0);
        facts.merge(Facts{{"size", std::to_string(disk_size / 512)},
                          {"queue/logical_block_size", "4096"},
                          {"queue/write_zeroes_max_bytes", "65536"}});
        for (const auto& [file, text] : facts)
            put(disk + file, text);
        REQUIRE(ftruncate(File(creat(path(name).c_str(), 0600)), disk_size) == 0);
    }

    void unplug(const std::string& name) const {
        REQUIRE(rename(path("block/" + name).c_str(), path("gone-" + name).c_str()) == 0);
    }

    std::vector<Disk> disks() const { return find_disks(path("block"), folder); }

    std::string folder = "/var/tmp/cairn-agent-XXXXXX";  // A tmpfs may lack O_DIRECT.
};

/// One disk, and blksvc's end of the channel.
struct Bench : Machine, Rig<DiskDriver> {
    explicit Bench(const Facts& facts = {}) {
        plug("sda", "port0", facts);
        control.link.client_life = 1;
        start(1);
    }

    ~Bench() override { driver.reset(); }

    void start(u32 life) {
        driver.reset();
        ending.reset();
        DmaRegion region{{reinterpret_cast<u64>(windows.data()), windows_size}, windows_address};
        driver = std::make_unique<DiskDriver>(*this, control, *channel, ServiceStart{.life = life},
                                              region, disks());
        REQUIRE(driver->start());
        signal();
        client.poll(*this);
    }

    /// Segments are given as offsets into the windows.
    u32 submit(block::Command command, std::vector<block::Segment> segments = {}) {
        u32 tag = client.reserve().value();
        command.segment_count = u8(segments.size());
        block::Request& request = client.request(tag) = {command};
        for (size_t index = 0; index < segments.size(); ++index)
            request.segments[index] = {windows_address + segments[index].address,
                                       segments[index].size};
        client.submit(tag);
        return tag;
    }

    void finish_all() {
        is_due |= client.publish();
        await([&] {
            client.poll(*this);
            return client.unanswered() == 0 || ending;
        });
    }

    Status run(const block::Command& command, const std::vector<block::Segment>& segments = {}) {
        u32 tag = submit(command, segments);
        finish_all();
        return answers.at(tag);
    }

    std::vector<u8> on_disk(u64 offset, u64 size) const {
        std::vector<u8> bytes(size);
        File file(open(path("sda").c_str(), O_RDONLY));
        REQUIRE(pread(file, bytes.data(), size, off_t(offset)) == ssize_t(size));
        return bytes;
    }

    std::vector<u8> in_windows(u64 offset, u64 size) const {
        return {windows.data() + offset, windows.data() + offset + size};
    }

    void fill_windows() {
        std::mt19937_64 random(1);
        for (u64 offset = 0; offset < windows_size; offset += 512) {
            u64 word = random();
            memcpy(&windows[offset + word % 504], &word, sizeof(word));
        }
    }

    void on_epoch() {}
    void on_answer(u32 tag, Status status) { answers[tag] = status; }
    bool on_replay(u32) { return true; }

    std::unique_ptr<block::Channel> channel = std::make_unique<block::Channel>();
    std::vector<u8> windows = std::vector<u8>(windows_size);
    block::Client client{*channel, 1};
    std::map<u32, Status> answers;
};

TEST_CASE("a disk keeps its identity and its number, whatever Linux calls it") {
    Machine machine;
    auto plug_all = [&](const std::vector<std::string>& names, const std::string& moving) {
        machine.plug(names[0], moving, {{"device/wwid", "naa.5000"}, {"size", "8"}});
        machine.plug(names[1], "port1", {{"size", "16"}});
        machine.plug(names[2], "port2", {{"size", "24"}});
        machine.plug(names[3], "port3", {{"serial", "twin"}, {"size", "32"}});
        machine.plug(names[4], "port4", {{"serial", "twin"}, {"size", "40"}});
        std::vector<block::Unit> units;
        for (const Disk& disk : machine.disks())
            units.push_back(disk.unit);
        for (const std::string& name : names)
            machine.unplug(name);
        return units;
    };
    auto first = plug_all({"sda", "sdb", "sdc", "sdd", "sde"}, "port0");
    REQUIRE(first.size() == 5);
    CHECK(std::ranges::adjacent_find(first, {}, &block::Unit::identity) == first.end());
    CHECK(plug_all({"sdj", "sdi", "sdh", "sdg", "sdf"}, "port9") == first);
}

TEST_CASE("what cannot be a unit is left out, and the others have what their disks have") {
    Bench bench(
        {{"ro", "1"}, {"queue/discard_max_bytes", "4096"}, {"queue/write_zeroes_max_bytes", "0"}});
    bench.plug("sdb", "port1", {{"size", "0"}});
    bench.plug("sdc", "port2", {{"hidden", "1"}});
    bench.plug("sdd", "port3", {{"queue/logical_block_size", "8192"}});
    bench.plug("sde", "port4");
    unlink(bench.path("sde").c_str());
    bench.start(2);
    CHECK(logged.contains("sdd is left out: its blocks have 8192 bytes"));
    CHECK(logged.contains("sde is left out: No such file"));

    REQUIRE(bench.channel->unit_count == 1);
    const block::Unit& unit = bench.channel->units[0];
    CHECK((unit.size == disk_size && unit.block_size == 4096 && unit.max_discard != 0));
    CHECK((fcntl(bench.disks()[0].file, F_GETFL) & O_DIRECT) != 0);
    CHECK(bench.run({.operation = Operation::write, .size = 4096}, {{0, 4096}}) ==
          Status::read_only);
    CHECK(bench.run({.operation = Operation::write_zeroes, .size = 4096}) == Status::unsupported);
}

TEST_CASE("a channel full of scattered writes reaches the disk, and is read back") {
    constexpr u64 size = Disk::max_transfer, head = 12 * KiB;
    Bench bench;
    bench.fill_windows();
    std::vector<u8> original = bench.windows;
    for (Operation operation : {Operation::write, Operation::read}) {
        for (u64 at = 0; at < block::depth * size; at += size)
            bench.submit({.operation = operation, .offset = 4096 + at, .size = size},
                         {{at + size - head, head}, {at, size - head}});
        bench.finish_all();
        CHECK(std::ranges::count(bench.answers, Status::ok,
                                 [](auto& each) { return each.second; }) == block::depth);
        CHECK(bench.windows == original);
        CHECK(bench.on_disk(4096 + size, head) == bench.in_windows(2 * size - head, head));
        bench.windows.assign(windows_size, 0);
    }

    std::vector<u8> expected = bench.on_disk(4096, 12 * KiB);
    std::fill_n(&expected[4096], 4096, 0);
    CHECK(bench.run({.operation = Operation::write_zeroes, .offset = 8192, .size = 4096}) ==
          Status::ok);
    CHECK(bench.run({Operation::flush}) == Status::ok);
    CHECK(bench.on_disk(4096, 12 * KiB) == expected);
}

TEST_CASE("a request that breaks the rules fails alone, and touches nothing") {
    Bench bench;
    bench.fill_windows();
    std::vector<u8> original = bench.windows;
    for (Operation operation : {Operation::read, Operation::write}) {
        auto status = [&](u16 unit, u64 offset, u64 size,
                          const std::vector<block::Segment>& parts) {
            return bench.run({operation, 0, unit, 0, offset, size}, parts);
        };
        CHECK(status(1, 0, 4096, {{0, 4096}}) == Status::invalid);
        CHECK(status(0, 512, 4096, {{0, 4096}}) == Status::invalid);
        CHECK(status(0, disk_size, 4096, {{0, 4096}}) == Status::invalid);
        CHECK(status(0, 0, 128 * KiB, {{0, 128 * KiB}}) == Status::invalid);
        CHECK(status(0, 0, 4096, {}) == Status::invalid);
        CHECK(status(0, 0, 4096, {{0, 1 * MiB}}) == Status::invalid);
        CHECK(status(0, 0, 4096, {{-u64{4}, 4096}}) == Status::invalid);
        CHECK(status(0, 0, 4096, {{windows_size - 4092, 4096}}) == Status::invalid);
        CHECK(status(0, 0, 4096, {{0, 8192}, {8192, -u64{4096}}}) == Status::invalid);
    }
    CHECK(bench.run({Operation::flush, 0, 1}) == Status::invalid);
    CHECK(bench.run({.operation = Operation::discard, .size = 4096}) == Status::unsupported);
    CHECK(bench.run({.operation = Operation(9), .size = 4096}) == Status::unsupported);
    CHECK(bench.windows == original);
    CHECK(bench.on_disk(0, 128 * KiB) == std::vector<u8>(128 * KiB));
    CHECK(bench.run({.operation = Operation::read, .size = 4096}, {{windows_size - 4096, 4096}}) ==
          Status::ok);
}

TEST_CASE("an error is passed on, unless Linux has given up on the disk") {
    Bench bench;
    REQUIRE(truncate(bench.path("sda").c_str(), 0) == 0);
    CHECK(bench.run({.operation = Operation::read, .size = 4096}, {{0, 4096}}) == Status::io_error);
    CHECK(logged.contains("4096 bytes at 0 of sda failed"));

    bench.put("port0/state", "transport-offline");
    u32 tag = bench.submit({.operation = Operation::read, .size = 4096}, {{0, 4096}});
    bench.finish_all();
    CHECK(bench.ending == Ending::failed);
    CHECK(bench.client.unanswered() == 1);

    REQUIRE(truncate(bench.path("sda").c_str(), disk_size) == 0);
    bench.start(2);
    bench.finish_all();
    CHECK(bench.answers[tag] == Status::ok);
}

/// Takes a write, whose end the driver does not hear of before its next turn.
void begin_write(Bench& bench) {
    bench.fill_windows();
    bench.submit({.operation = Operation::write, .size = 4096}, {{0, 4096}});
    REQUIRE(bench.client.publish());
    REQUIRE(bench.driver->serve());
}

TEST_CASE("a client's life is settled only when its requests have ended") {
    Bench bench;
    begin_write(bench);
    bench.control.link.client_life = 2;
    REQUIRE(bench.driver->serve());
    CHECK(bench.control.link.settled_life == 1);
    bench.await([&] { return bench.control.link.settled_life == 2; });
    CHECK(bench.on_disk(0, 4096) == bench.in_windows(0, 4096));
}

TEST_CASE("a shutdown waits for requests") {
    Bench bench;
    begin_write(bench);
    bench.control.service.shuts_down = 1;
    REQUIRE(bench.driver->serve());
    bench.await([&] { return bench.ending.has_value(); });
    CHECK(bench.ending == Ending::powered_off);
    CHECK(bench.on_disk(0, 4096) == bench.in_windows(0, 4096));
}

TEST_CASE("a controller that finishes nothing ends the driver, but idleness does not") {
    Bench bench;
    bench.time += 1000 * clock_hz;
    begin_write(bench);
    bench.time += 80 * clock_hz;
    REQUIRE(bench.driver->serve());
    bench.time += 20 * clock_hz;
    CHECK(bench.driver->serve().error() == Ending::failed);
}

}  // namespace
}  // namespace cairn::agent_test
