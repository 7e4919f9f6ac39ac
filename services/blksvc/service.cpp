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
        order_[number] = &disks_[number].emplace(context_, number, controllers_, guest,
                                                 number - guests_first, budgets_[guest]);
    }
}

[[gnu::flatten]] u64 Service::serve(u64 now) {
    std::span<Disk*> disks(order_, context_.start.disk_count);
    bool has_news = false;
    for (auto& controller : controllers_)
        has_news |= controller->poll(now);
    if (has_news) [[unlikely]] {
        for (Disk* disk : disks)
            disk->locate();
    }

    Disk::Turn turn{++turns_, now, never};
    Disk* served[max_disks];
    size_t served_count = 0, others = 0;
    for (Disk* disk : disks)
        (disk->serve(turn) ? served[served_count++] : disks[others++]) = disk;
    for (Disk* disk : std::span(served, served_count))
        disks[others++] = disk;

    for (auto& controller : controllers_)
        turn.deadline = std::min(turn.deadline, controller->publish(now));
    return turn.deadline;
}

}  // namespace cairn::blksvc
