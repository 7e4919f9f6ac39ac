#include "root/network_plan.hpp"

#include "lib/address_text.hpp"
#include "root/network_keys.hpp"

namespace cairn::root {
namespace {

using std::string_view;
using Mode = NetStart::Mode;

/// Guests get addresses from this one on, which leaves the lowest to be given by hand.
constexpr u32 first_lease = 10;

bool is_usable(const Module& module, Role role) {
    return module.role == role && !module.problem;
}

/// Calls `visit(guest, NIC)` for the NICs on a network. Refused guests' count too: their addresses
/// must not go to others.
void for_each_nic(auto modules, const Module& network, auto visit) {
    for (auto& guest : modules) {
        for (auto& nic : std::span(guest.nics, guest.nic_count)) {
            if (nic.network_name.view() == network.name.view())
                visit(guest, nic);
        }
    }
}

void for_each_forward(const Module& network, auto visit) {
    for (string_view list = network.network.forwards; !list.empty();)
        visit(*take_forward(list));
}

/// The named guest's first NIC on a network, unless the guest is refused.
const Module::Nic* find_nic(std::span<const Module> modules, const Module& network,
                            string_view name) {
    for (const Module& guest : modules) {
        for (const Module::Nic& nic : std::span(guest.nics, guest.problem ? 0 : guest.nic_count)) {
            if (guest.name.view() == name && nic.network_name.view() == network.name.view())
                return &nic;
        }
    }
    return nullptr;
}

/// A forward to a guest that is refused leads nowhere, and the network still runs.
Checked check_forwards(std::span<const Module> modules, const Module& network) {
    auto is_refused = [&](string_view name) {
        return std::ranges::any_of(modules, [&](const Module& module) {
            return module.role == Role::guest && module.problem && module.name.view() == name;
        });
    };
    for (string_view rest = network.network.forwards; !rest.empty();) {
        Forward forward = *take_forward(rest);
        const Module::Nic* nic = find_nic(modules, network, forward.guest);
        if (!nic && !is_refused(forward.guest))
            return problem("forward",
                           "forward: no guest \"{}\" has a NIC on it; add one, or "
                           "correct the name",
                           printable(forward.guest));
        if (nic && !nic->address && !network.network.serves_dhcp())
            return problem("forward",
                           "forward: without DHCP, guest \"{}\" needs an address; give "
                           "its NIC one",
                           forward.guest);
        for (string_view later = rest; !later.empty();) {
            Forward other = *take_forward(later);
            if (other.protocol == forward.protocol && other.outside == forward.outside)
                return problem("forward", "port {} is forwarded twice; remove one", other.outside);
        }
    }
    return {};
}

Checked check_overlap(const Module& earlier, const Module::Network& network) {
    const Module::Network& other = earlier.network;
    if (network.subnet.overlaps(other.subnet) || network.subnet.overlaps(other.address))
        return problem("subnet", "subnet {} overlaps network \"{}\"; choose another subnet",
                       text_of(network.subnet), earlier.name);
    if (network.address.overlaps(other.subnet))
        return problem("address",
                       "address {} overlaps the subnet of network \"{}\"; give that "
                       "another",
                       text_of(network.address), earlier.name);
    if ((network.mode == Mode::nat && other.subnet.has_host(network.dns)) ||
        (other.mode == Mode::nat && network.subnet.has_host(other.dns)))
        return problem("dns",
                       "this network and \"{}\" cannot reach each other, yet one has the other's "
                       "dns; choose another server or subnet",
                       earlier.name);
    return {};
}

/// FNV-1a of the names, as a locally administered address. Changing this changes users' addresses.
Mac default_mac(const Module& guest, const Module::Nic& nic) {
    auto twins = std::count_if(guest.nics, &nic, [&](const Module::Nic& other) {
        return other.network_name.view() == nic.network_name.view();
    });
    Text<80> names("{}/{}/{}", guest.name, nic.network_name, twins);
    u64 hash = 0xcbf2'9ce4'8422'2325;
    for (u8 byte : bytes_of(names))
        hash = (hash ^ byte) * 0x100'0000'01b3;
    hash ^= hash >> 40;
    return {{0x02, u8(hash >> 32), u8(hash >> 24), u8(hash >> 16), u8(hash >> 8), u8(hash)}};
}

bool is_bridge_to(const Module::Network& bridge, const Module::Network& other) {
    return bridge.mode == Mode::bridge && bridge.uplink.view() == other.uplink.view() &&
           bridge.vlan == other.vlan;
}

Checked plan_nic(std::span<Module> modules, Module& guest, Module::Nic& nic) {
    auto key = [&](string_view name) { return Text<16>("nic{}.{}", &nic - guest.nics, name); };
    auto has_name = [&](const Module& module) {
        return module.role == Role::network && module.name.view() == nic.network_name.view();
    };
    auto found = std::ranges::find_if(modules, has_name);
    if (found == modules.end())
        return problem(key("network"), "there is no network \"{}\"; add it, or correct the name",
                       nic.network_name);
    if (found->problem)
        return problem(key("network"), "network \"{}\" is refused; mend that", nic.network_name);
    nic.network = size_t(found - modules.begin());

    const Prefix& subnet = found->network.subnet;
    if (nic.address && subnet.address && !subnet.has_host(nic.address))
        return problem(key("address"),
                       "address {} is no host's in the subnet {} of network "
                       "\"{}\"; choose one there, or set the network's subnet",
                       text_of(nic.address), text_of(subnet), found->name);
    for (const Module& other : modules) {
        if (nic.address && is_usable(other, Role::network) &&
            other.network.address.address == nic.address &&
            is_bridge_to(found->network, other.network))
            return problem(key("address"),
                           "address {} is that of network \"{}\" on the uplink; choose another",
                           text_of(nic.address), other.name);
    }
    if (nic.mac == Mac{})
        nic.mac = default_mac(guest, nic);

    Checked outcome;
    for_each_nic(modules, *found, [&](const Module& owner, const Module::Nic& other) {
        if (&other >= &nic || owner.problem)
            return;
        if (other.mac == nic.mac)
            outcome = problem(key("mac"), "guest \"{}\" already has mac {} there; choose another",
                              owner.name, text_of(nic.mac));
        if (nic.address && other.address == nic.address)
            outcome = problem(key("address"),
                              "guest \"{}\" already has address {} there; choose "
                              "another",
                              owner.name, text_of(nic.address));
    });
    return outcome;
}

bool is_of_a_nic(std::span<const Module> modules, const Module& network, Ipv4 address) {
    bool is_found = false;
    for_each_nic(modules, network,
                 [&](auto&, const Module::Nic& nic) { is_found |= nic.address == address; });
    return is_found;
}

/// The first that nobody on the network has, from this offset on and then from the start.
std::optional<Ipv4> free_address(std::span<const Module> modules, const Module& module, u32 from) {
    const Module::Network& network = module.network;
    u32 size = ~network.subnet.mask() + 1;
    for (u32 step = 0; step < size; ++step) {
        Ipv4 address{network.subnet.first().value + (from + step) % size};
        bool is_taken = address == network.subnet.address || address == network.gateway ||
                        address == network.dns || is_of_a_nic(modules, module, address);
        if (!is_taken && network.subnet.has_host(address))
            return address;
    }
    return std::nullopt;
}

/// Without a router, guests have only their own addresses. A refused one may have meant to have it.
Checked check_somebody_has(std::span<const Module> modules, const Module& network, string_view key,
                           Ipv4 address) {
    bool is_found = !network.network.serves_dhcp() || !network.network.subnet.has_host(address);
    for_each_nic(modules, network, [&](const Module& guest, const Module::Nic& nic) {
        is_found |= guest.problem || nic.is_router || nic.address == address;
    });
    if (!is_found)
        return problem(key, "no guest there has the address {}; give it to a NIC, or remove {}",
                       text_of(address), key);
    return {};
}

}  // namespace

Checked plan_network(std::span<Module> modules, size_t index) {
    Module& module = modules[index];
    Module::Network& network = module.network;
    unsigned place = 0, networks = 0, services = 0, forwards = 0;
    for (size_t at = 0; at <= index; ++at) {
        const Module& other = modules[at];
        place += other.role == Role::network && at != index;
        if (!is_usable(other, Role::network))
            continue;
        ++networks;
        services += std::ranges::none_of(modules.first(at), [&](const Module& earlier) {
            return is_served_by(earlier, other.network.service);
        });
        for_each_forward(other, [&](auto) { ++forwards; });
    }
    if (networks > max_networks)
        return problem("", "there are too many networks; use at most {}", max_networks);
    if (services > max_net_services)
        return problem("service", "there are too many services; use at most {}", max_net_services);
    if (forwards > max_forwards)
        return problem("forward", "the system has too many forwards; use at most {}", max_forwards);

    if (!network.subnet.address && network.has_gateway())
        network.subnet = {{u32{10} << 24 | u8(100 + place) << 16}, 24};
    if (network.subnet.overlaps(network.address))
        return problem("address", "address {} overlaps the guests' subnet {}; set another subnet",
                       text_of(network.address), text_of(network.subnet));
    if (network.mode == Mode::internal && network.gateway &&
        !network.subnet.has_host(network.gateway))
        return problem("gateway",
                       "gateway {} is no host's in the subnet {}; correct one of the two",
                       text_of(network.gateway), text_of(network.subnet));

    for (const Module& earlier : modules.first(index)) {
        if (is_served_by(earlier, network.service) && earlier.network.has_gateway() &&
            network.has_gateway())
            TRY(check_overlap(earlier, network));
        if (is_usable(earlier, Role::network) && earlier.network.mode != Mode::internal &&
            network.mode != Mode::internal &&
            earlier.network.uplink.view() == network.uplink.view())
            TRY(check_sharing(earlier, module));
    }
    return check_forwards(modules, module);
}

Checked check_sharing(const Module& earlier, const Module& later) {
    const Module::Network &first = earlier.network, &second = later.network;
    if (first.service.view() != second.service.view())
        return problem("service",
                       "network \"{}\" has the same NIC in another service; give both "
                       "one service, or each its own uplink",
                       earlier.name);
    if (first.vlan != second.vlan || first.mode != second.mode)
        return {};
    if (first.mode == Mode::bridge)
        return problem("mode",
                       "network \"{}\" already bridges this NIC; give one of the two "
                       "another vlan or uplink",
                       earlier.name);
    if (first.address != second.address || first.gateway != second.gateway ||
        first.dns != second.dns)
        return problem("address",
                       "it shares its side on the uplink with network \"{}\"; give both "
                       "the same address, gateway and dns",
                       earlier.name);
    Checked outcome;
    for_each_forward(earlier, [&](Forward taken) {
        for_each_forward(later, [&](Forward wanted) {
            if (taken.protocol == wanted.protocol && taken.outside == wanted.outside)
                outcome = problem("forward",
                                  "network \"{}\" already forwards port {} of this "
                                  "uplink; choose another",
                                  earlier.name, taken.outside);
        });
    });
    return outcome;
}

Checked plan_nics(std::span<Module> modules, size_t index) {
    Module& guest = modules[index];
    if (!guest.nic_count)
        return {};
    size_t total = 0;
    for (const Module& other : modules.first(index + 1))
        total += other.problem ? 0 : other.nic_count;
    if (total > max_nics)
        return problem("nic0", "the system has too many NICs; use at most {}", max_nics);
    for (Module::Nic& nic : std::span(guest.nics, guest.nic_count))
        TRY(plan_nic(modules, guest, nic));
    return {};
}

Checked plan_addresses(std::span<Module> modules, size_t index) {
    const Module& module = modules[index];
    Module::Network& network = modules[index].network;
    if (!network.has_gateway())
        return {};
    bool is_full = false;
    auto give = [&](Ipv4& address, u32 from) {
        auto found = free_address(modules, module, from);
        is_full |= !found;
        address = found.value_or(address);
    };
    give(network.subnet.address, 1);
    bool lacks_router = network.mode == Mode::internal && network.gateway &&
                        !is_of_a_nic(modules, module, network.gateway);
    for_each_nic(modules, module, [&](auto&, Module::Nic& nic) {
        if (!nic.address && nic.is_router && std::exchange(lacks_router, false))
            nic.address = network.gateway;
        if (!nic.address && network.serves_dhcp())
            give(nic.address, first_lease);
        if (nic.is_router && network.mode == Mode::internal && !network.gateway)
            network.gateway = nic.address;
    });
    if (is_full)
        return problem("subnet", "its subnet has too few addresses for netsvc and all NICs; choose "
                                 "a larger one");
    TRY(check_somebody_has(modules, module, "gateway", network.gateway));
    return check_somebody_has(modules, module, "dns", network.dns);
}

bool is_served_by(const Module& module, string_view service) {
    return is_usable(module, Role::network) && module.network.service.view() == service;
}

void plan_service(std::span<const Module> modules, string_view service, NetStart& start) {
    auto number_of = [&](size_t module) {
        auto is_ours = [&](const Module& other) { return is_served_by(other, service); };
        return u8(std::ranges::count_if(modules.first(module), is_ours));
    };
    for (const Module& guest : modules) {
        for (u8 number = 0; is_usable(guest, Role::guest) && number < guest.nic_count; ++number) {
            const Module::Nic& nic = guest.nics[number];
            if (is_served_by(modules[nic.network], service))
                start.ports[start.port_count++] = {Name::of(guest.name),
                                                   number,
                                                   number_of(nic.network),
                                                   nic.is_router,
                                                   nic.mac,
                                                   nic.address,
                                                   nic.frames_per_second,
                                                   nic.bytes_per_second};
        }
        if (const Module::Trust& trust = guest.trust;
            is_usable(guest, Role::guest) && is_served_by(modules[trust.network], service))
            start.socket_clients[start.socket_client_count++] = {
                Name::of(guest.name), number_of(trust.network), trust.sockets, trust.program_count};
    }

    std::span ports(start.ports, start.port_count);
    for (const Module& module : modules) {
        if (!is_served_by(module, service))
            continue;
        const Module::Network& network = module.network;
        for_each_forward(module, [&](Forward forward) {
            auto port = std::ranges::find_if(ports, [&](const NetStart::Port& it) {
                return it.network == start.network_count && it.guest.view() == forward.guest;
            });
            if (port != ports.end())
                start.forwards[start.forward_count++] = {forward.protocol, u8(port - ports.begin()),
                                                         forward.outside, forward.inside};
        });
        start.networks[start.network_count++] = {.name = Name::of(module.name),
                                                 .mode = network.mode,
                                                 .uplink = NetStart::Network::no_uplink,
                                                 .vlan = network.vlan,
                                                 .mtu = network.mtu,
                                                 .serves_dhcp = network.serves_dhcp(),
                                                 .subnet = network.has_gateway() ? network.subnet
                                                                                 : Prefix{},
                                                 .address = network.address,
                                                 .gateway = network.gateway,
                                                 .dns = network.dns};
    }
}

}  // namespace cairn::root
