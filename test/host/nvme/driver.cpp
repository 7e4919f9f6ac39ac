// The driver on controllers that work.
#include "test/host/nvme/bench.hpp"

namespace cairn::nvme_model {
namespace {

TEST_CASE("a full channel of writes and reads works whatever the controller's limits") {
    Limits limits;
    SUBCASE("usual") {}
    SUBCASE("the smallest queue") {
        limits.queue_entries = 2;
    }
    SUBCASE("an odd queue") {
        limits.queue_entries = 7;
    }
    SUBCASE("the largest queue") {
        limits.queue_entries = 0x1'0000;
    }
    SUBCASE("wide doorbells") {
        limits.stride_order = 9;
    }
    SUBCASE("no interrupt") {
        limits.has_messages = false;
    }
    SUBCASE("version 1.0") {
        limits.version = 0x1'0000;
    }
    SUBCASE("no list of namespaces, whatever the version") {
        limits.lacks_list = true;
    }
    SUBCASE("priorities that nobody asked for") {
        limits.heeds_priority = true;
    }
    SUBCASE("large blocks") {
        limits.namespaces[0].block_order = 12;
    }
    Bench bench(limits);

    constexpr u64 size = block::depth * page_size;
    std::string written = bench.fill(0, size);
    for (Operation operation : {Operation::write, Operation::read, Operation::read}) {
        for (u64 offset = 0; offset < size; offset += page_size)
            bench.submit(operation, offset, page_size);
        bench.run_until([&] { return bench.client->unanswered() == 0; });
        CHECK((bench.ram.substr(0, size) == written));
        bench.fill(0, size);
    }
    CHECK((bench.device.peek(1, 0, size) == written));
    CHECK(
        std::ranges::all_of(bench.orders, [](auto& order) { return order.answer == Status::ok; }));
    CHECK(bench.time < second);  // Nothing waited for a ping.
    CHECK(bench.faults == 0);
}

TEST_CASE("a batch takes one doorbell each way and one signal") {
    Bench bench;
    for (u64 index = 0; index < 32; ++index)
        bench.submit(Operation::read, index * 512, 512);
    bench.run_until([&] { return !bench.device.jobs.empty(); });
    while (bench.device.step()) {
    }
    REQUIRE(bench.client->may_sleep());
    bench.client_signals = 0;
    bench.run_until([&] { return bench.client->unanswered() == 0; });
    CHECK(bench.device.io_doorbells == 2);
    CHECK(bench.client_signals == 1);
    CHECK(bench.wakes_at == never);
}

TEST_CASE("data of every shape arrives in order") {
    Bench bench({.transfer_order = 0});
    REQUIRE(bench.connect()[0].max_transfer == 2 * MiB);
    std::vector<block::Segment> scattered;
    for (u64 index = block::max_segments; index-- > 0;)
        scattered.push_back({index * 3 * page_size, 2 * page_size});

    for (const auto& segments :
         std::vector<std::vector<block::Segment>>{{{4, 512}},
                                                  {{3584, 512}},
                                                  {{3588, 512}},
                                                  {{0, 8192}},
                                                  {{4, 8192}},
                                                  {{0, 8704}},
                                                  {{12284, 4}, {0, 508}},
                                                  {{0x9e00, 512}, {0x1000, 4096}, {0x5000, 512}},
                                                  {{0, 2 * MiB}},
                                                  {{4092, 2 * MiB}},
                                                  scattered}) {
        std::string written, read_back;
        for (auto [offset, size] : segments)
            written += bench.fill(offset, size);
        block::Command command{
            .operation = Operation::write, .offset = 512, .size = written.size()};
        CHECK(bench.await(bench.submit(command, segments)) == Status::ok);
        CHECK((bench.device.peek(1, 512, written.size()) == written));

        for (auto [offset, size] : segments)
            bench.fill(offset, size);
        command.operation = Operation::read;
        CHECK(bench.await(bench.submit(command, segments)) == Status::ok);
        for (auto [offset, size] : segments)
            read_back += bench.ram.substr(offset, size);
        CHECK((read_back == written));
    }
}

TEST_CASE("a malformed request never reaches the controller") {
    Bench bench({.namespaces = {{.blocks = 1024, .block_order = 12}}});
    auto write_of = [&](u64 offset, u64 size, std::vector<block::Segment> segments) {
        return bench.await(bench.submit(
            {.operation = Operation::write, .offset = offset, .size = size}, std::move(segments)));
    };
    const u64 page = page_size, top = -page - bench.ram_address;
    CHECK(write_of(0, 0, {}) == Status::invalid);
    CHECK(write_of(512, page, {{0, page}}) == Status::invalid);
    CHECK(write_of(0, 512, {{0, 512}}) == Status::invalid);
    CHECK(write_of(4 * MiB, page, {{0, page}}) == Status::invalid);
    CHECK(write_of(-page, 2 * page, {{0, 2 * page}}) == Status::invalid);
    CHECK(write_of(0, 33 * page, {{0, 33 * page}}) == Status::invalid);
    CHECK(write_of(0, page, {}) == Status::invalid);
    CHECK(write_of(0, page, {{2, page}}) == Status::invalid);
    CHECK(write_of(0, page, {{0, 512}}) == Status::invalid);
    CHECK(write_of(0, page, {{0, GiB}}) == Status::invalid);
    CHECK(write_of(0, page, {{0, 0}, {page, page}}) == Status::invalid);
    CHECK(write_of(0, page, {{0, 2 * page}, {0, -page}}) == Status::invalid);
    CHECK(write_of(0, page, {{0, 512}, {page, page - 512}}) == Status::invalid);
    CHECK(write_of(0, 2 * page, {{0, page}, {page + 4, page}}) == Status::invalid);
    CHECK(write_of(0, 2 * page, {{top, 2 * page}}) == Status::invalid);
    CHECK(bench.ask(Operation::flush, 0, 0, 1) == Status::invalid);
    CHECK(bench.ask(Operation::discard, 4 * MiB - page, 2 * page) == Status::invalid);
    CHECK(bench.ask(Operation::write_zeroes, 0, 33 * page) == Status::invalid);
    CHECK(bench.ask(Operation(5), 0, page) == Status::unsupported);
    CHECK(bench.device.io_commands == 0);
    CHECK(write_of(4 * MiB - 32 * page, 32 * page, {{0, 32 * page}}) == Status::ok);
}

TEST_CASE("usable namespaces become units, and the others are named") {
    Limits limits{.namespaces = {{.id = 2, .metadata_size = 8},
                                 {.id = 3, .blocks = bit(40), .format = 37},
                                 {.id = 70, .block_order = 13},
                                 {.id = 71, .block_order = 8},
                                 {.id = 72, .blocks = bit(60)},
                                 {.id = 900, .block_order = 12, .is_read_only = true}}};
    SUBCASE("from the list") {
        limits.namespaces.back().id = 0xffff'fff0;
    }
    SUBCASE("without a list") {
        limits.version = 0x1'0000;
    }
    Bench bench(limits);
    auto units = bench.connect();
    REQUIRE(units.size() == 2);
    CHECK(units[0].size == bit(49));
    CHECK(units[1].block_size == 4096);
    CHECK(units[1].flags == block::Unit::read_only);
    CHECK(Rig::has_logged("namespace 2 is left out: its blocks carry 8 bytes of metadata"));
    CHECK(Rig::has_logged("namespace 70 is left out: its blocks have 2^13 bytes"));
    CHECK(Rig::has_logged("namespace 71 is left out"));
    CHECK(Rig::has_logged("namespace 72 is left out"));

    std::string written = bench.fill(0, 4096);
    CHECK(bench.ask(Operation::write, bit(48), 4096) == Status::ok);
    CHECK((bench.device.peek(3, bit(48), 4096) == written));
    bench.device.poke(limits.namespaces.back().id, 4096, written);
    CHECK(bench.ask(Operation::read, 4096, 4096, 1) == Status::ok);
    CHECK((bench.ram.substr(4096, 4096) == written));
    for (Operation operation : {Operation::write, Operation::write_zeroes, Operation::discard})
        CHECK(bench.ask(operation, 0, 4096, 1) == Status::read_only);
}

TEST_CASE("the protocol's limit on units holds, and no namespace is served twice") {
    Limits limits{.namespaces = {}};
    for (u32 id = 1; id <= 70; ++id)
        limits.namespaces.push_back({.id = id});
    CHECK(Bench(limits).connect().size() == block::max_units);
    CHECK(Rig::has_logged("namespace 65 is left out"));
    limits.namespaces[3].id = 2;
    CHECK(Bench(limits).connect().size() == 3);
}

TEST_CASE("zeroes and discards cover their range, within the controller's limits") {
    Bench bench({.version = 0x2'0000, .write_zeroes_order = 1, .discard_blocks = 4});
    CHECK(bench.connect()[0].max_write_zeroes == 8192);
    CHECK(bench.connect()[0].max_discard == 2048);
    std::string expected = bench.fill(0, 16384);
    bench.device.poke(1, 0, expected);
    CHECK(bench.ask(Operation::write_zeroes, 512, 8192) == Status::ok);
    CHECK(bench.ask(Operation::discard, 10240, 2048) == Status::ok);
    CHECK(bench.ask(Operation::discard, 0, 2560) == Status::invalid);
    expected.replace(512, 8192, 8192, '\0').replace(10240, 2048, 2048, '\xff');
    CHECK((bench.device.peek(1, 0, 16384) == expected));

    Bench plain({.has_write_zeroes = false, .has_discard = false});
    CHECK(plain.ask(Operation::write_zeroes, 0, 512) == Status::unsupported);
    CHECK(plain.ask(Operation::discard, 0, 512) == Status::unsupported);
}

TEST_CASE("a flush is answered after the controller's, and a power cut takes only what follows") {
    Bench bench;
    std::string written = bench.fill(0, 1024);
    REQUIRE(bench.ask(Operation::write, 0, 512) == Status::ok);
    bench.device.on_arrival = [](Job& job) { job.is_held = job.opcode() == flush; };
    auto& order = bench.submit(Operation::flush);
    bench.run_for(10 * second);
    CHECK(!order.answer);
    bench.device.jobs.at(0).is_held = false;
    CHECK(bench.await(order) == Status::ok);
    REQUIRE(bench.ask(Operation::write, 512, 512) == Status::ok);
    bench.device.cut_power();
    CHECK((bench.device.peek(1, 0, 1024) == written.substr(0, 512) + std::string(512, '\0')));
}

TEST_CASE("a controller without a cache is not asked to flush") {
    Bench bench({.has_cache = false});
    CHECK(bench.ask(Operation::flush) == Status::ok);
    CHECK(bench.device.io_commands == 0);
}

TEST_CASE("a shutdown finishes what runs and waits until the cache is saved") {
    Limits limits;
    SUBCASE("quick") {}
    SUBCASE("as slow as the controller says") {
        limits.stated_shutdown_time = 20 * second;
        limits.shutdown_time = 19 * second;
    }
    Bench bench(limits);
    std::string written = bench.fill(0, 512);
    bench.submit(Operation::write, 0, 512);
    bench.run_until([&] { return !bench.device.jobs.empty(); });
    bench.control.service.shuts_down = bench.is_signalled = true;
    bench.run_until([&] { return bench.ending.has_value(); });
    CHECK(bench.ending == Ending::powered_off);
    CHECK(bench.device.is_shut_down());
    bench.device.cut_power();
    CHECK((bench.device.peek(1, 0, 512) == written));
}

TEST_CASE("bring-up sleeps for as long as the controller may need, and says how long") {
    Limits limits{.start_time = 20 * second};
    SUBCASE("by its capabilities") {
        limits.ready_half_seconds = 41;
    }
    SUBCASE("by version 2.0's register") {
        limits.long_ready_half_seconds = 300;
    }
    Bench bench(limits);
    CHECK(bench.connect().size() == 1);
    CHECK(bench.faults == 0);
    CHECK(bench.time < 21 * second);
    CHECK(bench.sleeps > 20);  // Each answers root's ping.
    CHECK(bench.sleeps < 300);
    CHECK(Rig::has_logged("waited " + std::to_string(bench.time - 1) + " us for the hardware"));
}

TEST_CASE("a PM1725 gets a rest after it is disabled, and a queue though it states none") {
    Bench bench({.queue_entries = 64, .rest_time = 2'300'000, .understates_queues = true});
    bench.pci_id = 0x144d'a821;
    bench.can_reset = false;
    bench.connect();
    bench.kill_driver();
    CHECK(bench.ask(Operation::write, 0, 512) == Status::ok);
    CHECK(Rig::has_logged("63 commands at once"));
    CHECK(bench.faults == 0);
}

TEST_CASE("a drive that is known to get write-zeroes wrong is not given any") {
    for (u32 id : {0x1987'5021, 0x1987'5016}) {
        Bench bench({.version = 0x2'0000, .write_zeroes_order = 1});
        bench.pci_id = id;
        CHECK(bench.ask(Operation::write_zeroes, 0, 512) ==
              (id == 0x1987'5021 ? Status::unsupported : Status::ok));
        CHECK(bench.ask(Operation::discard, 0, 512) == Status::ok);
    }
}

TEST_CASE("a controller that cannot be used is refused with the reason") {
    for (const auto& [limits, reason] : std::vector<std::pair<Limits, const char*>>{
             {{.min_page_order = 1}, "pages of 4 KiB"},
             {{.has_nvm_commands = false}, "NVM command set"},
             {{.queue_entries = 1}, "queues hold no command"},
             {{.stride_order = 10}, "doorbells lie outside BAR 0"},
             {{.bar_size = 0}, "BAR 0 has 0 bytes"}}) {
        Bench bench(limits);
        bench.connect();
        CHECK(bench.ending == Ending::refused);
        CHECK(bench.faults == 0);
        CHECK(Rig::has_logged(reason));
    }
}

}  // namespace
}  // namespace cairn::nvme_model
