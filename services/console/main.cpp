// The console service's event loop.
#include "lib/service.hpp"
#include "services/console/multiplexer.hpp"
#include <cairn/x86.hpp>

namespace cairn {
namespace {

class RealPeers final : public console::Peers {
    void wake(u32 client) override { (void)Semaphore{{selectors::clients + client}}.up(); }

    void ask_root(ManagementRequest request) override {
        must(Portal{{selectors::manage}}.call(std::bit_cast<u64>(request)), "call root");
    }
};

}  // namespace

void component_main(Message*) {
    static RealPeers peers;
    static console::Context context{start_info<ConsoleStart>(),
                                    &console_channel(),
                                    *reinterpret_cast<const SystemStatus*>(link_address),
                                    *reinterpret_cast<console::Lasting*>(lasting_address),
                                    peers,
                                    reinterpret_cast<const NetView*>(NetView::address)};
    static console::Multiplexer multiplexer(context);

    // The rest after each round lets bytes gather, so a guest that writes them one by one does not
    // pay a switch for each.
    const u64 rest = context.start.tsc_hz / 500;
    for (u64 signals = 0;;) {
        u64 deadline = multiplexer.serve(read_tsc(), signals);
        (void)Semaphore{{selectors::timer}}.down(read_tsc() + rest);
        signals = await_event(deadline);
    }
}

}  // namespace cairn
