#include "drivers/ahci/driver.hpp"

#include "lib/log.hpp"

namespace cairn::ahci {
namespace {

constexpr u64 watch_interval = 500 * Waiter::millisecond;

/// Blksvc goes on without all of a controller's disks after 30 s, so no one of them gets that long.
constexpr u64 start_timeout = 25 * Waiter::second;

/// About as long as a motor draws its starting current.
constexpr u64 spin_up_interval = 3 * Waiter::second;

static_assert(max_ports <= block::max_units);

}  // namespace

Driver::Driver(Platform& platform, const DriverStart& start, DriverControl& control,
               block::Channel& channel)
    : platform_(platform), control_(control),
      shared_{{platform, start}, {channel, control.link, start.service}} {}

Outcome<> Driver::start() {
    u64 begin = platform_.now();
    TRY(shared_.controller.bring_up());
    TRY(find_disks(begin + shared_.controller.ticks(start_timeout)));
    for (auto& port : ports()) {
        if (port->disk()) {
            units_[unit_count_] = port->disk()->unit();
            port_of_unit_[unit_count_++] = &*port;
        } else if (port->is_starting()) {
            log("port {}: its device is not ready, so it is left out until the driver restarts",
                port->number());
        }
    }
    log("ready with {} disk(s) and {} after {} us", unit_count_,
        shared_.controller.needs_polling() ? "polling" : "an interrupt",
        shared_.controller.waiter().microseconds(platform_.now() - begin));
    return {};
}

/// Where the controller staggers spin-up (10.10), a port that shows a device has a head start on
/// the next one. That shrinks if the last port would not get half of the time otherwise.
Outcome<> Driver::find_disks(u64 deadline) {
    Controller& controller = shared_.controller;
    u32 unopened = controller.ports();
    u64 head_start =
        controller.has(Capabilities::staggered_spin_up)
            ? std::min(spin_up_interval, start_timeout / 2 / u32(std::bit_width(unopened)))
            : 0;
    auto is_starting = [](const auto& port) { return port->is_starting(); };
    for (u64 next_opening = 0;;) {
        u64 now = platform_.now();
        for (; unopened && (now >= next_opening || !is_starting(ports().back()));
             unopened &= unopened - 1) {
            ports_[port_count_++].emplace(shared_, unsigned(std::countr_zero(unopened))).open(now);
            next_opening = now + controller.ticks(head_start);
        }
        TRY(advance_ports(now));
        if (unopened == 0 && (now >= deadline || std::ranges::none_of(ports(), is_starting)))
            return {};
        if (is_starting(ports().back()) || unopened == 0)
            platform_.sleep(next_look(now));
    }
}

Outcome<u64> Driver::serve() {
    block::Server& server = shared_.server;
    u64 now = platform_.now();
    TRY(advance_ports(now));
    take_requests();
    for (auto& port : ports())
        port->issue(now);

    bool has_settled =
        server.in_flight() == 0 && server.is_changing() && server.settle({units_, unit_count_});
    if (server.publish() || has_settled)
        platform_.signal_client();

    if (control_.service.shuts_down) [[unlikely]] {
        if (server.in_flight() == 0 && shut_down(now))
            return Ending::powered_off;
    } else if (!server.may_sleep()) {
        return now;
    }
    return next_look(now);
}

/// The controller's bit for a port is cleared after the port's own events (10.7.2.1).
Outcome<> Driver::advance_ports(u64 now) {
    Controller& controller = shared_.controller;
    bool watches = now >= next_watch_;
    if (watches) [[unlikely]] {
        next_watch_ = now + controller.ticks(watch_interval);
        TRY(controller.check_health());
    }
    u32 pending = controller.read(registers::interrupts);
    for (auto& port : ports()) {
        TRY(port->advance(now, watches || pending & bit(port->number())));
        if (watches) [[unlikely]]
            port->watch(now);
    }
    if (pending != 0)
        controller.write(registers::interrupts, pending);
    return {};
}

u64 Driver::next_look(u64 now) {
    u64 first = never;
    for (auto& port : ports())
        first = std::min(first, port->next_look(now));
    return first;
}

void Driver::take_requests() {
    for (u32 count = 0; count < block::depth && !control_.service.shuts_down; ++count) {
        auto tag = shared_.server.take(request_);
        if (!tag)
            break;
        if (request_.command.unit < unit_count_)
            port_of_unit_[request_.command.unit]->submit(u8(*tag), request_);
        else
            shared_.server.complete(*tag, block::Status::invalid);
    }
}

/// Returns whether all disks are safe.
bool Driver::shut_down(u64 now) {
    for (auto& port : ports())
        port->shut_down(now);
    return std::ranges::all_of(ports(), [](const auto& port) { return port->is_closed(); });
}

}  // namespace cairn::ahci
