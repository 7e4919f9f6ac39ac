// What root gives to drivers and to blksvc, beyond <cairn/component.hpp>.
//
// A device addresses memory by its physical address, with or without an IOMMU. Root maps what a
// device may reach in a PD of that device's own, which outlives the driver.
#pragma once

#include <cairn/block.hpp>
#include <cairn/component.hpp>

namespace cairn {

/// Root's word to a server about one client, which that client cannot reach.
struct Link {
    /// Odd while a client lives, even between two lives. Root signals the server after a change.
    std::atomic<u32> client_life;

    /// The server stores `client_life` here once no request of an earlier life can still run. Only
    /// then does root take that life's memory back, or start the next.
    std::atomic<u32> settled_life;
};

/// Starts the memory at `control_address`, which outlives the service. Root signals after a change.
struct ServiceControl {
    /// Root raises `ping` every second. A service that fails three times in a row to copy it to
    /// `pong`, which it must do while it waits for hardware too, is taken to hang.
    std::atomic<u64> ping, pong;

    /// The machine is going down, and no client is left. A driver makes its device safe, and then
    /// finishes with Ending::powered_off.
    std::atomic<u64> shuts_down;
};

/// Starts each service's start information.
struct ServiceStart {
    u64 tsc_hz;
    u32 life;    ///< From 1.
    u32 faults;  ///< How many earlier lives ended in a crash or a hang.
};

/// A VMM signals blksvc with the badge of its first disk, and netsvc with that of the port. Socket
/// clients count on from the last port. Clients that share a badge cost each other a look.
inline constexpr u8 first_client_badge = 8;

constexpr u8 client_badge(u64 client) {
    return u8(first_client_badge + client % (badge_count - first_client_badge));
}

/// Contiguous memory that both the CPU and devices reach.
struct DmaRegion {
    Region cpu;
    u64 device_address;
};

// Drivers. One process serves one PCI function. Its interrupt signals `selectors::wakeup`.

inline constexpr u8 interrupt_badge = 3;

struct DriverStart {
    static constexpr u64 dma_size = 1 * MiB;

    ServiceStart service;
    u32 device;  ///< Segment, bus, device and function, as in the hypercalls.
    u16 vendor_id, device_id;
    u32 vectors;          ///< 1 if MSI-X or MSI vector 0 is set up, or 0 if the driver must poll.
    u32 was_reset;        ///< If not, the device may still be working for the last life.
    u32 allows_no_iommu;  ///< If not, a driver refuses a device that says it passes the IOMMU by.
    Region bars[6];       ///< The memory BARs, uncached. The others are empty.
    DmaRegion dma;  ///< Holds what the last life left, which a device that was not reset may read.
    u64 channel_device_address;  ///< For a NIC, which reaches all of its net::Channel.
    u8 configuration[256];       ///< A copy of the function's configuration space.
};

/// A driver that serves blksvc or netsvc has one channel at `link_address`, and signals
/// `selectors::clients`. A NIC has nothing to drain, so its driver settles `link` once, when it has
/// the device working.
struct DriverControl {
    ServiceControl service;
    Link link;
};

// blksvc.

inline constexpr unsigned max_controllers = 32, max_disks = 128;
inline constexpr size_t max_partition_name = 111;

/// Data that is copied crosses a window of the disk's own. Those of partitions lie in one range
/// with blksvc's scratch memory, which is all that a controller needs to reach without direct
/// disks.
inline constexpr u64 disk_window_size = 1 * MiB,
                     max_windows_size = (max_disks + 1) * disk_window_size;

/// Disk N's channel is at `disk_channel(N)`, and its VMM is signalled through `selectors::clients`
/// + N. Controller N's is at `controller_channel(N)`, and its driver is `controllers` + N.
struct BlockStart {
    static constexpr u64 scratch_size = max_controllers * page_size;

    /// Zeroed memory for what it keeps about each controller.
    static constexpr u64 storage_address = 0x5800'0000, storage_per_controller = 52 * KiB;

    static constexpr Selector controllers = selectors::clients + max_disks;

    static constexpr u64 disk_channel(u64 number) {
        return link_address + number * sizeof(block::Channel);
    }
    static constexpr u64 controller_channel(u64 number) { return disk_channel(max_disks + number); }

    struct Disk {
        Name guest;                              ///< A guest's disks follow each other.
        char partition[max_partition_name + 1];  ///< Its GPT name in UTF-8. Empty for a RAM disk.
        Region image;      ///< A RAM disk's contents, in whole blocks of 512 bytes.
        DmaRegion window;  ///< The size is always set, but only a RAM disk's window is mapped.
        u32 read_only;
        u32 is_direct;
        u64 iops, bytes_per_second;  ///< Limits, or 0.
    };

    ServiceStart service;
    u32 client_life;  ///< Its own, on all controllers' channels.
    u16 controller_count, disk_count;
    DmaRegion scratch;  ///< For reading partition tables.
    Name controller_names[max_controllers];
    u16 boot_seconds[max_controllers];  ///< How long its driver may boot, if that is a driver VM.
    Disk disks[max_disks];
};

struct BlockControl {
    static constexpr unsigned max_extents = 48;

    /// The partition that a disk has turned out to be.
    struct Binding {
        u64 controller;
        u64 guid[2];
        u64 offset;
        block::Unit unit;  ///< As its VMM sees it.

        bool operator==(const Binding&) const = default;
    };

    struct Disk {
        Link link;

        /// What blksvc leaves for its next life. Starts as zeroes, and root never writes it.
        Binding binding;
        std::atomic<u32> is_bound;
        std::atomic<u32> announced_life;  ///< The last client that was told of `binding.unit`.

        /// For a direct disk: the guest's RAM, piece by piece in the order of its offsets, as
        /// devices address it. Root writes this between two lives.
        u64 extent_count;
        PhysicalRange extents[max_extents];
    };

    ServiceControl service;

    /// Set while a controller is stopped, and root is not going to start its driver.
    std::atomic<u32> is_gone[max_controllers];
    Disk disks[max_disks];  ///< Mapped up to the last one that is in use.
};

static_assert(BlockStart::controllers + max_controllers <= selectors::threads);
static_assert(start_info_address + sizeof(BlockStart) <= control_address &&
              control_address + sizeof(BlockControl) <= channel_address);

}  // namespace cairn
