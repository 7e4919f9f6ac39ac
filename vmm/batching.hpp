// When a device should poll for what a guest sends, rather than act on each notification.
#pragma once

#include <algorithm>
#include <cairn/abi.hpp>

namespace cairn::vmm {

/// A notification costs an exit, a turn of a service and of a driver, and an interrupt, and the
/// guest stands still meanwhile, so no batch forms by itself. Polling begins when a guest sends in
/// a stream, or with its first notification if its last halt ended one. It goes on until the guest
/// has fallen an interval behind the pace that it had before, as one does that waits for answers.
/// Unless polling has paid by then, that guest is left alone for a while. Times are the host's TSC.
class Batching {
public:
    explicit Batching(u64 tsc_hz) : shortest_(tsc_hz / most_polls_per_second) {}

    bool is_on() const { return deadline_ != never; }

    /// Of the next poll, or `never`.
    u64 deadline() const { return deadline_; }

    /// The guest has been handed this many requests at once. Answers may then wait until it has
    /// done half, since the other half keeps it busy while they travel.
    void note_backlog(u32 requests) { backlog_ = requests; }

    /// It has sent a piece of a bulk transfer, which is in no hurry but comes at long and uneven
    /// gaps. So a short burst does not end such a stream, nor a slow one earn it a rest.
    void note_bulk() { is_bulk_ = true; }

    /// Returns whether polling begins.
    bool note_notification(u64 now) {
        if (is_on() || now < rested_at_)
            return false;
        if (uses_of_gap_ == 0 && !measure_gap(now))
            return false;
        gathered_ = lag_ = 0;
        schedule(now);
        return true;
    }

    /// The guest has sent as much since the last poll as it used to with `notifications`.
    void note_poll(u64 now, u32 notifications) {
        gathered_ += notifications;
        lag_ += interval_;
        lag_ -= std::min(lag_, notifications * gap_);
        bool keeps_pace = lag_ < interval_;
        if (keeps_pace && uses_of_gap_ != 0)
            return schedule(now);
        if (uses_of_gap_ != 0 && has_paid())
            return pause();
        stop();
        if (!keeps_pace && notifications != 0)
            rest(now);
    }

    /// Whether polling has not paid yet, with these `notifications` since the last poll.
    bool has_gathered_little(u32 notifications) const {
        return is_on() && gathered_ + notifications < gaps_in_a_stream;
    }

    /// Keeps polling from beginning for a while.
    void rest(u64 now) { rested_at_ = now + intervals_of_rest * interval_; }

    /// Ends polling. `notifications` are as for a poll.
    void note_halt(u32 notifications) {
        if (uses_of_gap_ == 0 || (!is_bulk_ && has_gathered_little(notifications)))
            stop();
        pause();
        backlog_ = 0;
    }

    /// Ends polling, and forgets that the guest has sent a stream.
    void stop() {
        pause();
        uses_of_gap_ = 0;
        is_bulk_ = false;
    }

private:
    static constexpr u64 most_polls_per_second = 10'000, most_stretch = 10, intervals_of_rest = 32;
    static constexpr u64 intervals_that_pay = 4;
    static constexpr u32 gaps_in_a_stream = 3, gaps_for_bulk = 8;

    /// A guest that has become faster must not be held to its old pace for long.
    static constexpr u32 most_uses_of_gap = 128;

    /// Whether the one interval that the guest has lost is little beside what polling has gathered.
    bool has_paid() const {
        return is_bulk_ ? gathered_ >= gaps_in_a_stream
                        : gathered_ * gap_ >= intervals_that_pay * interval_;
    }

    /// Ends polling until the next notification.
    void pause() {
        deadline_ = never;
        streak_ = 0;
    }

    u64 interval_for(u64 gap) const {
        u64 gaps = std::max(backlog_ / 2, is_bulk_ ? gaps_for_bulk : 0);
        return std::clamp(gaps * gap, shortest_, most_stretch * shortest_);
    }

    /// Returns whether a streak is complete, and fits into the interval that it would get.
    bool measure_gap(u64 now) {
        u64 span = now - streak_start_;
        if (streak_ == 0 || span > interval_for(span / gaps_in_a_stream + 1)) {
            streak_ = 0;
            streak_start_ = now;
        }
        if (streak_++ < gaps_in_a_stream)
            return false;
        gap_ = span / gaps_in_a_stream;
        uses_of_gap_ = most_uses_of_gap;
        return true;
    }

    void schedule(u64 now) {
        --uses_of_gap_;
        interval_ = interval_for(gap_);
        deadline_ = now + interval_;
    }

    u64 shortest_, interval_ = 0;
    u64 deadline_ = never, rested_at_ = 0;
    u64 streak_start_ = 0;
    u64 gap_ = 0;          ///< Between the notifications of the last streak.
    u32 uses_of_gap_ = 0;  ///< Those that are left.
    u32 streak_ = 0, backlog_ = 0;

    // Since polling began.
    u64 gathered_ = 0;
    u64 lag_ = 0;  ///< How far the guest has fallen behind its pace.
    bool is_bulk_ = false;
};

}  // namespace cairn::vmm
