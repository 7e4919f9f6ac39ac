// The block service's event loop.
#include "lib/service.hpp"
#include "services/blksvc/service.hpp"
#include <cairn/x86.hpp>

namespace cairn {
namespace {

class RealPeers final : public blksvc::Peers {
    void wake_client(u32 disk) override { (void)Semaphore{{selectors::clients + disk}}.up(); }

    void wake_driver(u32 controller) override {
        (void)Semaphore{{BlockStart::controllers + controller}}.up();
    }
};

}  // namespace

void component_main(Message*) {
    log_to_console();
    using Place = blksvc::Controllers::value_type;
    static_assert(sizeof(Place) <= BlockStart::storage_per_controller);
    size_t count = start_info<BlockStart>().controller_count;
    auto* room = new (reinterpret_cast<void*>(BlockStart::storage_address)) Place[count];
    static RealPeers peers;
    static blksvc::Service service(
        {start_info<BlockStart>(), control<BlockControl>(),
         reinterpret_cast<block::Channel*>(BlockStart::disk_channel(0)),
         reinterpret_cast<block::Channel*>(BlockStart::controller_channel(0)), peers},
        {room, count}, read_tsc());

    for (u64 signals = all_signals; !control<ServiceControl>().shuts_down;)
        signals = await_event(service.serve(read_tsc(), signals));
    finish(Ending::powered_off);
}

}  // namespace cairn
