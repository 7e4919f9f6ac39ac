// The driver on controllers and disks of many kinds, and when any of them fails.
#include "drivers/ahci/driver.hpp"

#include "test/host/ahci/model.hpp"
#include "test/host/block/driver_bench.hpp"

namespace cairn::sata_model {
namespace {

using block::Operation;
using block::Status;
using Bench = DriverBench<DriverRig<ahci::Driver, Model>>;

constexpr u64 low_memory = 256 * MiB;

Limits with(std::vector<Device> devices) {
    return {.devices = std::move(devices)};
}

Limits two_disks() {
    return with({{}, {.serial = "S2"}});
}

/// Writes from three segments, reads it back into one, and looks at the disk itself.
void check_transfer(Bench& bench, u64 offset, u64 size, u16 unit = 0, u32 port = 0) {
    std::string written = bench.fill(4, 4092);
    written += bench.fill(2 * MiB, size - 8192);
    written += bench.fill(8192, 4100);
    block::Command command{
        .operation = Operation::write, .unit = unit, .offset = offset, .size = size};
    CHECK(bench.await(bench.submit(command, {{4, 4092}, {2 * MiB, size - 8192}, {8192, 4100}})) ==
          Status::ok);
    CHECK((bench.device.peek(port, offset, size) == written));
    command.operation = Operation::read;
    CHECK(bench.await(bench.submit(command, {{0, size}})) == Status::ok);
    CHECK((bench.ram.substr(0, size) == written));
}

void submit_sectors(Bench& bench, Operation operation, u64 count) {
    for (u64 sector = 0; sector < count; ++sector)
        bench.submit(operation, sector * 512, 512);
}

/// The places among all requests so far of those that failed.
std::vector<size_t> failures(Bench& bench) {
    std::vector<size_t> failed;
    for (size_t index = 0; index < bench.orders.size(); ++index) {
        if (bench.await(bench.orders[index]) != Status::ok)
            failed.push_back(index);
    }
    return failed;
}

/// Gives the commands for one sector of the first disk this fate.
void doom(Bench& bench, u64 sector, Fate fate) {
    bench.device.on_arrival = [=](Job& job) {
        if (job.port == 0 && job.kind != Kind::other && job.first == sector)
            job.fate = fate;
    };
}

// Working hardware.

TEST_CASE("data arrives, to the last sector, whatever the controller and the disk can do") {
    struct Case {
        Limits limits;
        size_t depth;
    };
    constexpr u64 huge = u64{1} << 47;
    for (const auto& [limits, depth] : {
             Case{with({{.sectors = huge}}), 32},
             Case{with({{.sectors = huge, .sector_size = 4096, .queue_depth = 5}}), 5},
             Case{with({{.sectors = huge, .queue_depth = 0}}), 1},
             Case{with({{.sectors = 0xfed'cba9, .queue_depth = 0, .has_lba48 = false}}), 1},
             Case{with({{.is_asleep = true, .needs_dma_mode = true}}), 32},
             Case{{.slots = 8, .has_messages = false}, 8},
             Case{{.has_queueing = false, .handoff_time = 1'500'000}, 1},
             Case{{.has_wide_addresses = false, .handoff_time = forever / 2}, 32},
         }) {
        CAPTURE(depth);
        Bench bench(limits, limits.has_wide_addresses ? 64 * GiB : low_memory);
        REQUIRE(bench.connect().size() == 1);
        block::Unit unit = bench.connect()[0];
        CHECK(unit.size == limits.devices[0].sectors * limits.devices[0].sector_size);
        u64 begin = bench.time;
        check_transfer(bench, unit.size - 128 * KiB, 128 * KiB);
        for (u64 page = 0; page < block::depth; ++page)
            bench.submit(Operation::read, page * 4096, 4096);
        CHECK(failures(bench).empty());
        CHECK(bench.device.most_jobs == depth);
        CHECK(bench.ask(Operation::flush) == Status::ok);
        CHECK(bench.device.ports[0].cache.empty());
        CHECK(bench.time - begin < second / 10);  // No answer has waited for root's ping.
        CHECK(bench.device.ports[0].resets == 1);
    }
}

TEST_CASE("the largest transfer and the largest discard take one command each") {
    Bench bench(with({{.sectors = 1 << 22}}));
    block::Unit unit = bench.connect()[0];
    std::string written = bench.fill(0, unit.max_transfer);
    CHECK(bench.ask(Operation::write, 0, unit.max_transfer) == Status::ok);
    CHECK(bench.ask(Operation::write, unit.max_discard, 1024) == Status::ok);
    CHECK((bench.device.peek(0, 0, written.size()) == written));
    CHECK(bench.ask(Operation::discard, 512, unit.max_discard) == Status::ok);
    CHECK(bench.device.ports[0].cache.size() == 2);
    CHECK(bench.device.ports[0].cache.contains(0));
    CHECK(bench.device.ports[0].cache.contains(unit.max_discard / 512 + 1));
}

TEST_CASE("flushes and discards get their turn among queued commands") {
    Bench bench;
    std::string arrivals;
    bench.connect();
    bench.device.on_arrival = [&](Job& job) { arrivals += "rwft"[size_t(job.kind)]; };
    for (Operation operation : {Operation::flush, Operation::discard, Operation::flush}) {
        submit_sectors(bench, Operation::write, 40);
        bench.submit(operation, 0, 512);
    }
    CHECK(failures(bench).empty());
    std::string writes(40, 'w');
    CHECK(arrivals == writes + 'f' + writes + 't' + writes + 'f');
}

TEST_CASE("only usable disks become units, and a disk keeps its identity on another port") {
    Limits limits = with({{.signature = optical_drive},
                          {.serial = "\x1b[2J"},
                          {.serial = "not implemented"},
                          {.signature = nothing},
                          {.is_locked = true},
                          {.sector_size = 520},
                          {.serial = "last"}});
    limits.ports = 0b111'1011;
    Bench bench(limits);
    REQUIRE(bench.connect().size() == 2);
    CHECK(bench.time < second);
    check_transfer(bench, 0, 16 * KiB, 1, 6);
    for (const char* line : {"port 0: passed over", "port 1: Model disk (%1b[2J), 8 MiB",
                             "it is locked", "its sectors do not have"})
        CHECK(Bench::has_logged(line));

    u64 first = bench.connect()[0].identity, last = bench.connect()[1].identity;
    CHECK(first != last);
    std::swap(bench.device.ports[1].device, bench.device.ports[6].device);
    bench.kill_driver();
    bench.run_for(second);
    CHECK(bench.connect()[0].identity == last);
}

TEST_CASE("disks spin up one after the other only if the controller asks for that") {
    for (bool staggers : {false, true}) {
        Limits limits = with(
            {{.ready_time = 2 * second}, {.signature = nothing}, {.ready_time = 9 * second}, {}});
        limits.staggers = staggers;
        Bench bench(limits);
        CHECK(bench.connect().size() == 3);
        CHECK(bench.time < (staggers ? 12 : 10) * second);
        const auto& ports = bench.device.ports;
        CHECK((ports[2].opened_at - ports[0].opened_at) / second == (staggers ? 2 : 0));
        CHECK((ports[3].opened_at - ports[2].opened_at) / second == (staggers ? 3 : 0));
    }
}

TEST_CASE("a controller with a vector for each port is polled") {
    Bench bench;
    bench.configuration[0x06] = 0x10;
    bench.configuration[0x34] = 0x40;
    std::memcpy(&bench.configuration[0x40], "\x11\x00\x07\x80", 4);
    bench.connect();
    CHECK(Bench::has_logged("and polling"));
}

TEST_CASE("at shutdown each disk saves its cache and stops, even if another fails to") {
    Bench bench(two_disks());
    check_transfer(bench, 0, 16 * KiB, 1, 1);
    doom(bench, 0, Fate::held);
    bench.control.service.shuts_down = bench.is_signalled = true;
    bench.run_until([&] { return bench.is_gone(); });
    CHECK(bench.ending == Ending::powered_off);
    CHECK(bench.time < 60 * second);
    CHECK(bench.device.ports[1].cache.empty());
    CHECK(bench.device.ports[1].is_parked);
    CHECK(Bench::has_logged("port 0: the disk did not answer command 0xea"));
}

// Bad input.

TEST_CASE("a malformed request never reaches the controller") {
    Bench bench({.devices = {{.sectors = 1024, .sector_size = 4096, .has_trim = false}},
                 .has_wide_addresses = false},
                low_memory);
    CHECK(bench.connect()[0].flags == block::Unit::narrow_addresses);
    bench.device.on_arrival = [](Job&) { FAIL("a command arrived"); };
    auto write_of = [&](u64 offset, u64 size, std::vector<block::Segment> segments) {
        return bench.await(bench.submit(
            {.operation = Operation::write, .offset = offset, .size = size}, std::move(segments)));
    };
    constexpr u64 page = page_size;
    CHECK(write_of(0, 0, {}) == Status::invalid);
    CHECK(write_of(512, page, {{0, page}}) == Status::invalid);
    CHECK(write_of(4 * MiB, page, {{0, page}}) == Status::invalid);
    CHECK(write_of(0, page, {{1, page}}) == Status::invalid);
    CHECK(write_of(0, page, {{0, 0}, {0, page}}) == Status::invalid);
    CHECK(write_of(0, page, {{0, 512}}) == Status::invalid);
    CHECK(write_of(0, page, {{0, 2 * page}, {0, -page}}) == Status::invalid);
    CHECK(write_of(0, page, {{4 * GiB - bench.ram_address - 512, page}}) == Status::invalid);
    CHECK(bench.ask(Operation::flush, 0, 0, 1) == Status::invalid);
    for (Operation operation : {Operation::discard, Operation::write_zeroes, Operation{99}})
        CHECK(bench.ask(operation, 0, page) == Status::unsupported);
}

TEST_CASE("a controller that cannot be used is refused, with the reason") {
    auto refuses = [](const Limits& limits, const char* reason) {
        Bench bench(limits);
        bench.connect();
        return bench.ending == Ending::refused && Bench::has_logged(reason);
    };
    CHECK(refuses({.bar_size = 0}, "too few for an AHCI controller"));
    CHECK(refuses({.ports = 1u << 31}, "lie outside BAR 5"));
    CHECK(refuses({.has_wide_addresses = false}, "only the first 4 GiB"));
}

// Failures.

TEST_CASE("a bad sector fails its own requests and no others, and leaves queueing on") {
    Bench bench;
    doom(bench, 7, Fate::media_error);
    for (u32 round = 0; round < 5; ++round) {
        submit_sectors(bench, Operation::read, 100);
        CHECK(failures(bench).size() == round + 1);
    }
    CHECK(failures(bench) == std::vector<size_t>{7, 107, 207, 307, 407});
    CHECK(bench.device.ports[0].resets == 1 + 5);
    CHECK(bench.faults == 0);
    CHECK(!Bench::has_logged("one at a time"));
}

TEST_CASE("a failed flush is not tried again, and many failures do not flood the log") {
    Bench bench;
    u32 arrivals = 0;
    bench.connect();
    bench.run_for(10 * second);
    bench.device.on_arrival = [&](Job& job) {
        job.fate = Fate::media_error;
        ++arrivals;
    };
    submit_sectors(bench, Operation::flush, 100);
    CHECK(failures(bench).size() == 100);
    CHECK(arrivals == 100);
    CHECK(bench.device.ports[0].resets == 1);
    CHECK(Bench::has_logged("a flush failed"));
    CHECK(std::ranges::count(Bench::logged, '\n') < 15);
}

TEST_CASE("a bad cable costs speed, and a broken queue costs queueing, but neither a request") {
    Bench bench;
    const Port& port = bench.device.ports[0];
    Fate fate = Fate::crc_error;
    SUBCASE("cable") {}
    SUBCASE("queue") {
        fate = Fate::media_error;
    }
    SUBCASE("queue that hangs") {
        fate = Fate::held;
    }
    bench.device.on_arrival = [&](Job& job) {
        if (fate == Fate::crc_error ? port.speed == 3 && job.kind == Kind::write : job.is_queued)
            job.fate = fate;
    };
    std::string written = bench.fill(0, 128 * 512);
    submit_sectors(bench, Operation::write, 128);
    CHECK(failures(bench).empty());
    CHECK((bench.device.peek(0, 0, written.size()) == written));
    CHECK(port.resets == 1 + 3);
    CHECK(port.speed == (fate == Fate::crc_error ? 2 : 3));
}

TEST_CASE("a command that hangs twice fails, and the other disk never waits for it") {
    Bench bench(two_disks());
    doom(bench, 2, Fate::held);
    submit_sectors(bench, Operation::read, 5);
    u64 begin = bench.time;
    bench.device.ports[0].device.ready_time = 8 * second;
    while (!bench.orders[2].answer) {
        u64 asked = bench.time;
        CHECK(bench.ask(Operation::read, 0, 512, 1) == Status::ok);
        CHECK(bench.time == asked);
        bench.run_for(second);
    }
    CHECK(failures(bench) == std::vector<size_t>{2});
    CHECK(bench.device.ports[0].jobs.empty());
    CHECK(bench.time - begin > 60 * second);
    CHECK(bench.time - begin < 80 * second);
    CHECK(bench.faults == 0);
}

TEST_CASE("a disk that finishes nothing does not keep each request for its own timeouts") {
    Bench bench;
    bench.device.on_arrival = [](Job& job) {
        job.fate = job.kind == Kind::read ? Fate::held : Fate::success;
    };
    submit_sectors(bench, Operation::read, 100);
    CHECK(failures(bench).size() == 100);
    CHECK(bench.time < 130 * second);
    bench.run_for(second);
    CHECK(bench.ask(Operation::write, 0, 512) == Status::ok);
}

TEST_CASE("a disk that goes fails its requests until the same one is back") {
    Bench bench(two_disks());
    Device stranger{.serial = "another"};
    SUBCASE("another disk") {}
    SUBCASE("none") {
        stranger.signature = nothing;
    }
    SUBCASE("no disk") {
        stranger.signature = optical_drive;
    }
    SUBCASE("never ready") {
        stranger = {.ready_time = forever};
    }
    doom(bench, 0, Fate::held);
    auto& order = bench.submit(Operation::write, 0, 512);
    bench.run_for(second);
    bench.device.on_arrival = nullptr;
    bench.device.replace(0, stranger);
    CHECK(bench.await(order) == Status::io_error);
    CHECK(bench.time < 60 * second);
    for (u32 round = 0; round < 20; ++round) {
        bench.run_for(10 * second);
        u64 asked = bench.time;
        CHECK(bench.ask(Operation::write, 0, 512) == Status::io_error);
        CHECK(bench.time - asked < second);
    }
    CHECK(bench.device.ports[0].cache.empty());
    CHECK(std::ranges::count(Bench::logged, '\n') <= 5);
    check_transfer(bench, 0, 16 * KiB, 1, 1);

    bench.device.replace(0, {});
    bench.run_for(90 * second);
    check_transfer(bench, 0, 16 * KiB);
    CHECK(bench.faults == 0);
}

TEST_CASE("a disk that is not ready at the start does not keep the others from blksvc") {
    Limits limits = two_disks();
    limits.staggers = true;
    limits.devices[0].ready_time = forever;
    Bench bench(limits);
    CHECK(bench.connect().size() == 1);
    CHECK(bench.time < 26 * second);
    check_transfer(bench, 0, 16 * KiB, 0, 1);
    CHECK(Bench::has_logged("port 0: its device is not ready"));
}

TEST_CASE("no request is answered while a port that will not stop could still run it") {
    Bench bench({.stop_time = forever});
    doom(bench, 0, Fate::held);
    auto& order = bench.submit(Operation::write, 0, 512);
    bench.run_until([&] { return bench.faults == 1; });
    CHECK(!order.answer);
    CHECK(Bench::has_logged("it does not stop"));
    bench.device.on_arrival = nullptr;
    CHECK(bench.await(order) == Status::ok);
}

TEST_CASE("a controller that is removed, reset or stuck ends the driver, and finishes nothing") {
    Bench bench;
    doom(bench, 0, Fate::held);
    auto& order = bench.submit(Operation::write, 0, 512);
    bench.run_for(second);
    const char* line = "was removed";
    SUBCASE("removed") {
        bench.device.is_removed = true;
    }
    SUBCASE("reset") {
        bench.device.reset_function();
        line = "has lost its settings";
    }
    SUBCASE("stuck") {
        bench.device.limits.reset_time = forever;
        bench.kill_driver();
        line = "did not finish its reset";
    }
    bench.run_until([&] { return bench.faults == 1; });
    CHECK(Bench::has_logged(line));
    CHECK(!order.answer);
}

TEST_CASE("a lost interrupt costs no more than the wait for root's ping") {
    Bench bench;
    auto& order = bench.submit(Operation::read, 0, 512);
    bench.run_until([&] { return !bench.device.ports[0].jobs.empty(); });
    bench.device.step();
    REQUIRE(std::exchange(bench.device.interrupts, false));
    CHECK(bench.await(order) == Status::ok);
    CHECK(bench.time <= second);
}

TEST_CASE("a dead client's commands end before the next client's begin, and the rest never start") {
    Bench bench;
    doom(bench, 0, Fate::held);
    bench.submit(Operation::write, 0, 512);
    bench.submit(Operation::flush);
    bench.submit(Operation::write, 512, 512);
    bench.run_for(second);
    ++bench.control.link.client_life;
    bench.begin_client_life();
    bench.connect();
    CHECK(bench.device.ports[0].jobs.empty());
    CHECK(bench.device.ports[0].cache.empty());
    CHECK(bench.time < 35 * second);
}

TEST_CASE("a kill at any moment loses nothing, though root cannot reset the controller") {
    Bench bench;
    bench.can_reset = false;
    std::mt19937 random(1);
    bench.device.on_arrival = [&](Job& job) {
        if (job.is_queued && random() % 64 == 0)
            job.fate = Fate::crc_error;
    };
    bench.connect();
    for (u64 calls = 1; calls < 150; ++calls) {
        bench.calls_to_live = calls;
        std::string written = bench.fill(0, 40 * 512);
        submit_sectors(bench, Operation::write, 40);
        REQUIRE(failures(bench).empty());
        bench.orders.clear();
        REQUIRE((bench.device.peek(0, 0, written.size()) == written));
    }
    CHECK(bench.kills > 100);
    CHECK(bench.faults == 0);
}

}  // namespace
}  // namespace cairn::sata_model
