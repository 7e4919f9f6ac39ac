// Stopping all CPUs, and resetting the machine. This takes no lock and uses no per-CPU data, so it
// works whatever state the kernel is in.
#pragma once

#include <cairn/bytes.hpp>

namespace cairn::kernel::reset {

/// Runs once, during the boot. A panic before that always halts.
void prepare(Bytes fadt, bool follows_panic);

void set_clock(u64 tsc_hz);

[[noreturn]] void now();

/// Stops the other CPUs. Returns false if one of them has done that first.
bool begin_panic();

/// Says when the machine resets, if it will, and starts the pause before that.
void end_panic();

/// entry.S comes here too.
extern "C" [[noreturn]] void stop_this_cpu();

}  // namespace cairn::kernel::reset
