// Root's decisions: when to start and stop, where to run, and what a backtrace holds.
#include "root/backtrace.hpp"
#include "root/placement.hpp"

#include <doctest/doctest.h>
#include <map>
#include <random>
#include <set>
#include <vector>

using namespace cairn;
using namespace cairn::root;
using Step = Lifecycle::Step;
using Times = std::vector<u64>;

namespace {

struct Life : Lifecycle {
    explicit Life(Restart policy = Restart::on_crash) : Lifecycle(policy, 5000) { begin(); }

    void begin() {
        now = std::max(now, due());
        REQUIRE(next_step(now) == Step::start);
        started(now);
    }

    /// Ends up to `count` lives of `length`, and gives the delay after each.
    Times delays(End end, unsigned count, u64 length = 10) {
        Times times;
        while (times.size() < count) {
            ended(end, now += length);
            if (state() != RunState::waiting)
                break;
            times.push_back(due() - now);
            CHECK((times.back() == 0 || next_step(due() - 1) == Step::none));
            begin();
        }
        return times;
    }

    u64 now = 0;
};

using Cpus = std::vector<u16>;

constexpr u32 in_order[] = {0, 1, 2, 3, 4, 5};

Cpus place(Placer& placer, const Module& guest) {
    Cpus cpus(guest.cpu_count);
    REQUIRE(placer.place(guest, cpus));
    return cpus;
}

/// Why a guest cannot have these CPUs, or nothing once it has them.
std::string refusal(Placer& placer, Cpus cpus) {
    Module guest{.cpu_count = u16(cpus.size()), .host_cpu_count = u16(cpus.size())};
    std::ranges::copy(cpus, guest.host_cpus);
    auto placed = placer.place(guest, cpus);
    return placed ? "" : std::string(placed.error());
}

}  // namespace

TEST_CASE("a crashing guest restarts at once, then ever later, and then not") {
    Life life;
    CHECK(life.delays(End::crashed, 100) == Times{0, 250, 500, 1000, 2000});
    CHECK((life.state() == RunState::crashed && life.due() == never));
    CHECK((life.starts() == 6 && life.crashes() == 6));

    life.start(life.now);
    life.begin();
    CHECK(life.delays(End::crashed, 2) == Times{0, 250});
}

TEST_CASE("a long life ends the row of crashes, and a reboot does not") {
    Life life;
    life.delays(End::crashed, 3);
    CHECK(life.delays(End::reboot, 2) == Times{0, 0});
    CHECK(life.delays(End::crashed, 1) == Times{1000});
    CHECK(life.delays(End::crashed, 10, Lifecycle::good_life) == Times(10, 0));
}

TEST_CASE("the policy says what follows a crash and a power-off") {
    Life always(Restart::always), never_again(Restart::never), usual;
    CHECK(always.delays(End::crashed, 200).back() == Lifecycle::longest_delay);
    CHECK(always.delays(End::powered_off, 1) == Times{Lifecycle::longest_delay});
    CHECK((always.delays(End::refused, 1).empty() && always.state() == RunState::refused));
    CHECK(
        (never_again.delays(End::crashed, 1).empty() && never_again.state() == RunState::crashed));
    CHECK((usual.delays(End::powered_off, 1).empty() && usual.state() == RunState::off));
}

TEST_CASE("stop presses the button until the timeout, which a second stop does not put off") {
    Life life;
    life.stop(100);
    for (u64 time : {100, 2100, 4100}) {
        CHECK(life.due() == time);
        CHECK(life.next_step(time) == Step::press_button);
        life.stop(time);
    }
    CHECK(life.next_step(5099) == Step::none);
    CHECK(life.next_step(5100) == Step::kill);
}

TEST_CASE("a guest that was told to stop stays down however it ends, unless told to restart") {
    for (End end : {End::powered_off, End::reboot, End::crashed, End::killed}) {
        Life stopped(Restart::always), restarted(Restart::never);
        stopped.start(0);
        stopped.stop(0);
        stopped.ended(end, 1);
        CHECK((stopped.state() == RunState::stopped && stopped.due() == never));
        restarted.stop(0);
        restarted.start(0);
        restarted.ended(end, 1);
        CHECK(restarted.next_step(1) == Step::start);
    }
}

