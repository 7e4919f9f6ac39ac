#include "root/drivers.hpp"

#include "root/machine.hpp"

namespace cairn::root {
namespace {

constexpr u64 shutdown_patience_ms = 60'000;

/// `instance` counts the functions that match the module.
Text<max_name_length> instance_name(const Module& module, unsigned instance) {
    Text<max_name_length> name("{}", module.name);
    if (instance)
        name.append("/{}", instance);
    return name;
}

/// Whether the module is a network that asks for this NIC.
bool wants(const Module& module, std::string_view name, Device device, bool is_first_nic) {
    std::string_view uplink = module.network.uplink;
    if (module.role != Role::network || module.problem ||
        module.network.mode == NetStart::Mode::internal)
        return false;
    return uplink.empty() ? is_first_nic : uplink == name || uplink == pci_name(device).view();
}

}  // namespace

void Drivers::match(Memory& memory, Terminal& terminal, Devices& devices, const ModuleList& list) {
    std::span<const Module> modules = list.modules();
    u8 instances[max_modules] = {};
    bool has_seen_nic = false, has_seen_disk = false;
    for (pci::Entry& function : devices.inventory().all()) {
        const Module* module = pci::driver_for(function, modules);
        if (!module)
            continue;
        has_seen_disk |= module->serves == Protocol::block;
        if (function.owner && (module->is_driver_vm() || module->function_count))
            log("{}: device {} is given to {}", module->name, pci_name(function.device),
                function.owner->title());
        if (function.owner)
            continue;
        size_t number = size_t(module - modules.data());
        auto name = instance_name(*module, instances[number]++);
        bool is_nic = module->serves == Protocol::net;
        bool is_first_nic = is_nic && !std::exchange(has_seen_nic, true);
        auto wants_it = [&](auto& it) { return wants(it, name, function.device, is_first_nic); };
        if (is_nic && std::ranges::none_of(modules, wants_it))
            log("{}: no network uses device {}", name, pci_name(function.device));
        else if (count_ == max_controllers)
            log("device {} gets no driver: at most {} can have one; name those that you need with "
                "pci= on their drivers' lines, or turn others off in the firmware",
                pci_name(function.device), max_controllers);
        else
            slots_[count_++].emplace(memory, terminal, devices, function, *module, number, name);
    }
    for (size_t number = 0; number < modules.size(); ++number) {
        // An image carries all native drivers, and a network that gets no NIC says so itself.
        const Module& module = modules[number];
        bool is_missed = module.is_driver_vm() || module.function_count ||
                         (module.serves != Protocol::net && !has_seen_disk);
        if (module.role == Role::driver && !module.problem && !instances[number] && is_missed)
            log("{}: this machine has no device for it", module.name);
    }
}

/// If a network asks for the machine's first NIC, `match` has kept that one.
Driver* Drivers::uplink_of(const Module& network) {
    for (bool is_first = true; auto& driver : all()) {
        if (driver->module().serves == Protocol::net &&
            wants(network, driver->service().name(), driver->device(),
                  std::exchange(is_first, false)))
            return &*driver;
    }
    return nullptr;
}

u64 Drivers::supervise() {
    u64 due = never;
    for (auto& driver : all())
        due = std::min(due, driver->supervise());
    return due;
}

void Drivers::shut_down() {
    for (auto& driver : all())
        driver->ask_to_finish();
    for (auto& driver : all()) {
        if (!wait_until(milliseconds(shutdown_patience_ms),
                        [&] { return driver->advance_finish(); }))
            log("{}: it did not shut its device down in time", driver->service().name());
        driver->shut_down();
    }
}

}  // namespace cairn::root
