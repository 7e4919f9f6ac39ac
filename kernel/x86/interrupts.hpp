// Device interrupts, from the I/O APICs' pins, PCI functions and the IOMMUs to semaphores.
#pragma once

#include "kernel/iommu/unit.hpp"

namespace cairn::kernel {

class Semaphore;

namespace interrupts {

struct Line;

/// What a semaphore keeps of its lines, so that `down` looks at none of them unless one is masked.
struct Bindings {
    Line* first = nullptr;        ///< Changes under the kernel lock and the interrupt lock.
    u64 badges = 0;               ///< Each line has its own.
    std::atomic<u32> unanswered;  ///< Edges since the last `down`.
    std::atomic<bool> has_masked;
};

/// Where an interrupt goes. The semaphore has no line with that badge yet.
struct Target {
    Semaphore& semaphore;
    unsigned badge, cpu;
    u32 apic_id;
};

/// Masks the legacy PICs for good.
void start();

/// Takes an I/O APIC over, and masks all pins but those that raise the firmware's SMIs. `first` is
/// the number of its first pin.
void add_io_apic(Physical address, u32 first, u8 id);
std::span<const u8> io_apic_ids();

/// What the IOMMUs send when they have a fault. Runs on CPU 0.
iommu::InterruptMessage fault_message();

/// These need the kernel lock. After `unbind`, a shootdown of the lines' CPUs must finish before
/// the semaphore goes.
Result<void> bind_pin(const Target& target, u64 number, InterruptFlags flags);
Result<iommu::InterruptMessage> bind_message(const Target& target, Device device);
Result<void> bind_faults(const Target& target);
void unbind(Bindings& bindings);

/// Unmasks the lines, except level-triggered ones whose badges are still among `unseen_signals`.
/// Returns the signals that stand for the edges which the masks may have swallowed.
u64 acknowledge(Bindings& bindings, u64 unseen_signals);

void deliver(unsigned vector);

}  // namespace interrupts
}  // namespace cairn::kernel
