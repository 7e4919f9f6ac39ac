// A driver's waits for its hardware. They sleep, and all have a limit. Also usable on the host.
#pragma once

#include "lib/platform.hpp"
#include <algorithm>

namespace cairn {

/// Durations are in microseconds, and points in time are in the environment's ticks.
///
/// A wait uses up the signals that come meanwhile, so look for work afterwards.
class Waiter {
public:
    static constexpr u64 millisecond = 1000, second = 1000 * millisecond;

    Waiter(Environment& environment, u64 tsc_hz)
        : environment_(environment), ticks_per_millisecond_(tsc_hz / 1000) {}

    u64 ticks(u64 microseconds) const {
        return (microseconds * ticks_per_millisecond_ + 999) / 1000;
    }
    u64 microseconds(u64 ticks) const { return ticks * 1000 / ticks_per_millisecond_; }

    /// Lets at least this much time pass.
    void pause(u64 duration) {
        u64 begin = environment_.now(), now = begin;
        for (u64 end = begin + ticks(duration); now < end; now = environment_.now())
            environment_.sleep(end);
        waited_ += now - begin;
    }

    /// `is_done` gives a bool or an Outcome<bool>. Returns false at the timeout, having looked once
    /// more after it.
    Outcome<bool> await(u64 timeout, auto is_done) {
        for (u64 begin = environment_.now(), now = begin;; now = environment_.now()) {
            if (TRY(Outcome<bool>(is_done())))
                return true;
            if (now - begin > ticks(timeout))
                return false;
            u64 asleep = environment_.now();
            environment_.sleep(asleep + poll_interval(now - begin));
            waited_ += environment_.now() - asleep;
        }
    }

    /// How many ticks to leave before the next look at what has not happened for `quiet` ticks.
    u64 poll_interval(u64 quiet, u64 longest = 100 * millisecond) const {
        return std::clamp(quiet / 4, ticks(20), ticks(longest));
    }

    /// How long all waits have slept.
    u64 waited() const { return microseconds(waited_); }

private:
    Environment& environment_;
    u64 ticks_per_millisecond_;
    u64 waited_ = 0;
};

}  // namespace cairn
