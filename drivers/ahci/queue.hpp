// The requests that one disk has been given: those in its command slots, and those that wait.
#pragma once

#include "drivers/ahci/disk.hpp"
#include "drivers/ahci/link.hpp"
#include "lib/block_server.hpp"

namespace cairn::ahci {

/// A request between its arrival and its answer.
struct Job {
    static constexpr u8 full_credit = 4;

    block::Command command;
    u64 deadline;
    u16 region_count;
    u8 next;    ///< The tag behind it, while it waits.
    u8 credit;  ///< Each failure that it is part of takes some. With none left, it fails.
};

/// What all ports of a controller work with.
struct Shared {
    Controller controller;
    block::Server server;
    Job jobs[block::depth] = {};  ///< By tag.
};

/// Requests start in the order of their arrival, so a flush or a discard, which needs the disk to
/// itself, cannot be starved. A request that has been part of a failure goes alone too: that shows
/// which one is at fault, whatever the disk has to say about it.
class Queue {
public:
    Queue(Shared& shared, const Link& link, CommandList& list)
        : shared_(shared), link_(link), list_(list) {}

    void set_depth(u32 depth) { depth_ = depth; }  ///< With 1, no command is a queued one.

    void add(u8 tag);

    /// Fills as many slots as it can, and returns whether it could. The port must be running.
    bool issue(const Disk& disk, u64 now);

    /// Answers what has finished, and returns whether anything has. The port must have reported no
    /// error.
    bool collect();

    /// Puts all commands back to wait, at this cost to each. None may be answered or issued before
    /// the link has dropped them.
    void take_back(u8 cost);

    void fail_waiting();

    bool is_busy() const { return busy_ != 0; }
    bool holds_queued_commands() const { return is_busy() && is_queueing_; }
    bool is_overdue(u64 now) const;

    /// While it is busy: the request in the lowest slot.
    const Job& first_job() const { return shared_.jobs[tags_[std::countr_zero(busy_)]]; }

    /// For the port's own commands too, while there is no other.
    void fill_slot(u32 slot, CommandMemory& memory, const ata::CommandFis& fis, u16 region_count,
                   bool writes) const;

private:
    static constexpr u8 no_tag = 0xff;

    u8 pop() { return std::exchange(first_, shared_.jobs[first_].next); }

    Shared& shared_;
    const Link& link_;
    CommandList& list_;
    u32 depth_ = 1;
    u32 busy_ = 0;  ///< A bit for each slot.
    bool is_queueing_ = false, has_finished_queued_ = false;
    u8 tags_[max_slots] = {};
    u8 first_ = no_tag, last_ = no_tag;  ///< The second counts only if there is a first.
};

}  // namespace cairn::ahci
