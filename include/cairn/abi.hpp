// The hypercall interface. docs/hypercalls.md is its reference.
//
// SYSCALL with the hypercall's number in RAX and its arguments in RDI, RSI, RDX, R8, R9 and R10.
// It returns zero or an Error in RAX and results in RSI and RDX, and preserves only RSP and RBP.
// Times are TSC values.
#pragma once

#include <cairn/result.hpp>
#include <cairn/types.hpp>

namespace cairn {

enum class Hypercall : u64 {
    call,              ///< portal, word, length -> word, length
    reply,             ///< (unused), word, length
    up,                ///< semaphore
    down,              ///< semaphore, deadline, DownFlags -> signals
    recall,            ///< vCPU
    read_state,        ///< State
    query,             ///< PD -> pages used, page limit; or SC -> time used, times dispatched
    create_domain,     ///< selector, parent PD, quota in pages
    create_thread,     ///< selector, PD, Placement, message page address, stack, entry
    create_vcpu,       ///< selector, PD, Placement, semaphore or no_selector
    create_sc,         ///< selector, PD, Scheduling, quantum, budget, period
    create_portal,     ///< selector, handler, entry, label, State
    create_semaphore,  ///< selector, PD, count
    bind_sc,           ///< SC, thread or vCPU
    bind_interrupt,    ///< PD, semaphore, global system interrupt, CPU, InterruptFlags
    delegate,          ///< PD or caller_window, Transfer, source, destination, count -> count
    revoke,            ///< Space, base, count
    release,           ///< Space, base, count
    split,             ///< Space, position
    restrict,          ///< Space, position, Rights
    assign_device,     ///< PD with `machine`, device, PD or no_selector
    bind_message,      ///< PD with `machine`, semaphore, device, CPU -> MSI address, MSI data
    read_fault,        ///< PD with `machine` -> DeviceFault, address
    query_device,      ///< PD with `machine`, device -> the two of DeviceSource
    reset_machine,     ///< PD with `machine`
};

using Selector = u64;
inline constexpr Selector selector_count = 32768;
inline constexpr Selector no_selector = ~u64{0};
inline constexpr Selector caller_window = ~u64{1};

inline constexpr u64 never = ~u64{0};                ///< A deadline that does not come.
inline constexpr u64 user_limit = 0x7fff'ffff'f000;  ///< Components live below this address.
inline constexpr u64 guest_limit = u64{1} << 48;     ///< Guest-physical addresses lie below this.
inline constexpr unsigned priority_count = 64;       ///< Higher numbers run first.
inline constexpr unsigned badge_count = 64;
inline constexpr unsigned max_cpus = 1024;
inline constexpr unsigned max_depth = 16;  ///< Of delegations, nested PDs and waiting calls.

/// How often a child of root and the PDs below it may interrupt other CPUs with requests: this
/// many at once, and then one in so many TSC ticks.
inline constexpr u64 remote_request_burst = 64, remote_request_interval = 1 << 17;

/// What a PD can hold. The four memory spaces count in pages and delegate to each other.
enum class Space : u8 {
    none,
    capability,
    port,      ///< A port is delegated to its own number.
    physical,  ///< Authority over memory, with no mapping. A page keeps its physical number.
    memory,    ///< What the PD's threads address.
    guest,     ///< What the PD's vCPUs address.
    dma,       ///< What the devices that are assigned to the PD address.
};

enum class Rights : u16 {
    none = 0,
    // Memory and ports. Every range has `read`; for a port it stands for all access.
    read = 1 << 0,
    write = 1 << 1,
    execute = 1 << 2,
    // Capabilities. Each right belongs to one kind of object, so testing it also tests the kind.
    call = 1 << 0,      ///< Portal.
    up = 1 << 1,        ///< Semaphore.
    down = 1 << 2,      ///< Semaphore: wait for it, or bind it to a vCPU.
    create = 1 << 3,    ///< PD: create objects in it and at its expense, and query it.
    receive = 1 << 4,   ///< PD: delegate to it.
    machine = 1 << 5,   ///< PD: create SCs and bind interrupts. Only root's PD has this right.
    handle = 1 << 6,    ///< Handler thread: bind portals to it.
    run = 1 << 7,       ///< Thread with an entry point, or vCPU: bind an SC to it.
    recall = 1 << 8,    ///< vCPU.
    schedule = 1 << 9,  ///< SC: bind and query it.
    all = 0x3ff,
};
void is_flag_set(Rights);

/// Where a new EC lives. Event number N calls the portal at `event_base` + N in the EC's PD.
struct Placement {
    u16 cpu;
    u16 flags;
    u32 event_base;

    static constexpr u16 uses_fpu = 1;  ///< For threads. Without it, FPU instructions raise #NM.
};

struct Scheduling {
    u16 cpu;
    u16 priority;
    u32 reserved = 0;
};

/// What a delegation moves.
struct Transfer {
    Space from;
    Space to;
    Rights rights;  ///< The receiver gets those of these that the source has.
    u8 badge = 0;   ///< Semaphores: the signal bit that `up` sets. A non-zero badge is final.
    u8 reserved[3] = {};
};
static_assert(sizeof(Placement) == 8 && sizeof(Scheduling) == 8 && sizeof(Transfer) == 8);

/// A PCI function is named by its segment, bus, device and function, in bits 31:16, 15:8, 7:3 and
/// 2:0.
using Device = u32;

/// How the IOMMUs know a device.
struct DeviceSource {
    Device requester;  ///< The name on its requests, as far as the firmware tells.
    u64 regions;       ///< A bit for each of BootInfo::dma_regions that it always reaches.
};

/// For `bind_interrupt`: the semaphore goes up when `read_fault` may have something, and then
/// not again until that has returned `not_found`. Only on CPU 0.
inline constexpr u32 fault_interrupt = ~u32{0};

/// An access that an IOMMU has blocked.
struct DeviceFault {
    enum class Kind : u8 { read, write, interrupt, other };

    Device device;
    Kind kind;
    u8 reason;   ///< In the IOMMU's own numbers.
    u16 missed;  ///< Not 0 if faults were dropped since the last report of that.
};
static_assert(sizeof(DeviceFault) == 8);

enum class DownFlags : u64 {
    none = 0,
    drain = 1,  ///< Take the whole count, not one.
};
void is_flag_set(DownFlags);

enum class InterruptFlags : u64 {
    none = 0,
    level = 1,  ///< Masked when it arrives, and unmasked by the next `down`.
    active_low = 2,
};
void is_flag_set(InterruptFlags);

}  // namespace cairn
