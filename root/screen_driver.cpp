#include "root/screen_driver.hpp"

#include "root/direct_output.hpp"

namespace cairn::root {
namespace {

/// With page tables for video memory that takes no large pages.
u64 quota_pages() {
    return 48 + boot_info().console.screen.size() / large_page_size;
}

}  // namespace

ScreenDriver::ScreenDriver(Memory& memory, Terminal& terminal, size_t module)
    : memory_(memory), terminal_(terminal),
      service_(memory, terminal,
               {Text<max_name_length>("screen"), "screen", module, quota_pages()}) {
    terminal.add_screen(service_.client(), service_.process());
}

void ScreenDriver::open() {
    service_.open(must(memory_.take(sizeof(ServiceControl)), "make the screen's control"), 1);
    service_.process().set_share(shares::screen);
    if (!has_keyboard_)
        log("screen: there is no PS/2 controller, so nothing can be typed there");
    else if (auto routed = terminal_.route_irq(service_.process(), service_.client(), ps2::irq);
             !routed)
        log("screen: irq {} cannot be used ({}), so the keyboard is polled", ps2::irq,
            routed.error());
    supervise();
}

u64 ScreenDriver::supervise() {
    service_.watch(false);
    if (service_.is_due())
        service_.start([&](Process& process, ServiceStart life) { return furnish(process, life); });
    terminal_.set_screen_given_up(!service_.life().is_alive() && service_.due() == never);
    return service_.due();
}

Result<void> ScreenDriver::furnish(Process& process, ServiceStart life) const {
    const ScreenInfo& screen = boot_info().console.screen;
    ScreenStart& start = *TRY(process.map_start_info<ScreenStart>());
    start.tsc_hz = life.tsc_hz;
    start.screen = screen;
    if (life.life == 1)
        direct::shown().copy(start.text, sizeof(start.text) - 1);
    start.has_keyboard = has_keyboard_;
    if (has_keyboard_) {
        TRY(process.grant_ports(ps2::data_port, 1));
        TRY(process.grant_ports(ps2::command_port, 1));
    }
    return process.map_shared(console_device_address, pages_around({screen.address, screen.size()}),
                              read_write);
}

}  // namespace cairn::root
