// All that a running guest needs from the kernel and from root. host.cpp makes the hypercalls; host
// tests link their own definitions instead.
#pragma once

#include <cairn/address.hpp>
#include <cairn/component.hpp>
#include <cairn/cpu_state.hpp>
#include <optional>

namespace cairn::vmm::host {

/// The host's TSC.
u64 now();

/// Adds `groups` to the state of the exit that the calling thread is handling.
void read_state(State groups);

/// The badge of wake().
inline constexpr u8 own_badge = 0;

/// Sleeps until that vCPU is signalled, which gives a bit for each signaller's badge, or until the
/// host's TSC reaches `deadline`, which gives 0. Only its own handler may call this.
u64 wait(unsigned cpu, u64 deadline);

/// Signals a vCPU: ends its handler's wait, or else recalls it and ends the next one.
void wake(unsigned cpu);

/// Gives the guest whole pages of the VMM's memory, where it has none.
Result<void> map(Region memory, GuestPhysical address, Rights rights);

/// Takes back all of each mapping that overlaps the range. No vCPU can use them afterwards.
void unmap(GuestPhysical address, u64 size);

/// Has root carry out an access to an assigned function, and returns what was read.
u32 configure(ConfigurationAccess access);

struct LockSemaphore {
    static void up();
    static void down();
};

void signal_console();
void signal_block();
void signal_net(unsigned nic);
void signal_client();  ///< A driver VM's.

/// From the CPU's generator, which the machine must have. Gives nothing if that has failed.
std::optional<u64> random();

/// Ends this run of the guest.
[[noreturn]] void end(Ending ending);

}  // namespace cairn::vmm::host
