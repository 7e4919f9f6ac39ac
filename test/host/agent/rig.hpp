// Stands in for the backend of one of the agent's drivers. Linux is the real one.
#pragma once

#include "guest/agent/system.hpp"

#include <doctest/doctest.h>
#include <memory>
#include <optional>
#include <poll.h>

namespace cairn::agent_test {

using namespace agent;

inline std::string logged;

/// The driver runs only after a signal or one of its events, so a lost wake-up fails the test.
template <typename Driver>
struct Rig : Environment {
    static constexpr int patience_ms = 120'000;

    Rig() {
        logged.clear();
        log_sink = [](std::string_view line) { (logged += line) += '\n'; };
    }

    virtual ~Rig() = default;

    u64 now() override { return time; }
    void sleep(u64 deadline) override { time = deadline; }
    void signal_client() override { ++client_signals; }

    /// Signals the driver, and lets it run until it would sleep.
    void signal() {
        is_due = true;
        while (turn(0)) {
        }
    }

    void await(auto is_done) {
        while (!is_done())
            REQUIRE(turn(patience_ms));
    }

    /// Returns whether the driver had a reason to run.
    bool turn(int timeout_ms) {
        std::span<pollfd> events = driver->events();
        if (ending || (poll(events.data(), events.size(), is_due ? 0 : timeout_ms) == 0 && !is_due))
            return false;
        auto deadline = driver->serve();
        is_due = deadline && *deadline != never;
        if (!deadline)
            ending = deadline.error();
        return true;
    }

    u64 time = clock_hz;
    u32 client_signals = 0;
    bool is_due = false;
    std::optional<Ending> ending;
    DriverControl control{};
    std::unique_ptr<Driver> driver;
};

}  // namespace cairn::agent_test
