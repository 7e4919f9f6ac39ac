// The network service's event loop.
#include "lib/service.hpp"
#include "services/netsvc/service.hpp"
#include "services/netsvc/sockets/namespace.hpp"
#include <cairn/x86.hpp>

namespace cairn {
namespace {

class RealPeers final : public netsvc::Peers {
    void wake_port(u32 port) override { (void)Semaphore{{selectors::clients + port}}.up(); }
    void wake_uplink(u32 uplink) override { (void)Semaphore{{NetStart::drivers + uplink}}.up(); }
    void wake_socket_client(u32 client) override {
        (void)Semaphore{{NetStart::socket_vmms + client}}.up();
    }

    netsvc::Gateway& make_gateway(const netsvc::GatewayContext& context, u64 now) override {
        return netsvc::start_gateway(context, now, netsvc::start_sockets);
    }
};

}  // namespace

void component_main(Message*) {
    log_to_console();
    static RealPeers peers;
    static netsvc::Service service(
        {start_info<NetStart>(), control<NetControl>(),
         reinterpret_cast<net::Channel*>(NetStart::port_channel(0)),
         reinterpret_cast<net::Channel*>(NetStart::uplink_channel(0)),
         std::span<u8, NetStart::lasting_size>(reinterpret_cast<u8*>(lasting_address),
                                               NetStart::lasting_size),
         peers},
        read_tsc());

    for (u64 signals = all_signals; !control<ServiceControl>().shuts_down;)
        signals = await_event(service.serve(read_tsc(), signals));
    finish(Ending::powered_off);
}

}  // namespace cairn
