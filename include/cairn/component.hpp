// What root gives to a component that it starts, and what the component can tell root.
//
// The first thread starts at the ELF entry point, as a ThreadEntry with no stack.
#pragma once

#include <algorithm>
#include <cairn/assignment.hpp>
#include <cairn/boot_info.hpp>
#include <cairn/console.hpp>
#include <cairn/cpu_state.hpp>
#include <cairn/internet.hpp>
#include <string_view>

namespace cairn {

inline constexpr unsigned max_guests = 64;  ///< With the users' own components.
inline constexpr unsigned max_vcpus = 64;
inline constexpr unsigned max_guest_disks = 8, max_guest_nics = 8, max_guest_programs = 32;
inline constexpr unsigned max_services = 42;  ///< Beyond the console and the serial driver.
inline constexpr size_t max_name_length = 31;
inline constexpr size_t max_command_line = 4095;

namespace selectors {
inline constexpr Selector domain = 32;     ///< VMM: its own PD, with `create` and `receive`.
inline constexpr Selector manage = 33;     ///< Console: a portal that takes a ManagementRequest.
inline constexpr Selector block = 34;      ///< VMM with disks: blksvc's semaphore, with `up`.
inline constexpr Selector wakeup = 35;     ///< The component's semaphore, with `up` and `down`.
inline constexpr Selector console = 36;    ///< The console's semaphore, with `up`.
inline constexpr Selector timer = 37;      ///< A semaphore that never goes up, with `down`.
inline constexpr Selector idle_time = 38;  ///< Driver VM: a second SC for its vCPU.
inline constexpr Selector clients = 64;    ///< Each peer's semaphore, with `up`.
inline constexpr Selector threads = 256;   ///< See ThreadSlot.
inline constexpr Selector first_free = 3072;
}  // namespace selectors

/// The signal bits that others set in a component's semaphore. 3 is `interrupt_badge`.
inline constexpr u8 console_badge = 1, root_badge = 2, block_badge = 4, net_badge = 5;

/// Why a component asks to be destroyed. It logs the details first.
enum class Ending : u64 {
    powered_off,
    reboot,   ///< Start the guest anew.
    refused,  ///< Its input cannot be used: the kernel is no kernel, or does not fit.
    failed,
};

inline constexpr u64 image_limit = 0x4000'0000;         ///< ELF segments lie below this.
inline constexpr u64 start_info_address = 0x4000'4000;  ///< Read-only; one of the *Start below.
inline constexpr u64 control_address = 0x4001'0000;     ///< A GuestControl or a ServiceControl.
inline constexpr u64 channel_address = 0x4003'0000;  ///< Its ConsoleChannel; the console has all.
inline constexpr u64 thread_area = 0x4018'0000;
inline constexpr u64 link_address = 0x6000'0000;     ///< Channels to other components.
inline constexpr u64 lasting_address = 0x5000'0000;  ///< Memory that outlives restarts.

/// A thread that root has made. Slot 0 is the first thread, whose stack is in the image. A VMM also
/// gets a handler thread in slot 1 + N, on the CPU where vCPU N is to run, and an SC there.
struct ThreadSlot {
    u64 index;

    static constexpr u64 stride = 128 * KiB;
    static constexpr u64 stack_size = 32 * KiB;
    static constexpr u64 storage_size = 8 * KiB;

    /// The slot of the thread whose stack holds `address`.
    static constexpr ThreadSlot of_stack(u64 address) {
        return {address < thread_area ? 0 : (address - thread_area) / stride};
    }

    /// The message page and the stack each lie between unmapped pages.
    constexpr u64 message() const { return thread_area + index * stride; }
    constexpr u64 stack_base() const { return message() + 32 * KiB; }
    constexpr u64 stack_pointer() const { return stack_base() + stack_size - 8; }

    /// VMM, from slot 1: zeroed memory for what it keeps about the vCPU, between unmapped pages.
    constexpr u64 storage() const { return message() + 96 * KiB; }

    /// The thread's event base. The portals there are root's.
    constexpr Selector exceptions() const { return selectors::threads + index * 40; }
    /// A portal to root on the thread's CPU, which takes an Ending as its word.
    constexpr Selector root() const { return exceptions() + exception_count; }
    /// VMM, from slot 1: the handler, with `handle`.
    constexpr Selector thread() const { return root() + 1; }
    /// VMM, from slot 1: the SC, with `schedule`. The first thread starts on that of slot 1.
    constexpr Selector sc() const { return root() + 2; }
    /// VMM with assigned functions: a portal to root that takes a ConfigurationAccess as its word.
    constexpr Selector functions() const { return root() + 3; }
};

static_assert(ThreadSlot{1 + max_vcpus}.exceptions() <= selectors::first_free);

struct Name {
    char characters[max_name_length + 1];  ///< Ends in a zero.

