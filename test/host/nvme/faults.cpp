// The driver when the controller, the client or the driver itself fails.
#include "test/host/nvme/bench.hpp"

namespace cairn::nvme_model {
namespace {

TEST_CASE("a media error fails that request alone, and many do not flood the log") {
    Bench bench;
    bench.device.on_arrival = [](Job& job) { job.status = job.first_block % 2 ? read_error : 0; };
    for (u64 block = 0; block < 100; ++block)
        bench.submit(Operation::read, block * 512, 512);
    for (u64 block = 0; block < 100; ++block)
        CHECK(bench.await(bench.orders[block]) == (block % 2 ? Status::io_error : Status::ok));
    CHECK(bench.faults == 0);
    CHECK(Rig::has_logged("failed with status 0x281"));
    CHECK(std::ranges::count(Rig::logged, '\n') < 15);
}

TEST_CASE("requests wait for a namespace that is not ready yet, but not for ever") {
    Limits limits;
    SUBCASE("with an interrupt") {}
    SUBCASE("polling a full queue") {
        limits = {.queue_entries = 2, .has_messages = false};
    }
    Bench bench(limits);
    bench.connect();
    u64 ready_at = never;
    u16 status = not_ready;
    bench.device.on_arrival = [&](Job& job) { job.status = bench.time < ready_at ? status : 0; };
    CHECK(bench.ask(Operation::read, 0, 512) == Status::io_error);
    CHECK(bench.time < 30 * second);

    ready_at = bench.time + 8 * second;
    std::string written = bench.fill(0, 1024);
    auto &one = bench.submit(Operation::write, 0, 512),
         &other = bench.submit(Operation::write, 512, 512);
    CHECK(bench.await(one) == Status::ok);
    CHECK(bench.await(other) == Status::ok);
    CHECK((bench.device.peek(1, 0, 1024) == written));

    ready_at = never;
    status |= do_not_retry;
    u64 commands = bench.device.io_commands;
    CHECK(bench.ask(Operation::read, 0, 512) == Status::io_error);
    CHECK(bench.device.io_commands == commands + 1);
    CHECK(bench.faults == 0);
}

TEST_CASE("lost commands are aborted one at a time and given again, without a reset") {
    Limits limits;
    SUBCASE("with an interrupt") {}
    SUBCASE("polling a full queue") {
        limits = {.queue_entries = 4, .has_messages = false};
    }
    Bench bench(limits);
    u32 losses = 0;
    bench.device.on_arrival = [&](Job& job) { job.is_held = job.queue == 1 && losses++ < 3; };
    std::string written = bench.fill(0, 5 * 16384);
    for (u64 index = 0; index < 5; ++index)
        bench.submit(Operation::write, index * 16384, 16384);
    bench.run_for(29 * second);
    CHECK(bench.device.aborts == 0);
    for (const auto& order : bench.orders)
        CHECK(bench.await(order) == Status::ok);
    CHECK((bench.device.peek(1, 0, written.size()) == written));
    CHECK(bench.device.aborts == 3);
    CHECK(bench.time < 32 * second);
    CHECK(bench.faults == 0);
}

TEST_CASE("a command that an abort does not end is replayed after a reset") {
    Bench bench;
    bool loses_abort = false;
    SUBCASE("the abort fails") {}
    SUBCASE("the abort is lost too") {
        loses_abort = true;
    }
    bench.connect();
    bench.device.on_arrival = [&](Job& job) {
        job.is_held = job.resists_abort = bench.faults == 0 && (job.queue == 1 || loses_abort);
    };
    CHECK(bench.ask(Operation::write, 0, 512) == Status::ok);
    CHECK(bench.faults == 1);
    CHECK(Rig::has_logged("hangs despite an abort"));
}

TEST_CASE("a request that always times out ends as an error, and those beside it succeed") {
    Bench bench;
    bool resists_abort = false;
    SUBCASE("aborts work") {}
    SUBCASE("aborts fail") {
        resists_abort = true;
    }
    bench.device.on_arrival = [&](Job& job) {
        job.is_held = job.first_block == 2;
        job.resists_abort = resists_abort;
    };
    for (u64 block = 0; block < 5; ++block)
        bench.submit(Operation::read, block * 512, 512);
    for (u64 block = 0; block < 5; ++block)
        CHECK(bench.await(bench.orders[block]) == (block == 2 ? Status::io_error : Status::ok));
    CHECK(bench.faults == block::Client::faults_until_alone + 1);
    CHECK(bench.ask(Operation::read, 0, 512) == Status::ok);
}

TEST_CASE("a lost interrupt costs no more than the wait for root's ping") {
    Bench bench;
    auto& order = bench.submit(Operation::read, 0, 512);
    bench.run_until([&] { return !bench.device.jobs.empty(); });
    while (bench.device.step())
        bench.device.interrupts = false;
    CHECK(bench.await(order) == Status::ok);
    CHECK(bench.time == second);
}

TEST_CASE("a controller that misbehaves under a write is reset, and the write is replayed") {
    Bench bench;
    REQUIRE(bench.ask(Operation::read, 0, 512) == Status::ok);
    u16 id = 0, earlier_id = 0;
    bench.device.on_arrival = [&](Job& job) { earlier_id = std::exchange(id, job.id()); };
    REQUIRE(bench.ask(Operation::read, 0, 512) == Status::ok);
    std::string written = bench.fill(0, 512);
    auto& order = bench.submit(Operation::write, 0, 512);
    bench.run_until([&] { return !bench.device.jobs.empty(); });
    bench.device.jobs[0].is_held = true;

    const char* message = "a command that it was not given";
    SUBCASE("an unknown ID") {
        bench.device.post(1, id + 1, 0);
    }
    SUBCASE("the ID of the tag's last command") {
        bench.device.post(1, earlier_id, 0);
    }
    SUBCASE("a head outside the queue") {
        bench.device.post(1, id, 0, 1 << 16 | 256);
    }
    SUBCASE("another queue") {
        bench.device.post(1, id, 0, 2 << 16);
    }
    SUBCASE("a fatal status") {
        bench.device.is_fatal = true;
        message = "reports a fatal error";
    }
    SUBCASE("a reset of its own") {
        bench.device.reset_function();
        message = "is not ready";
    }
    SUBCASE("a fatal status, and the function has no reset") {
        bench.device.is_fatal = true;
        bench.can_reset = false;
        message = "reports a fatal error";
    }
    CHECK(bench.await(order) == Status::ok);
    CHECK((bench.device.peek(1, 0, 512) == written));
    CHECK(bench.faults == 1);
    CHECK(bench.time < 2 * second);
    CHECK(Rig::has_logged(message));
}

TEST_CASE("a controller that does not come up is tried again, and then given up") {
    Bench bench;
    Model& device = bench.device;
    const char* message = nullptr;
    SUBCASE("it is removed while it runs") {
        bench.connect();
        device.is_removed = true;
        message = "it was removed";
    }
    SUBCASE("it never starts") {
        device.limits.start_time = never;
        message = "did not start within 2000 ms";
    }
    SUBCASE("it never stops") {
        bench.connect();
        device.limits.stop_time = never;
        bench.can_reset = false;
        bench.kill_driver();
        message = "did not stop within 2000 ms";
    }
    SUBCASE("it loses admin commands") {
        device.on_arrival = [](Job& job) { job.is_held = true; };
        message = "an admin command got no answer within 30000 ms";
    }
    SUBCASE("it answers others") {
        device.on_arrival = [&](Job& job) { device.post(0, job.id() + 1, 0); };
        message = "an admin command that it was not given";
    }
    SUBCASE("it makes no queue") {
        device.on_arrival = [](Job& job) { job.status = job.opcode() == 1 ? 0x102 : 0; };
        message = "failed to create a submission queue (status 0x102)";
    }
    SUBCASE("it cannot identify a namespace just now") {
        device.on_arrival = [](Job& job) { job.status = job.words[1] == 1 ? 0x006 : 0; };
        message = "failed to identify namespace 1";
    }
    bench.run_until([&] { return bench.faults == 1; });
    CHECK(bench.ending == Ending::failed);
    CHECK(Rig::has_logged(message));
}

TEST_CASE("a new life leaves memory and channel alone until the last life's commands have ended") {
    Bench bench;
    bench.can_reset = false;
    for (u64 index = 0; index < 300; ++index)
        REQUIRE(bench.ask(Operation::read, 0, 512) == Status::ok);
    auto& order = bench.submit(Operation::write, 0, 32768);
    bench.run_until([&] { return !bench.device.jobs.empty(); });
    bench.device.jobs[0].is_held = true;
    bench.kill_driver();

    auto before = std::make_unique<Rig::Dma>(*bench.dma);
    block::Epoch epoch = bench.channel->epoch;
    u32 looks = 0;
    bench.while_asleep = [&] {
        if (!bench.device.is_ready() || bench.device.jobs.empty() || !bench.device.jobs[0].is_held)
            return;
        ++looks;
        CHECK(std::memcmp(before.get(), bench.dma.get(), sizeof(Rig::Dma)) == 0);
        CHECK(bench.channel->epoch.load() == epoch);
    };
    CHECK(bench.await(order) == Status::ok);
    CHECK(looks > 0);
}

TEST_CASE("the driver can be killed at each point of its bring-up, with no reset in between") {
    for (u64 calls = 1;; ++calls) {
        Bench bench({.start_time = 100, .stop_time = 50});
        bench.can_reset = false;
        bench.calls_to_live = calls;
        CHECK(bench.ask(Operation::write, 0, 512) == Status::ok);
        CHECK(bench.faults == 0);
        if (bench.kills == 0)
            break;
    }
}

TEST_CASE("a dead client's life is settled only when its commands have ended") {
    Bench bench({.queue_entries = 3});
    bench.device.on_arrival = [](Job& job) { job.is_held = job.queue == 1; };
    for (u64 block = 0; block < 10; ++block)
        bench.submit(Operation::write, block * 512, 512);
    bench.run_for(second);
    bench.client.reset();
    u32 ended = ++bench.control.link.client_life;
    bench.run_for(2 * second);
    CHECK(bench.control.link.settled_life != ended);

    bench.device.on_arrival = nullptr;
    for (Job& job : bench.device.jobs)
        job.is_held = false;
    bench.run_until([&] { return bench.control.link.settled_life == ended; });
    CHECK(bench.device.jobs.empty());
    bench.begin_client_life();
    CHECK(bench.ask(Operation::read, 0, 512) == Status::ok);
    CHECK(bench.device.io_commands == 3);  // What waited in the channel never started.
}

}  // namespace
}  // namespace cairn::nvme_model
