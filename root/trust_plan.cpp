#include "root/trust_plan.hpp"

#include <cairn/trusted.hpp>

namespace cairn::root {
namespace {

using std::string_view;

constexpr u64 max_listed_files = 4096;

bool is_program_of(const Module& module, string_view guest) {
    return module.role == Role::trusted && module.trusted.guest.view() == guest;
}

/// By these a guest's data could leave, or its code be changed, without its VMM's knowledge.
Checked check_devices(const Module& guest) {
    if (guest.nic_count != 0)
        return problem("nic0", "a NIC would give all of its programs the network, not just the "
                               "trusted ones; remove its NICs, and use listen in place of forward");
    if (guest.function_count != 0)
        return problem("pci", "an assigned device could change its trusted programs' code by DMA; "
                              "remove pci, or give the device to another guest");
    for (size_t number = 0; number < guest.disk_count; ++number) {
        if (guest.disks[number].is_direct)
            return problem(Text<16>("disk{}.dma", number),
                           "with dma \"direct\", disk {} could change its trusted programs' code; "
                           "write \"bounce\"",
                           number);
    }
    return {};
}

Result<size_t, Problem> find_network(std::span<const Module> modules, string_view name) {
    auto is_nat = [](const Module& module) { return module.network.mode == NetStart::Mode::nat; };
    auto found = std::ranges::find_if(modules, [&](const Module& module) {
        return module.role == Role::network &&
               (name.empty() ? is_nat(module) : module.name.view() == name);
    });
    if (found == modules.end() && name.empty())
        return problem("network", "its trusted programs need a NAT network; add \"module2 "
                                  "/cairn/netsvc network name=outside\"");
    if (found == modules.end())
        return problem("network", "there is no network \"{}\"; add it, or correct the name", name);
    if (found->problem)
        return problem("network", "network \"{}\" is refused; mend that", found->name);
    if (!is_nat(*found))
        return problem("network",
                       "network \"{}\" gives trusted programs no address; name one with mode "
                       "\"nat\"",
                       name);
    return size_t(found - modules.begin());
}

}  // namespace

Checked plan_program(std::span<Module> modules, size_t index) {
    const Module& program = modules[index];
    string_view guest = program.trusted.guest;
    if (program.size % sizeof(ListedFile) != 0)
        return problem("",
                       "the file's {} bytes are no list of hashes, which has {} for each; check "
                       "its path, and have cairn build make it",
                       program.size, sizeof(ListedFile));
    if (program.size > max_listed_files * sizeof(ListedFile))
        return problem("", "it lists {} files; list at most {}", program.size / sizeof(ListedFile),
                       max_listed_files);
    if (std::ranges::none_of(modules, [&](const Module& module) {
            return module.role == Role::guest && module.name.view() == guest;
        }))
        return problem("guest", "there is no guest \"{}\"; add it, or correct the name", guest);

    size_t programs = 1, hosts = program.trusted.host_count;
    for (const Module& earlier : modules.first(index)) {
        if (!is_program_of(earlier, guest) || earlier.problem)
            continue;
        if (earlier.name.view() == program.name.view())
            return problem("program", "guest \"{}\" already trusts it; join the two", guest);
        ++programs;
        hosts += earlier.trusted.host_count;
    }
    if (programs > max_guest_programs)
        return problem("", "guest \"{}\" has too many programs; trust at most {}", guest,
                       max_guest_programs);
    if (hosts > Policy::max_hosts)
        return problem("connect",
                       "guest \"{}\" has too many entries with host names; use at most {} in all",
                       guest, Policy::max_hosts);
    return {};
}

Checked plan_trust(std::span<Module> modules, size_t index) {
    Module& guest = modules[index];
    Module::Trust& trust = guest.trust;
    for (size_t number = 0; number < modules.size(); ++number) {
        const Module& program = modules[number];
        if (!is_program_of(program, guest.name))
            continue;
        if (program.problem)
            return problem("", "its trusted program \"{}\" is refused; mend that",
                           printable(program.name));
        trust.programs[trust.program_count++] = u16(number);
    }

    if (trust.program_count == 0) {
        string_view key = trust.sockets ? "sockets" : "network";
        if (trust.sockets || !trust.network_name.view().empty())
            return problem(key, "{} has no meaning without trusted programs; add one, or remove it",
                           key);
        return {};
    }
    TRY(check_devices(guest));
    trust.network = TRY(find_network(modules, trust.network_name));
    trust.sockets = trust.sockets ? trust.sockets : Module::Trust::default_sockets;
    return {};
}

}  // namespace cairn::root