TEST_CASE("kill does not ask, overrules a restart, and ends a back-off") {
    Life life;
    life.stop(0);
    life.start(0);
    life.kill(1);
    CHECK(life.next_step(1) == Step::kill);
    life.ended(End::killed, 1);
    CHECK(life.state() == RunState::stopped);

    Life waiting;
    waiting.ended(End::crashed, 0);
    waiting.kill(0);
    CHECK(waiting.next_step(1'000'000) == Step::none);
}

TEST_CASE("vCPUs spread over cores, leave second threads idle, and take CPU 0 last") {
    Placer placer(in_order, 1, false);
    CHECK(place(placer, {.cpu_count = 2}) == Cpus{4, 2});
    CHECK(place(placer, {}) == Cpus{0});
    CHECK(place(placer, {.cpu_count = 5}) == Cpus{4, 2, 0, 4, 2});
}

TEST_CASE("placement counts named CPUs and budgets, and keeps a guest's vCPUs apart") {
    Placer placer({in_order, 2}, 0, false);
    CHECK(place(placer,
                {.cpu_count = 3, .host_cpus = {1}, .host_cpu_count = 1, .budget_percent = 50}) ==
          Cpus{1, 1, 1});
    CHECK(place(placer, {}) == Cpus{0});
    CHECK(place(placer, {.budget_percent = 10}) == Cpus{0});
    CHECK(place(placer, {.cpu_count = 2, .budget_percent = 1}) == Cpus{0, 1});
}

TEST_CASE("a guest can have both threads of a core, and then has it alone") {
    Placer placer(in_order, 1, false);
    CHECK(refusal(placer, {6}).contains("the machine's last is 5; "));
    CHECK(refusal(placer, {0, 1}).contains("CPU 1, but CPU 0 of the same core runs the services"));
    CHECK(refusal(placer, {4, 5}) == "");
    CHECK(refusal(placer, {4}).contains("CPU 5 of the same core runs another guest; "));
    CHECK(refusal(placer, {2, 5}) != "");
    CHECK(refusal(placer, {3}) == "");
    CHECK(refusal(placer, {3}) == "");
    CHECK(refusal(placer, {2, 3}) != "");
    CHECK(place(placer, {.cpu_count = 2}) == Cpus{0, 0});
}

TEST_CASE("where cores may be shared, idle cores fill before second threads") {
    Placer placer(in_order, 1, true);
    CHECK(place(placer, {.cpu_count = 2}) == Cpus{5, 3});
    CHECK(place(placer, {.cpu_count = 2}) == Cpus{1, 4});
    CHECK(refusal(placer, {2}) == "");
}

TEST_CASE("whatever guests ask for, a core that runs two threads runs one guest") {
    // First threads come first, as in many a MADT, and two cores have one thread.
    constexpr u32 ids[] = {0, 8, 16, 32, 34, 1, 9, 17};
    std::minstd_rand random(1);
    unsigned full_cores = 0;
    for (int round = 0; round < 300; ++round) {
        Placer placer(ids, 1, false);
        REQUIRE(placer.core_count() == 5);
        std::map<u32, std::set<int>> threads{{0, {0}}}, users{{0, {-1}}};
        for (int guest = 0; guest < 5; ++guest) {
            Cpus cpus{u16(random() % 8), u16(random() % 8)};
            if (random() % 3 == 0)
                cpus = place(placer, {.cpu_count = 2});
            else if (!refusal(placer, cpus).empty())
                continue;
            for (u16 cpu : cpus) {
                threads[ids[cpu] / 2].insert(cpu);
                users[ids[cpu] / 2].insert(guest);
            }
        }
        for (auto& [core, used] : threads) {
            REQUIRE((used.size() == 1 || users[core].size() == 1));
            full_cores += used.size() == 2;
        }
    }
    CHECK(full_cores > 0);
}

TEST_CASE("a backtrace lists the stack's words that point into the code, whatever RSP is") {
    std::vector<u64> words{0x400010, 7, 0x400020, 0x401000, 0x400fff};
    auto trace = [&](u64 rsp) {
        Stack stack{0x8000, {reinterpret_cast<const u8*>(words.data()), words.size() * 8}};
        return std::string(trace_back("vmm", 0x400001, rsp, stack, {0x400000, 0x1000}));
    };
    CHECK(trace(0x8008) == "backtrace of vmm: 0x400001 +0x8=0x400020 +0x18=0x400fff");
    CHECK(trace(0x7ff0).contains(" +0x10=0x400010 "));
    CHECK(trace(~u64{0}) == "backtrace of vmm: 0x400001");
    words.assign(1000, 0x400abc);
    CHECK(trace(0x8000).ends_with("=0x400abc"));
}
