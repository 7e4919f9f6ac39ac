// The hypercalls that run under the kernel lock. Each decodes and checks its arguments, then acts.
#pragma once

#include "kernel/objects/thread.hpp"

namespace cairn::kernel::hypercalls {

/// RDI, RSI, RDX, R8, R9 and R10.
using Arguments = const u64 (&)[6];

Result<Values> create_domain(Thread& caller, Arguments arguments);
Result<Values> create_thread(Thread& caller, Arguments arguments);
Result<Values> create_vcpu(Thread& caller, Arguments arguments);
Result<Values> create_sc(Thread& caller, Arguments arguments);
Result<Values> create_portal(Thread& caller, Arguments arguments);
Result<Values> create_semaphore(Thread& caller, Arguments arguments);

Result<Values> query(Thread& caller, Arguments arguments);
Result<Values> bind_sc(Thread& caller, Arguments arguments);

Result<Values> bind_interrupt(Thread& caller, Arguments arguments);
Result<Values> bind_message(Thread& caller, Arguments arguments);
Result<Values> assign_device(Thread& caller, Arguments arguments);
Result<Values> read_fault(Thread& caller, Arguments arguments);
Result<Values> query_device(Thread& caller, Arguments arguments);
Result<Values> reset_machine(Thread& caller, Arguments arguments);

Result<Values> delegate(Thread& caller, Arguments arguments);
Result<Values> split(Thread& caller, Arguments arguments);
Result<Values> restrict(Thread& caller, Arguments arguments);

/// Revokes or releases until it is done or `should_pause` says so, and returns how many units at
/// the end of the range remain. It may destroy the caller, but not the caller's PD.
Result<u64> revoke(Domain& domain, Arguments arguments, bool own_too, bool (*should_pause)());

}  // namespace cairn::kernel::hypercalls
