// Picks VT-x or AMD-V. Nothing outside this folder knows which it is.
#pragma once

#include "kernel/objects/execution_context.hpp"

#include <cairn/boot_info.hpp>

namespace cairn::kernel {

class Semaphore;
class Vcpu;

namespace virtualization {

/// Runs once, before any CPU starts.
void detect();

/// Whether the calling CPU can run guests as the boot CPU does. Their CPUID is the same.
bool is_as_detected();

/// Runs on each CPU.
void start(Cpu& cpu);

VcpuFeatures vcpu_features();
AddressFormats address_formats();

Result<Vcpu*> create_vcpu(const ExecutionContext::Home& home, Semaphore* wakeup);

/// No guest on this CPU will use a translation that is cached now.
void flush_guest_tlbs(Cpu& cpu);

}  // namespace virtualization
}  // namespace cairn::kernel
