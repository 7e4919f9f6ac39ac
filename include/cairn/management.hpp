// How the console asks root to manage the system, and what root shows it. docs/managing.md has the
// commands that these serve.
#pragma once

#include <cairn/component.hpp>

namespace cairn {

/// The serial line and the managing guest's. Each has one request under way at a time.
inline constexpr unsigned management_lines = 2;

/// Components go by their ConsoleStart client numbers, and the console takes the one of `manager`.
inline constexpr u32 console_component = ConsoleStart::manager;

enum class Verb : u8 { measure, start, stop, restart, kill, reboot, poweroff };

/// The word of a call to `selectors::manage`, which only queues it.
struct ManagementRequest {
    Verb verb;
    u8 line;
    u16 component;
    u32 sequence;  ///< Not 0. The answer repeats it.
};

enum class Verdict : u32 { accepted, malformed, not_a_guest, shutting_down };

struct ManagementAnswer {
    u32 sequence;
    Verdict verdict;
    u64 starts;  ///< The component's count before the request took effect.
};

enum class RunState : u16 { running, stopping, waiting, stopped, off, crashed, refused };

struct ComponentStatus {
    RunState state;
    u16 cpu_count;
    u16 host_cpu[max_vcpus];
    u64 memory, starts, crashes;

    /// As of the last Verb::measure.
    struct Usage {
        u64 uptime_us, cpu_us, own_memory, kernel_memory;
        u64 exits[exit_count];
    } usage;
};

/// Why a PCI function cannot be given to a guest.
enum class Obstacle : u8 {
    none,
    chipset,
    no_iommu,
    no_remapping,
    not_covered,
    no_ecam,
    only_pin,
    group
};

constexpr std::string_view describe(Obstacle obstacle) {
    switch (obstacle) {
    case Obstacle::none: break;
    case Obstacle::chipset: return "it is a bridge or an IOMMU";
    case Obstacle::no_iommu: return "there is no IOMMU";
    case Obstacle::no_remapping: return "the IOMMU does not remap interrupts";
    case Obstacle::not_covered: return "no IOMMU covers it";
    case Obstacle::no_ecam: return "the firmware has no MCFG table";
    case Obstacle::only_pin: return "it has no interrupt but INTx";
    case Obstacle::group: return "not all of its group can be assigned";
    }
    return "";
}

inline constexpr size_t max_listed_devices = 1024;

struct DeviceStatus {
    Device device;
    u16 vendor_id, device_id;
    u32 class_code;
    u16 group;  ///< 0 for a bridge.
    u8 owner;   ///< A component, or 0.
    Obstacle obstacle;
};

/// Root writes this, and then signals the console, which can only read it, at `link_address`.
struct SystemStatus {
    std::atomic<u64> generation;  ///< Odd while root writes.

    struct Summary {
        ManagementAnswer answers[management_lines];
        u64 free_memory, free_kernel_memory;  ///< As of the last Verb::measure.
        u64 is_final;  ///< All guests are down, and the machine resets or powers off next.
    } summary;
    ComponentStatus components[ConsoleStart::max_clients];

    /// Written once, before root answers a request. The count may be greater than the list.
    u32 device_count;
    DeviceStatus devices[max_listed_devices];

    void write(auto change) {
        generation.fetch_add(1);
        change();
        generation.fetch_add(1);
    }

    /// A copy of one of the members, or nothing if root is writing; its signal then follows.
    template <typename Member>
    std::optional<Member> read(const Member& member) const {
        u64 before = generation;
        Member copy = member;
        std::atomic_thread_fence(std::memory_order_acquire);
        return before % 2 == 0 && generation == before ? std::optional(copy) : std::nullopt;
    }
};

static_assert(sizeof(ManagementRequest) == 8 && sizeof(ComponentStatus) == 448 &&
              sizeof(DeviceStatus) == 16);

}  // namespace cairn
