#pragma once

#include <cairn/bytes.hpp>

namespace cairn::kernel {

/// Measures the TSC and the APIC timer, and returns the TSC's frequency.
u64 calibrate_clocks(Bytes fadt, Bytes hpet);

}  // namespace cairn::kernel
