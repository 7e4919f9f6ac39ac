// Decides which partition a disk is, and says why if there is none.
#pragma once

#include "services/blksvc/controller.hpp"

namespace cairn::blksvc {

using Controllers = std::span<std::optional<Controller>>;

/// The first partition that a disk is found to be is recorded in memory that outlives blksvc, and
/// from then on no other will do: a guest cannot tell that blksvc or a driver has restarted.
class Locator {
public:
    enum class Outcome : u8 {
        undecided,
        found,
        missing,
        ambiguous,
        defective,
        out_of_reach,
        changed
    };

    Locator(const BlockStart::Disk& settings, BlockControl::Disk& control, Controllers controllers)
        : settings_(settings), control_(control), controllers_(controllers) {}

    /// To be called whenever a controller has news, before its partitions are used again.
    Outcome search();

    /// After `found`.
    Controller& controller() const { return *controllers_[matches_[0].controller]; }
    u16 unit() const { return matches_[0].partition->unit; }

    /// Logs why the last search found nothing. `subject` starts the message.
    void explain(Outcome outcome, std::string_view subject) const;

private:
    struct Match {
        u32 controller;
        const gpt::Partition* partition;
    };

    BlockControl::Binding binding_for(const Match& match) const;
    void list_partitions(std::string_view subject) const;

    const BlockStart::Disk& settings_;
    BlockControl::Disk& control_;
    Controllers controllers_;
    Match matches_[2] = {};
};

/// The disk that a VMM sees, of `size` bytes on `medium`. Requests are split to suit the medium, so
/// the limits are blksvc's own.
block::Unit unit_for_client(const BlockStart::Disk& settings, const block::Unit& medium, u64 size);

}  // namespace cairn::blksvc
