// The FPU and vector registers. CR0.TS keeps them locked except while their owner's thread runs;
// a guest has a CR0 of its own.
#pragma once

#include <cairn/cpu_state.hpp>
#include <cairn/x86.hpp>

namespace cairn::kernel::fpu {

/// XSAVE's standard format (SDM 1, 13.4).
struct alignas(64) Area {
    u16 control_word;
    u8 x87[22];
    u32 mxcsr, mxcsr_mask;
    u8 registers[480];
    u64 components_in_use;
    u64 reserved[7];
    u8 extended[2496];

    /// Gives it the state after a reset.
    void reset();

    /// Whether loading it cannot fault.
    bool is_valid() const;
};
static_assert(sizeof(Area) == sizeof(CpuState::fpu) && offsetof(Area, components_in_use) == 512);

/// The host's CR0, in which only TS ever changes.
inline constexpr u64 locked_cr0 =
    cr0::pe | cr0::mp | cr0::ts | cr0::et | cr0::ne | cr0::wp | cr0::pg;

/// Runs on each CPU.
void start();

/// The XSAVE components that the kernel switches; 0 on a CPU without XSAVE.
u64 components();

void lock();
void unlock();

// These need the registers unlocked. `load` and `wipe` need the host's XCR0 as well.

/// Replaces all registers and XCR0.
void load(const Area& area, u64 xcr0);

/// Saves the registers, goes back to the host's XCR0, and returns the one that was in force.
u64 save(Area& area);

void wipe();

}  // namespace cairn::kernel::fpu
