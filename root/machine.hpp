// The hardware that root itself touches.
#pragma once

#include "root/environment.hpp"
#include "root/firmware.hpp"
#include "root/placement.hpp"
#include <cairn/x86.hpp>

namespace cairn::root {

inline constexpr u64 poll_interval_ms = 2;

/// Sleeps until `done()` holds or `patience` has passed, and returns whether it holds.
bool wait_until(u64 patience, auto done) {
    for (u64 deadline = read_tsc() + patience; !done();) {
        if (read_tsc() >= deadline)
            return false;
        (void)timer.down(read_tsc() + milliseconds(poll_interval_ms));
    }
    return true;
}

/// An ACPI table, or no bytes.
Bytes find_table(const char (&signature)[5]);

struct WallClock {
    u64 unix_seconds = 0;  ///< 0 if the RTC holds no date.
    u64 tsc = 0;
};

WallClock read_wall_clock();

/// If not, its ports must be left alone: some machines hang on them.
bool has_keyboard_controller();

/// Returns false if the CPU has no generator that works.
bool fill_random(std::span<u8, 32> bytes);

/// With the machine's CPUs, all of them idle.
Placer make_placer(bool shares_cores);

/// Why no guest can run here and what to do about it, or nothing.
std::string_view virtualization_problem();

InterruptRoute route_isa_interrupt(u8 irq);

}  // namespace cairn::root
