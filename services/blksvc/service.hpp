// One turn of blksvc's event loop.
#pragma once

#include "services/blksvc/disk.hpp"

namespace cairn::blksvc {

/// Too large for a stack. Only the disks that exist are ever touched.
class Service {
public:
    /// `room` has a place for each controller, and must outlive it.
    Service(const Context& context, Controllers room, u64 now);
    Service(const Service&) = delete;

    /// Does a bounded amount of work. Returns when to call again if no signal comes, which is `now`
    /// if work is left.
    u64 serve(u64 now, u64 signals = all_signals);

private:
    const Context context_;
    const Controllers controllers_;
    u64 turns_ = 0;
    CopyBudget budgets_[max_guests] = {};

    /// A disk that waits comes before those that have had service since.
    Agenda agenda_;
    static_assert(max_disks <= Agenda::capacity);

    std::optional<Disk> disks_[max_disks];
};

}  // namespace cairn::blksvc