    static constexpr Name of(std::string_view text) {
        Name name{};
        text.copy(name.characters, max_name_length);
        return name;
    }

    constexpr std::string_view view() const { return characters; }
};

/// A range of the component's memory space.
struct Region {
    u64 address, size;

    std::span<u8> bytes() const { return {reinterpret_cast<u8*>(address), size}; }
};

/// The kind of controller that a guest finds a disk behind.
enum class DiskBus : u8 { virtio, ahci };

/// One of a guest's disks. Blksvc tells its size.
struct GuestDisk {
    static constexpr u64 storage_size = 276 * KiB;

    Region channel;  ///< A block::Channel.
    Region window;   ///< For data that is copied.
    Region
        storage;   ///< The VMM's alone, for what it keeps about the disk. Holds anything at first.
    u32 life;      ///< The client's half of each epoch.
    u8 is_direct;  ///< Whether segments may also lie in the guest's RAM.
    DiskBus bus;
    char serial[24];  ///< Up to 20 characters by which the guest can find it, and a zero.
};

/// One of a guest's NICs. The netsvc of number N is signalled through `selectors::clients` + N.
struct GuestNic {
    static constexpr u64 storage_size = 16 * KiB;

    Region channel;  ///< A net::Channel.
    Region storage;  ///< The VMM's alone, for what it keeps about the NIC. Holds anything at first.
    Mac mac;
    u16 mtu;
};

/// A guest's trusted programs, as in <cairn/trusted.hpp>. Such a guest has no NIC, and its netsvc
/// is signalled through `selectors::clients`.
struct GuestTrust {
    static constexpr u64 fixed_size = 336 * KiB, block_size = 128;

    /// How many frames the VMM keeps measured: enough for two copies of each file. `pages` is the
    /// size of all files that the programs list, or of the RAM if that is less.
    static constexpr u64 max_frames(u64 pages) { return 1024 + 2 * pages; }

    /// In how many runs of neighbours those may lie. Each takes two nodes of kernel memory.
    static constexpr u64 max_runs(u64 pages) {
        return std::min(max_frames(pages), 8192 + pages / 8);
    }

    /// With a block for each large page of the RAM and of the hole below 4 GiB.
    static constexpr u64 storage_size(u64 ram_size, u64 pages) {
        u64 blocks = (ram_size + GiB) / large_page_size + 1;
        return align_up(fixed_size + sizeof(u32) * max_frames(pages) + block_size * blocks,
                        page_size);
    }

    /// What the VMM's quota of kernel memory gains: page tables for the largest channel in two
    /// spaces, for the storage and for each large page of the RAM, and the nodes.
    static constexpr u64 quota_pages(u64 ram_size, u64 pages) {
        constexpr u64 nodes_per_page = 20;
        u64 blocks = ram_size / large_page_size;
        return 96 + storage_size(ram_size, pages) / large_page_size + blocks +
               (blocks + 2 * max_runs(pages)) / nodes_per_page;
    }

    u32 program_count;  ///< If it is 0, so is all the rest.
    u32 sockets;
    u64 pages;
    Region channel;                       ///< A `cairn_channel` and its chunks.
    Region verdicts;                      ///< A `cairn_verdicts`, as the last VMM has left it.
    Region storage;                       ///< The VMM's alone. Holds anything at first.
    Region programs[max_guest_programs];  ///< Read-only arrays of ListedFile.
};

/// A PCI function of the machine's that the guest drives itself; see <cairn/assignment.hpp>.
struct GuestFunction {
    static constexpr u64 storage_size = 8 * KiB;

    struct Message {
        u64 address, data;
    };

    Device device;
    u8 first_badge;    ///< Message N signals `selectors::wakeup` with the badge `first_badge` + N.
    u8 message_count;  ///< At least 1, and no more than its MSI-X table holds. MSI has 1.
    Region bars[6];    ///< The memory BARs, uncached, with the MSI-X table. The others are empty.
    Region storage;    ///< The VMM's alone. Holds anything at first.
    Message messages[max_function_vectors];  ///< For the MSI-X table.
};

/// What a driver VM's guest is to see of its driver's memory; see <cairn/backend.hpp>. Its client
/// is signalled through `selectors::clients`, and its COM1 writes to the log.
struct GuestBackend {
    static constexpr u64 storage_size = 4 * KiB;

    Region start, control, channel, windows;  ///< Whole pages.
    Region storage;                           ///< The VMM's alone.

