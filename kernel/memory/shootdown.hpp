// Making other CPUs let go of what was withdrawn. Needs the kernel lock, whose release finishes
// the shootdown.
//
// A CPU answers only between two kernel operations. So once it has answered, it has dropped its
// TLB entries, under all PCIDs, and its copy of a port bitmap, and it holds no pointer from a
// capability lookup.
#pragma once

#include "kernel/base/cpu_set.hpp"

namespace cairn::kernel::shootdown {

enum class Scope { host, guests };

/// Notes that `cpus` may hold something stale. Scope::guests includes the host.
void request(const CpuSet& cpus, Scope scope = Scope::host);

/// Waits for those CPUs and for the IOMMUs, then lets the pool reclaim its retired pages.
void finish();

}  // namespace cairn::kernel::shootdown
