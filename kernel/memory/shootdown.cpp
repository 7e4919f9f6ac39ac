#include "kernel/memory/shootdown.hpp"

#include "kernel/iommu/iommus.hpp"
#include "kernel/memory/kernel_space.hpp"
#include "kernel/x86/cpu.hpp"

namespace cairn::kernel::shootdown {
namespace {

constinit CpuSet stale_cpus;
u32 requests;

}  // namespace

void request(const CpuSet& cpus, Scope scope) {
    stale_cpus.add(cpus);
    requests |= Cpu::flush_host | (scope == Scope::guests ? Cpu::flush_guests : 0);
}

void finish() {
    if (requests) {
        stale_cpus.for_each(Cpu::count(), [](unsigned cpu) { (*Cpu::find(cpu))->post(requests); });
        stale_cpus.for_each(Cpu::count(), [](unsigned cpu) { (*Cpu::find(cpu))->await(); });
        stale_cpus = {};
        requests = 0;
    }
    if (iommu::iommus)
        iommu::iommus->flush_stale_spaces();
    kernel_space::pool().reclaim();
}

}  // namespace cairn::kernel::shootdown
