#include "root/networks.hpp"

#include "root/machine.hpp"
#include "root/network_plan.hpp"

namespace cairn::root {
namespace {

// A VMM has each NIC's channel and, between gaps, its storage. Its disks lie below.
constexpr u64 vmm_area = link_address + 256 * MiB;
constexpr u64 vmm_stride = sizeof(net::Channel) + GuestNic::storage_size + 2 * page_size;

/// Speaks for an end that is dead.
void take_link_down(PhysicalRange channel, const Service& netsvc) {
    if (view_as<net::Channel>(channel).device.speed.exchange(0))
        netsvc.signal();
}

}  // namespace

// Setting up.

void Networks::add_guest(const Module& guest, u32 client) {
    for (const Module::Nic& settings : std::span(guest.nics, guest.nic_count))
        ports_[port_count_++] = {&guest, &settings, client};
    if (guest.trust.program_count != 0)
        socket_clients_[socket_client_count_++].emplace(SocketClient{{memory_, guest}, client});
}

void Networks::add_services(const ModuleList& list, size_t driver_count) {
    modules_ = list.modules();
    for (size_t number = 0; number < modules_.size(); ++number) {
        std::string_view name = modules_[number].network.service;
        auto has_name = [&](auto& instance) { return instance->service.name() == name; };
        if (is_served_by(modules_[number], name) && std::ranges::none_of(instances(), has_name))
            add_instance(number, driver_count);
    }

    auto views = memory_.take(instance_count_ * sizeof(NetView));
    if (!instance_count_ || !views)
        return;
    terminal_.show_networks(*views, instances_[0]->service.client());
    for (size_t number = 0; number < instance_count_; ++number) {
        Instance& instance = *instances_[number];
        instance.view = {views->base + number * sizeof(NetView), sizeof(NetView)};
        plan_service(modules_, instance.service.name(), instance.plan());
    }
}

/// The first of an instance's networks brings the program.
void Networks::add_instance(size_t module, size_t driver_count) {
    const auto& name = modules_[module].network.service;
    std::optional<Instance>& instance = instances_[instance_count_++];
    auto is_ours = [&](Port& port) { return is_served_by(modules_[port.settings->network], name); };
    u64 channels = driver_count + u64(std::ranges::count_if(ports(), is_ours));
    u64 quota_pages = 64 + 3 * channels;
    auto is_client = [&](const SocketClient& sockets) {
        return is_served_by(modules_[sockets.trust.guest().trust.network], name);
    };
    for (auto& sockets : socket_clients())
        quota_pages += is_client(*sockets) ? sockets->trust.netsvc_quota_pages() : 0;

    instance.emplace(memory_, terminal_, Service::Settings{name, "netsvc", module, quota_pages});
    for (auto& sockets : socket_clients())
        sockets->instance = is_client(*sockets) ? &*instance : sockets->instance;
    for (Port& port : ports())
        port.instance = is_ours(port) ? &*instance : port.instance;
}

void Networks::open(Drivers& drivers, size_t service_count) {
    for (auto& instance : instances()) {
        auto created = create_lasting_parts(*instance, drivers, service_count);
        instance->is_open = created.has_value();
        if (!created)
            instance->service.refuse(explain(created.error()));
    }
}

Result<void> Networks::create_lasting_parts(Instance& instance, Drivers& drivers,
                                            size_t service_count) {
    if (instance.view.size == 0)
        return Error::no_memory;
    constexpr u64 offset = offsetof(NetView, control);
    instance.service.open({instance.view.base + offset, instance.view.size - offset},
                          service_count);
    instance.lasting = TRY(memory_.take(NetStart::lasting_size));
    for (Port& port : ports()) {
        if (port.instance == &instance)
            port.channel = TRY(memory_.take(sizeof(net::Channel)));
    }

    // A guest for whose sockets there is no memory is refused, and the others go on without it.
    NetStart& plan = instance.plan();
    for (auto& sockets : socket_clients()) {
        if (sockets->instance == &instance && !sockets->trust.open(modules_)) {
            auto rest =
                std::ranges::remove(std::span(plan.socket_clients, plan.socket_client_count),
                                    sockets->trust.guest().name.view(),
                                    [](auto& client) { return client.guest.view(); });
            plan.socket_client_count -= u16(rest.size());
        }
    }

    NetStart::Network* planned = plan.networks;
    for (const Module& network : modules_) {
        if (!is_served_by(network, instance.service.name()))
            continue;
        if (Driver* driver = find_uplink(drivers, network))
            planned->uplink = TRY(join(instance, *driver));
        ++planned;
    }
    return {};
}

/// Two networks can name one NIC in different words, which only the machine shows.
Driver* Networks::find_uplink(Drivers& drivers, const Module& network) const {
    if (network.network.mode == NetStart::Mode::internal)
        return nullptr;
    auto go_without = [&](std::string_view cause) {
        log("network {}: its guests reach only each other: {}", network.name, cause);
        return nullptr;
    };
    Driver* driver = drivers.uplink_of(network);
    if (!driver)
        return go_without(Text<128>(
            "no driver has found {}{}; check uplink, and the drivers' lines",
            network.network.uplink.view().empty() ? "a NIC" : "the NIC ", network.network.uplink));
    if (!driver->is_open())
        return go_without("its NIC's driver is refused");
    // The NIC goes to the service of the first network that names it.
    const Module* first = nullptr;
    for (const Module& earlier : std::span(modules_.data(), &network)) {
        if (drivers.uplink_of(earlier) != driver)
            continue;
        first = first ? first : &earlier;
        if (!is_served_by(earlier, first->network.service))
            continue;
        if (auto shared = check_sharing(earlier, network); !shared)
            return go_without(shared.error().message);
    }
    return driver;
}

/// Returns the uplink's number.
Result<u8> Networks::join(Instance& instance, Driver& driver) {
    NetStart& plan = instance.plan();
    auto* end = instance.uplinks + plan.uplink_count;
    auto* uplink = std::ranges::find(instance.uplinks, end, &driver, &Uplink::driver);
    if (uplink == end) {
        *uplink = {&driver, TRY(memory_.take(sizeof(net::Channel)))};
        TRY(driver.serve({.channel = uplink->channel, .wakeup = instance.service.wakeup()}));
        plan.uplinks[plan.uplink_count++] = Name::of(driver.service().name());
    }
    return u8(uplink - instance.uplinks);
}

// Netsvc.

u64 Networks::supervise() {
    u64 due = never;
    for (auto& instance : instances()) {
        Service& service = instance->service;
        if (!instance->is_open) {
            if (service.is_due())
                service.refuse("its networks could not be set up at boot");
            continue;
        }
        for (auto [driver, channel] : std::span(instance->uplinks, instance->plan().uplink_count)) {
            if (!driver->service().life().is_alive())
                take_link_down(channel, service);
        }
        service.watch(false);
        auto prepare = [&](Process& process, ServiceStart common) {
            return furnish(*instance, process, common);
        };
        if (service.is_due() && service.start(prepare))
            log("{}: started", service.name());
        due = std::min(due, service.due());
    }
    return due;
}

Result<void> Networks::furnish(Instance& instance, Process& process, ServiceStart common) {
    NetStart& start = *TRY(process.map_start_info<NetStart>());
    start = instance.plan();
    start.service = common;
    if (!fill_random(start.seed)) {
        log("{}: the CPU has no random numbers, so its ports and hashes can be guessed",
            process.name());
        for (size_t offset = 0; offset < sizeof(start.seed); offset += sizeof(u64))
            std::ranges::copy(std::bit_cast<std::array<u8, 8>>(read_tsc()), start.seed + offset);
    }
    TRY(process.map_shared(lasting_address, instance.lasting, read_write));

    for (u64 number = 0; number < start.uplink_count; ++number) {
        auto [driver, channel] = instance.uplinks[number];
        TRY(process.map_shared(NetStart::uplink_channel(number), channel, read_write));
        TRY(process.grant(driver->service().wakeup(), NetStart::drivers + number, Rights::up,
                          net_badge));
    }
    for (u64 number = 0; const Port& port : ports()) {
        if (port.instance != &instance)
            continue;
        TRY(process.map_shared(NetStart::port_channel(number), port.channel, read_write));
        TRY(process.grant(terminal_.wakeup(port.client), selectors::clients + number++, Rights::up,
                          net_badge));
    }
    for (u64 number = 0; auto& sockets : socket_clients()) {
        if (sockets->instance != &instance || !sockets->trust.is_open())
            continue;
        TRY(sockets->trust.furnish(process, number, start.socket_clients[number]));
        TRY(process.grant(terminal_.wakeup(sockets->client), NetStart::socket_vmms + number++,
                          Rights::up, net_badge));
    }
    return {};
}

void Networks::shut_down() {
    for_each_service([](Service& service) { service.destroy(); });
}

// Guests.

std::span<Networks::Port> Networks::ports_of(const Module& guest) {
    return {std::ranges::find(ports(), &guest, &Port::guest), guest.nic_count};
}

Networks::SocketClient* Networks::sockets_of(const Module& guest) {
    for (auto& sockets : socket_clients()) {
        if (&sockets->trust.guest() == &guest)
            return &*sockets;
    }
    return nullptr;
}

/// Among those that its instance is told of.
u64 Networks::number_of(const SocketClient& sockets) {
    u64 number = 0;
    for (auto* other = socket_clients_; &**other != &sockets; ++other)
        number += (*other)->instance == sockets.instance && (*other)->trust.is_open();
    return number;
}

Result<void, std::string_view> Networks::check(const Module& guest) {
    auto is_served = [](const auto& user) { return user.instance && user.instance->is_open; };
    SocketClient* sockets = sockets_of(guest);
    if (!std::ranges::all_of(ports_of(guest), is_served) || (sockets && !is_served(*sockets)))
        return std::string_view("one of its networks is refused; mend that");
    if (sockets && !sockets->trust.is_open())
        return std::string_view("the machine had no memory left for its sockets; set sockets "
                                "lower, or add memory");
    return {};
}

Result<void> Networks::connect(const Module& guest, Process& vmm, GuestStart& start) {
    for (Port& port : ports_of(guest)) {
        u64 number = start.nic_count++, channel = vmm_area + number * vmm_stride;
        GuestNic& given = start.nics[number];
        given = {.channel = {channel, port.channel.size},
                 .storage = {channel + port.channel.size + page_size, GuestNic::storage_size},
                 .mac = port.settings->mac,
                 .mtu = modules_[port.settings->network].network.mtu};
        TRY(vmm.map_shared(channel, port.channel, read_write));
        TRY(vmm.map_private(given.storage.address, given.storage.size, read_write));
        auto earlier = std::ranges::count(ports().data(), &port, port.instance, &Port::instance);
        TRY(vmm.grant(port.instance->service.wakeup(), selectors::clients + number, Rights::up,
                      client_badge(u64(earlier))));
    }
    if (SocketClient* sockets = sockets_of(guest)) {
        TRY(sockets->trust.connect(vmm, start.trust));
        TRY(vmm.grant(sockets->instance->service.wakeup(), selectors::clients, Rights::up,
                      client_badge(sockets->instance->plan().port_count + number_of(*sockets))));
    }
    return {};
}

void Networks::end(const Module& guest) {
    for (const Port& port : ports_of(guest))
        take_link_down(port.channel, port.instance->service);
    if (SocketClient* sockets = sockets_of(guest)) {
        sockets->trust.end();
        sockets->instance->service.signal();
    }
}

bool Networks::is_settled(const Module& guest) {
    SocketClient* sockets = sockets_of(guest);
    return !sockets || sockets->trust.is_forgotten() ||
           !sockets->instance->service.life().is_alive();
}

void Networks::wipe(const Module& guest) {
    if (SocketClient* sockets = sockets_of(guest))
        sockets->trust.wipe();
}

}  // namespace cairn::root
