// The instances of netsvc, and the channels that join them to NICs' drivers and to guests' VMMs.
#pragma once

#include "root/drivers.hpp"
#include "root/trust.hpp"

namespace cairn::root {

/// No guest's RAM is shown to netsvc or a NIC, so nothing has to drain when one of them ends.
class Networks {
public:
    /// The most that a NIC's page tables need for its channel.
    static constexpr u64 table_pages = 8;

    Networks(Memory& memory, Terminal& terminal) : memory_(memory), terminal_(terminal) {}

    /// These two come before the terminal is opened, and the second after the last guest.
    void add_guest(const Module& guest, u32 client);
    void add_services(const ModuleList& list, size_t driver_count);

    /// Sets up what outlives netsvc, once the drivers are open.
    void open(Drivers& drivers, size_t service_count);

    /// Does what is due. Returns when to call again, in milliseconds, if nothing happens before.
    u64 supervise();

    /// Whether a guest's channels are there. It needs no running netsvc.
    Result<void, std::string_view> check(const Module& guest);

    /// Gives a new VMM its channels.
    Result<void> connect(const Module& guest, Process& vmm, GuestStart& start);

    /// Takes a guest's links down and has its sockets forgotten, when its VMM has ended.
    void end(const Module& guest);

    /// Whether netsvc is done with that life's sockets. Until then, `wipe` could change their data.
    bool is_settled(const Module& guest);

    /// Leaves nothing of those sockets' data for the next life.
    void wipe(const Module& guest);

    void shut_down();

    void for_each_service(auto visit) {
        for (auto& instance : instances())
            visit(instance->service);
    }

private:
    struct Uplink {
        Driver* driver;
        PhysicalRange channel;
    };

    struct Instance {
        Instance(Memory& memory, Terminal& terminal, const Service::Settings& settings)
            : service(memory, terminal, settings) {}

        NetStart& plan() const { return view_as<NetView>(view).plan; }

        Service service;
        PhysicalRange view{}, lasting{};
        Uplink uplinks[max_controllers] = {};
        bool is_open = false;
    };

    struct Port {
        const Module* guest;
        const Module::Nic* settings;
        u32 client;
        Instance* instance;
        PhysicalRange channel;
    };

    struct SocketClient {
        Trust trust;
        u32 client;
        Instance* instance;
    };

    std::span<std::optional<Instance>> instances() { return {instances_, instance_count_}; }
    std::span<Port> ports() { return {ports_, port_count_}; }
    std::span<Port> ports_of(const Module& guest);
    std::span<std::optional<SocketClient>> socket_clients() {
        return {socket_clients_, socket_client_count_};
    }
    SocketClient* sockets_of(const Module& guest);
    u64 number_of(const SocketClient& sockets);

    void add_instance(size_t module, size_t driver_count);
    Driver* find_uplink(Drivers& drivers, const Module& network) const;
    Result<void> create_lasting_parts(Instance& instance, Drivers& drivers, size_t service_count);
    Result<u8> join(Instance& instance, Driver& driver);
    Result<void> furnish(Instance& instance, Process& process, ServiceStart common);

    Memory& memory_;
    Terminal& terminal_;
    std::span<const Module> modules_;
    std::optional<Instance> instances_[max_net_services];
    size_t instance_count_ = 0;
    Port ports_[max_nics] = {};
    size_t port_count_ = 0;
    std::optional<SocketClient> socket_clients_[max_guests];
    size_t socket_client_count_ = 0;
};

}  // namespace cairn::root
