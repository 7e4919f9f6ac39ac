#include "services/blksvc/service.hpp"

namespace cairn::blksvc {

Service::Service(const Context& context, Controllers room, u64 now)
    : context_(context), controllers_(room.first(context.start.controller_count)) {
    const BlockStart& start = context.start;
    for (u32 number = 0; number < start.controller_count; ++number)
        controllers_[number].emplace(context_, number, now);

    u8 guest = 0;
    for (u32 number = 0, guests_first = 0; number < start.disk_count; ++number) {
        if (start.disks[number].guest.view() != start.disks[guests_first].guest.view()) {
            guests_first = number;
            ++guest;
        }
        disks_[number].emplace(context_, number, controllers_, guest, number - guests_first,
                               budgets_[guest], agenda_);
        agenda_.enrol(number, client_badge(guests_first));
    }
}

[[gnu::flatten]] u64 Service::serve(u64 now, u64 signals) {
    bool has_news = false;
    for (auto& controller : controllers_)
        has_news |= controller->poll(now);
    if (has_news) [[unlikely]] {
        for (auto& disk : std::span(disks_, context_.start.disk_count))
            disk->locate();
        signals = all_signals;
    }

    Disk::Turn turn{++turns_, now, never};
    agenda_.add_signalled(signals);
    agenda_.go_through([&](u32 number) { return disks_[number]->serve(turn); });

    for (auto& controller : controllers_)
        turn.deadline = std::min(turn.deadline, controller->publish(now));
    return turn.deadline;
}

}  // namespace cairn::blksvc
