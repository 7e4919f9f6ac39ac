#include "root/keys.hpp"

#include "root/device_keys.hpp"
#include "root/network_keys.hpp"
#include "root/policy_text.hpp"

namespace cairn::root {
namespace {

using std::string_view;

Problem name_is_reserved(string_view name) {
    return bad_value("name", name, "belongs to a part of the system; choose another name");
}

Checked read_own_name(Module& module, string_view key, string_view value) {
    TRY(check_name(key, value));
    constexpr string_view of_services[] = {"kernel", "root",   "console", "serial",
                                           "screen", "manage", "blksvc",  "netsvc"};
    if (std::ranges::count(of_services, value))
        return name_is_reserved(value);
    if (module.role == Role::driver && value.size() > max_name_length - 3)
        return bad_value(key, value, "is too long; use at most 28 characters");
    module.name = Module::Value("{}", value);
    return {};
}

Result<u64, Problem> parse_size(string_view key, string_view value) {
    if (auto bare = parse_number(value))
        return problem(key, "{} \"{}\" has no unit; write \"{}M\" or \"{}G\"", key,
                       printable(value), *bare, *bare);
    auto count = parse_number(value.substr(0, value.size() - 1));
    size_t unit = string_view("KkMmGg").find(value.back());
    if (!count || unit == string_view::npos)
        return bad_value(key, value, "is no size; write a whole number and a unit, as in \"256M\"");
    return *count * (KiB << 10 * (unit / 2));
}

Checked read_memory(Module& module, string_view key, string_view value) {
    module.memory = TRY(parse_size(key, value));
    if (module.memory < least_memory || module.memory > most_memory)
        return bad_value(key, value, "is out of range; give from \"2M\" to \"1024G\"");
    if (module.memory % MiB)
        return problem(key, "memory \"{}\" is no whole number of MiB; write \"{}M\"", value,
                       module.memory / MiB + 1);
    return {};
}

/// A whole number from `lowest` to `highest`.
template <u16 Module::* field, u32 lowest, u32 highest>
Checked read_number(Module& module, string_view key, string_view value) {
    module.*field = u16(TRY(parse_in_range(key, value, lowest, highest)));
    return {};
}

Checked read_budget(Module& module, string_view key, string_view value) {
    u32 percent = parse_number(value.substr(0, value.size() - value.ends_with('%'))).value_or(0);
    if (percent < 1 || percent > 100)
        return bad_value(key, value,
                         "is no share of a CPU; write a whole percentage from 1 to 100");
    module.budget_percent = u16(percent);
    return {};
}

Checked read_host_cpus(Module& module, string_view key, string_view value) {
    for (size_t start = 0; start <= value.size();) {
        size_t end = std::min(value.find(',', start), value.size());
        u32 cpu = parse_number(value.substr(start, end - start)).value_or(max_cpus);
        if (cpu >= max_cpus || module.host_cpu_count == max_vcpus)
            return bad_value(
                key, value,
                Text<96>("is no list of CPUs; write up to {} numbers below {}, as in \"0,1\"",
                         max_vcpus, max_cpus));
        module.host_cpus[module.host_cpu_count++] = u16(cpu);
        start = end + 1;
    }
    return {};
}

template <u32 Module::* milliseconds, u32 longest_seconds>
Checked read_time(Module& module, string_view key, string_view value) {
    size_t unit = value.ends_with("ms") ? 2 : value.ends_with('s');
    u64 time = parse_number(value.substr(0, value.size() - unit)).value_or(0);
    time *= unit == 1 ? 1000 : 1;
    if (!unit || time == 0 || time > u64{longest_seconds} * 1000)
        return bad_value(
            key, value,
            Text<96>("is not possible; write a whole number with \"ms\" or \"s\", from "
                     "\"1ms\" to \"{}s\"",
                     longest_seconds));
    module.*milliseconds = u32(time);
    return {};
}

Checked read_restart(Module& module, string_view key, string_view value) {
    if (value != "on-crash" && value != "always" && value != "never")
        return bad_value(key, value, "is no policy; write \"on-crash\", \"always\" or \"never\"");
    module.restart = value == "always"  ? Restart::always
                     : value == "never" ? Restart::never
                                        : Restart::on_crash;
    return {};
}

template <bool Module::* field>
Checked read_switch(Module& module, string_view key, string_view value) {
    module.*field = TRY(parse_switch(key, value));
    return {};
}

Checked read_disk(Module& module, string_view key, string_view value) {
    size_t number = size_t(key[4] - '0');
    if (number >= max_guest_disks)
        return problem(key, "there are too many disks; use at most {}", max_guest_disks);
    Module::Disk& disk = module.disks[number];
    module.disk_count = std::max(module.disk_count, number + 1);
    if (key.ends_with(".partition") || key.ends_with(".image")) {
        if (!disk.name.view().empty())
            return problem(key, "disk {} is both a partition and an image; remove one", number);
        disk.is_image = key.ends_with(".image");
        disk.name.append("{}", value);
        if (disk.name.view() != value)
            return bad_value(
                key, value,
                "is too long; a GPT name has at most 36 characters, and an image's 111 bytes");
    } else if (key.ends_with(".dma")) {
        disk.is_direct = value == "direct";
        if (!disk.is_direct && value != "bounce")
            return bad_value(key, value, "is no mode; write \"bounce\" or \"direct\"");
    } else if (key.ends_with(".bus")) {
        if (value != "virtio" && value != "ahci")
            return bad_value(key, value, "is no controller; write \"virtio\" or \"ahci\"");
        disk.bus = value == "ahci" ? DiskBus::ahci : DiskBus::virtio;
    } else if (key.ends_with(".read_only")) {
        disk.read_only = TRY(parse_switch(key, value));
    } else if (key.ends_with(".iops")) {
        disk.iops = parse_number(value).value_or(0);
        if (disk.iops == 0)
            return bad_value(key, value, "is no limit; write the requests per second, from 1");
    } else {
        disk.bytes_per_second = TRY(parse_bandwidth(key, value));
    }
    return {};
}

Checked read_boot(Module& module, string_view key, string_view value) {
    if (value != "disk")
        return bad_value(key, value, "is not possible; write \"disk\", or give a kernel instead");
    module.boots_from_disk = true;
    return {};
}

Checked read_irq(Module& module, string_view key, string_view value) {
    u32 irq = parse_number(value).value_or(0);
    if (value != "none" && (irq < 3 || irq > 15))
        return bad_value(key, value,
                         "is no ISA interrupt; write from 3 to 15, or \"none\" to poll");
    module.irq = u8(irq);
    return {};
}

template <Module::Value Module::* field>
Checked read_name(Module& module, string_view key, string_view value) {
    module.*field = Module::Value("{}", value);
    if ((module.*field).view() != value)
        return bad_value(key, value, "is too long; use at most 255 bytes");
    return {};
}

Checked read_trust(Module& module, string_view key, string_view value) {
    if (key == "sockets") {
        module.trust.sockets = u16(TRY(parse_in_range(key, value, 16, CAIRN_MAX_SOCKETS)));
        return {};
    }
    TRY(check_name(key, value));
    (key == "guest" ? module.trusted.guest : module.trust.network_name).append("{}", value);
    return {};
}

/// A guest starts either from a kernel or from its disks.
Checked check_boot(const Module& guest) {
    bool has_kernel = !guest.kernel_name.view().empty();
    if (!guest.boots_from_disk && !has_kernel)
        return problem("kernel", "kernel is missing; add kernel=NAME, or boot=disk");
    if (!guest.boots_from_disk)
        return {};
    if (has_kernel || !guest.initrd_name.view().empty()) {
        string_view key = has_kernel ? "kernel" : "initrd";
        return problem(key,
                       "with boot \"disk\", its own boot loader loads the {}; remove {} or boot",
                       key, key);
    }
    if (!Words(guest.command_line).next().empty())
        return problem("--", "with boot \"disk\", its own boot loader gives the command line; "
                             "move it to that loader's configuration");
    if (guest.disk_count == 0)
        return problem("boot",
                       "boot is \"disk\", but it has no disks{}; add a partition or an image",
                       guest.function_count ? ", and the BIOS drives no assigned device" : "");
    return {};
}

constexpr Key for_driver_vm(string_view name, decltype(Key::read) read) {
    return {.role = Role::driver, .name = name, .read = read, .needs_kernel = true};
}

constexpr Key for_workload(string_view name, decltype(Key::read) read, bool required = false) {
    return {.role = Role::guest,
            .name = name,
            .read = read,
            .required = required,
            .is_for_components = true};
}

constexpr Key all_keys[] = {
    {Role::root, "audit", read_switch<&Module::audits>},
    {Role::root, "allow_no_iommu", read_switch<&Module::allows_no_iommu>},
    {Role::root, "allow_shared_cores", read_switch<&Module::allows_shared_cores>},
    {Role::root, "report", read_switch<&Module::reports>},
    {Role::driver, "name", read_own_name, true},
    {Role::driver, "class", read_class},
    {Role::driver, "id", read_functions},
    {Role::driver, "pci", read_functions},
    {Role::driver, "serves", read_serves},
    {Role::driver, "kernel", read_name<&Module::kernel_name>},
    for_driver_vm("initrd", read_name<&Module::initrd_name>),
    for_driver_vm("memory", read_memory),
    for_driver_vm("start_timeout", read_time<&Module::start_timeout_ms, 3600>),
    {Role::serial, "irq", read_irq},
    {Role::console, "attach", read_name<&Module::name>},
    {Role::network, "name", read_own_name, true},
    {Role::network, "mode", read_network},
    {Role::network, "service", read_network},
    {Role::network, "uplink", read_network},
    {Role::network, "subnet", read_network},
    {Role::network, "vlan", read_network},
    {Role::network, "mtu", read_network},
    {Role::network, "dhcp", read_network},
    {Role::network, "address", read_network},
    {Role::network, "gateway", read_network},
    {Role::network, "dns", read_network},
    {.role = Role::network, .name = "forward", .read = read_network, .is_kept = true},
    for_workload("name", read_own_name, true),
    {Role::guest, "kernel", read_name<&Module::kernel_name>},
    {Role::guest, "initrd", read_name<&Module::initrd_name>},
    for_workload("memory", read_memory),
    {Role::guest, "cpus", read_number<&Module::cpu_count, 1, max_vcpus>},
    for_workload("host_cpus", read_host_cpus),
    for_workload("priority", read_number<&Module::priority, 1, highest_guest_priority>),
    for_workload("budget", read_budget),
    for_workload("period", read_time<&Module::period_ms, 10>),
    for_workload("restart", read_restart),
    for_workload("stop_timeout", read_time<&Module::stop_timeout_ms, 3600>),
    {Role::guest, "manage", read_switch<&Module::manages>},
    {Role::guest, "boot", read_boot},
    {Role::guest, "pci", read_functions},
    {Role::guest, "diskN.partition", read_disk},
    {Role::guest, "diskN.image", read_disk},
    {Role::guest, "diskN.bus", read_disk},
    {Role::guest, "diskN.dma", read_disk},
    {Role::guest, "diskN.read_only", read_disk},
    {Role::guest, "diskN.iops", read_disk},
    {Role::guest, "diskN.bandwidth", read_disk},
    {Role::guest, "nicN.network", read_nic},
    {Role::guest, "nicN.mac", read_nic},
    {Role::guest, "nicN.address", read_nic},
    {Role::guest, "nicN.router", read_nic},
    {Role::guest, "nicN.packets", read_nic},
    {Role::guest, "nicN.bandwidth", read_nic},
    {Role::guest, "network", read_trust},
    {Role::guest, "sockets", read_trust},
    {Role::trusted, "guest", read_trust, true},
    {Role::trusted, "program", read_name<&Module::name>, true},
    {.role = Role::trusted, .name = "connect", .read = read_allow_list, .is_kept = true},
    {.role = Role::trusted, .name = "listen", .read = read_allow_list, .is_kept = true},
    {Role::file, "name", read_name<&Module::name>, true},
};

static_assert(std::size(all_keys) <= max_keys);

}  // namespace

std::span<const Key> keys() {
    return all_keys;
}

bool is_in_name(char character) {
    return (character >= '0' && character <= '9') || (character >= 'a' && character <= 'z') ||
           (character >= 'A' && character <= 'Z') || string_view("-_.").contains(character);
}

Checked check_name(string_view key, string_view value) {
    if (value.size() > max_name_length || string_view("-_.").contains(value[0]) ||
        !std::ranges::all_of(value, is_in_name))
        return bad_value(key, value,
                         "is not allowed; use up to 31 letters, digits, '-', '_' and '.', and "
                         "start with a letter or digit");
    return {};
}

Result<bool, Problem> parse_switch(string_view key, string_view value) {
    if (value != "true" && value != "false")
        return bad_value(key, value, "is not possible; write true or false");
    return value == "true";
}

Result<u64, Problem> parse_bandwidth(string_view key, string_view value) {
    u64 bytes = TRY(parse_size(key, value));
    if (bytes < 4 * KiB || bytes > 1024 * GiB)
        return bad_value(key, value, "is out of range; give from \"4K\" to \"1024G\" a second");
    return bytes;
}

Result<u32, Problem> parse_in_range(string_view key, string_view value, u32 lowest, u32 highest) {
    auto number = parse_number(value);
    if (!number || *number < lowest || *number > highest)
        return bad_value(
            key, value,
            Text<64>("is not possible; write a whole number from {} to {}", lowest, highest));
    return *number;
}

Checked check_keys(const Module& module) {
    if (module.role == Role::component && module.host_cpu_count > 1)
        return problem("host_cpus", "a component has one thread; name one CPU in host_cpus");
    if (module.host_cpu_count > module.cpu_count)
        return problem("host_cpus",
                       "host_cpus names {} CPUs, but cpus is {}; name at most one for each vCPU",
                       module.host_cpu_count, module.cpu_count);
    constexpr string_view drivers[] = {"nvme", "ahci", "e1000", "ixgbe", "virtio-net"};
    if ((module.is_vm() || module.is_workload()) && std::ranges::count(drivers, module.name.view()))
        return name_is_reserved(module.name);
    // A backtrace names a native program by its module's name.
    bool is_native =
        (module.role == Role::component || module.role == Role::driver) && !module.is_vm();
    if (is_native && module.name.view() == "vmm")
        return name_is_reserved(module.name);
    if (module.role == Role::driver)
        TRY(check_driver_keys(module));
    if (module.role == Role::guest)
        TRY(check_boot(module));
    for (size_t number = 0; number < module.disk_count; ++number) {
        const Module::Disk& disk = module.disks[number];
        if (disk.name.view().empty())
            return problem(Text<16>("disk{}", number),
                           "disk {} is neither a partition nor an image; name one", number);
        if (disk.is_image && disk.is_direct)
            return problem(Text<16>("disk{}.dma", number),
                           "disk {} is a RAM disk, which has no DMA; remove dma", number);
    }
    for (size_t number = 0; number < module.nic_count; ++number) {
        if (module.nics[number].network_name.view().empty())
            return problem(Text<16>("nic{}", number), "NIC {} has no network; name one", number);
    }
    return module.role == Role::network ? check_network_keys(module.network) : Checked();
}

Problem unknown_key(Role role, string_view name) {
    Text<400> known;
    for (const Key& key : all_keys) {
        if (key.is_for(role))
            known.append("{}{}", known.view().empty() ? "" : ", ", key.name);
    }
    if (known.view().empty())
        return problem(name, "unknown key \"{}\"; this role has none", printable(name));
    return problem(name, "unknown key \"{}\"; the keys are: {}", printable(name), known);
}

}  // namespace cairn::root