    bool is_present() const { return storage.size != 0; }
};

struct GuestStart {
    static constexpr u64 bios_storage_size = 8 * KiB;

    Name name;
    u64 tsc_hz;
    VcpuFeatures vcpu;
    u16 cpu_count;  ///< Of vCPUs.
    u8 has_seed;
    u8 manages;  ///< If set, a second ConsoleChannel follows the first, for the guest's COM2.
    u32 command_line_size;
    u64 unix_seconds;  ///< UTC by the host's RTC, or 0 if that gave no valid time...
    u64 unix_tsc;      ///< ...when the TSC read this.
    u8 seed[32];       ///< From the CPU's generator, and new at each start.
    Region ram;        ///< Zeroed, with all rights. Starts at a multiple of 1 GiB; whole MiBs.
    Region kernel;     ///< Read-only, and empty if the BIOS is to boot from a disk.
    Region initrd;     ///< Read-only, and empty if there is none.
    u32 disk_count, nic_count;
    GuestDisk disks[max_guest_disks];
    GuestNic nics[max_guest_nics];
    u16 host_cpu[max_vcpus];                  ///< Where each vCPU and its handler live.
    char command_line[max_command_line + 1];  ///< Holds no zero, and is followed by one.
    GuestTrust trust;
    u32 function_count;
    GuestFunction functions[max_guest_functions];
    GuestBackend backend;
    Region bios_storage;  ///< The VMM's alone. Only a guest that boots from a disk has any.
};

/// For a user's own component (docs/sdk.md), whose control is a GuestControl without counters.
struct ComponentStart {
    Name name;
    u64 tsc_hz;
    u64 life;          ///< From 1.
    u64 unix_seconds;  ///< UTC by the host's RTC, or 0 if that gave no valid time...
    u64 unix_tsc;      ///< ...when the TSC read this.
    Region memory;     ///< Zeroed, and not executable.
    char command_line[max_command_line + 1];  ///< Ends in a zero.
};

/// What a VMM and root both write. It starts as zeroes, and ends after the last vCPU's counters.
struct GuestControl {
    /// Root adds one and signals the VMM to have the guest's power button pressed.
    std::atomic<u64> button_presses;

    /// By Exit. Only the vCPU's handler writes them, and root only shows them.
    struct alignas(64) Counters {
        u64 exits[exit_count];
    } vcpus[max_vcpus];

    static constexpr u64 size_for(u64 vcpu_count) { return 64 + vcpu_count * sizeof(Counters); }
};

/// Where the serial driver finds a UART that is in memory, and the screen driver its video memory,
/// each at its offset within a page.
inline constexpr u64 console_device_address = link_address;

struct SerialStart {
    u64 tsc_hz;
    UartInfo uart;
};

/// The screen driver's channel is used as the serial driver's is.
struct ScreenStart {
    u64 tsc_hz;
    ScreenInfo screen;
    bool has_keyboard;    ///< Otherwise the driver has no ports.
    char text[16 * KiB];  ///< What the kernel and root have written so far, and a zero.
};

/// The screen driver has these too.
namespace ps2 {
inline constexpr u16 data_port = 0x60, command_port = 0x64;
inline constexpr u8 irq = 1;
}  // namespace ps2

/// Client N has the Nth channel at `channel_address` and the semaphore `selectors::clients` + N.
/// It signals the console with the badge N % `badge_count`.
/// Client `manager` is the COM2 of the guest that may manage the system, if there is one.
struct ConsoleStart {
    static constexpr u32 serial = 0, root = 1, manager = 2, first_guest = 3;
    static constexpr u32 max_clients = first_guest + max_guests + max_services;

    u64 tsc_hz;
    u32 client_count;
    u32 guest_end;  ///< Drivers and other services follow the guests.
    u32 attached;   ///< The guest that is attached at first, or 0.
    Name names[max_clients];
    u32 first_net_service, net_service_count;  ///< Clients. Each has a NetView.
    u32 component_count;  ///< So many of the last guests are users' components, and have no VMM.
    u32 has_serial;
    u32 screen;  ///< The client that is the screen driver, or 0.

    /// Of the memory at `lasting_address`, which starts as zeroes.
    constexpr u64 lasting_size() const { return page_size + client_count * (32 * KiB); }
};

static_assert(sizeof(GuestStart) == 11088 && sizeof(ComponentStart) == 4176 &&
              sizeof(SerialStart) == 32 && sizeof(ConsoleStart) == 3528 &&
              sizeof(GuestControl) == GuestControl::size_for(max_vcpus));
static_assert(channel_address + ConsoleStart::max_clients * sizeof(ConsoleChannel) <= thread_area);

}  // namespace cairn
