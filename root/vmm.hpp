// What every VMM gets, whether it runs a guest or a driver VM, and what a user's component gets.
#pragma once

#include "root/machine.hpp"
#include "root/process.hpp"

namespace cairn::root {

u64 vmm_quota_pages(const Module& module, size_t function_count);

/// Reserves the RAM, or says why the VM cannot run.
Result<void, Text<160>> reserve_vm(const Memory& memory, Process& vmm, const Module& module);

/// Root's views.
struct Furnishings {
    GuestStart* start;
    GuestControl* control;
};

/// Gives a VMM that has been created its RAM, which must have been zeroed, and its files.
Result<Furnishings> furnish_vmm(const Memory& memory, Process& vmm, const Module& module,
                                WallClock clock);

/// The same for a user's component, which gets no hold on its own PD. `life` counts from 1.
Result<GuestControl*> furnish_component(Process& component, const Module& module, u64 life,
                                        WallClock clock);

}  // namespace cairn::root
