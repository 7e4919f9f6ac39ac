// What one line of the module list can say: its role, and that role's keys.
#pragma once

#include "lib/pci_name.hpp"
#include "root/lifecycle.hpp"
#include "root/words.hpp"
#include <cairn/network.hpp>

namespace cairn::root {

enum class Role : u8 {
    none,
    root,
    serial,
    screen,
    console,
    blksvc,
    driver,
    network,
    guest,
    component,
    trusted,
    file
};
enum class Protocol : u8 { none, block, net };

inline constexpr u16 highest_guest_priority = 31;
inline constexpr u64 least_memory = 2 * MiB, most_memory = 1024 * GiB;

struct Problem {
    Text<72> key;  ///< Empty if the whole line is at fault.
    Text<400> message;
};

using Checked = Result<void, Problem>;

template <typename... Arguments>
Problem problem(std::string_view key, Format<sizeof...(Arguments)> format,
                const Arguments&... arguments) {
    return {printable(key), Text<400>(format, arguments...)};
}

inline Problem bad_value(std::string_view key, std::string_view value, std::string_view cause) {
    return problem(key, "{} \"{}\" {}", key, printable(value), cause);
}

/// One line of the list. Only the fields of its role have a meaning.
struct Module {
    using Value = Text<255>;

    struct Disk {
        Text<max_partition_name> name;  ///< Of the partition or the file.
        bool is_image = false, is_direct = false, read_only = false;
        DiskBus bus = DiskBus::virtio;
        size_t file = 0;  ///< An image's module number.
        u64 iops = 0, bytes_per_second = 0;
    };

    struct Nic {
        Text<max_name_length> network_name;
        size_t network = 0;  ///< Its module number.
        Mac mac{};
        bool is_router = false;
        Ipv4 address{};
        u64 frames_per_second = 0, bytes_per_second = 0;
    };

    /// One entry of `pci`: a function's address, or else its vendor and device.
    struct Function {
        std::optional<Device> address;
        u32 id = 0;  ///< The vendor is in the high half.

        bool operator==(const Function&) const = default;

        bool names(Device device, u32 device_id) const {
            return address ? address == device : id == device_id;
        }

        Text<16> text() const {
            return address ? pci_name(*address) : Text<16>("{:04x}:{:04x}", id >> 16, u16(id));
        }
    };

    /// See NetStart::Network.
    struct Network {
        NetStart::Mode mode{};
        Text<max_name_length> service{"netsvc"}, uplink;
        u16 vlan = 0, mtu = 1500;
        std::optional<bool> dhcp;
        Prefix subnet{}, address{};
        Ipv4 gateway{}, dns{};
        std::string_view forwards;

        bool serves_dhcp() const { return dhcp.value_or(mode != NetStart::Mode::bridge); }

        /// Whether netsvc has an address among the guests.
        bool has_gateway() const { return mode == NetStart::Mode::nat || serves_dhcp(); }
    };

    /// A guest's trusted programs.
    struct Trust {
        static constexpr u16 default_sockets = 2048;

        Text<max_name_length> network_name;
        size_t network = 0;  ///< Its module number.
        u16 sockets = 0, program_count = 0;
        u16 programs[max_guest_programs] = {};

        std::span<const u16> program_modules() const { return {programs, program_count}; }
    };

    /// One of them. Its `name` is its path.
    struct Trusted {
        Text<max_name_length> guest;
        std::string_view connect, listen;  ///< Still encoded.
        size_t host_count = 0;             ///< Of the entries of `connect`.
    };

    Role role = Role::none;
    u64 size = 0;
    std::optional<Problem> problem;  ///< The first one. A module that has one is not used.

    Value name;  ///< Its own, or that of the guest that the console attaches.

    Value kernel_name, initrd_name;
    size_t kernel = 0, initrd = 0;  ///< The files' module numbers, or 0.
    u64 memory = 256 * MiB;
    std::string_view command_line;  ///< Still encoded.
    u16 cpu_count = 1;
    u16 host_cpus[max_vcpus] = {}, host_cpu_count = 0;
    u16 priority = 16, budget_percent = 100;
    u32 period_ms = 100, stop_timeout_ms = 30'000;
    u32 start_timeout_ms = 300'000;  ///< For a driver VM to begin serving.
    Restart restart = Restart::on_crash;
    bool manages = false, boots_from_disk = false;
    Function functions[max_guest_functions];  ///< A guest's own, or a driver's addresses.
    size_t function_count = 0;
    Disk disks[max_guest_disks];
    size_t disk_count = 0;
    Nic nics[max_guest_nics];
    size_t nic_count = 0;
    Trust trust;

    Network network;
    Trusted trusted;

    u32 class_code = 0;
    u32 pci_ids[32] = {};  ///< In place of the class. The vendor is in the high half.
    Protocol serves = Protocol::none;

    std::optional<u8> irq;  ///< In place of the one that the kernel has found. 0 is none.

    bool audits = false, allows_no_iommu = false, allows_shared_cores = false, reports = false;

    /// Whether the module is a VMM, whose guest does the driving.
    bool is_driver_vm() const { return role == Role::driver && !kernel_name.view().empty(); }

    bool is_vm() const { return role == Role::guest || is_driver_vm(); }

    /// Whether it is what the machine is there for. Root treats a component as a guest without a
    /// VM.
    bool is_workload() const { return role == Role::guest || role == Role::component; }

    /// What a message calls it, before its name. Empty for the roles that have no name.
    std::string_view kind() const {
        switch (role) {
        case Role::guest: return "guest";
        case Role::component: return "component";
        case Role::driver: return "driver";
        case Role::network: return "network";
        case Role::trusted: return "program";
        case Role::file: return "file";
        default: return "";
        }
    }
};

/// In a name like "diskN.dma", N stands for a digit.
struct Key {
    Role role;
    std::string_view name;
    Checked (*read)(Module& module, std::string_view key, std::string_view value);  ///< Not empty.
    bool required = false;
    bool is_kept = false;  ///< The value is not decoded, and lasts as long as the line.
    bool needs_kernel = false;
    bool is_for_components = false;  ///< As well as for its `role`.

    bool is_for(Role other) const {
        return role == other || (is_for_components && other == Role::component);
    }
};

inline constexpr size_t max_keys = 80;

std::span<const Key> keys();

/// Checks a line's keys against each other.
Checked check_keys(const Module& module);

// For the readers of values.
bool is_in_name(char character);
Checked check_name(std::string_view key, std::string_view value);
Result<bool, Problem> parse_switch(std::string_view key, std::string_view value);
Result<u64, Problem> parse_bandwidth(std::string_view key, std::string_view value);
Result<u32, Problem> parse_in_range(std::string_view key, std::string_view value, u32 lowest,
                                    u32 highest);

Problem unknown_key(Role role, std::string_view name);

}  // namespace cairn::root
