// Keeping one PD from learning about another through speculative execution.
#pragma once

#include <cairn/boot_info.hpp>

namespace cairn::kernel::speculation {

/// Turns on the protections that stay on. Runs on each CPU.
void start();

/// Whether `flush` has anything to do on this machine.
bool needs_flush();

/// Clears the branch predictors, CPU buffers and L1D, as far as the CPU can and is not immune.
void flush();

Speculation describe();

}  // namespace cairn::kernel::speculation
