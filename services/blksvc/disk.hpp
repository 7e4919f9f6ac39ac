// One guest's disk: the channel from its VMM, and the requests that were taken from it.
#pragma once

#include "lib/agenda.hpp"
#include "lib/block_server.hpp"
#include "lib/rate_limit.hpp"
#include "services/blksvc/command_builder.hpp"
#include "services/blksvc/locator.hpp"

namespace cairn::blksvc {

/// What all of one guest's RAM disks may still copy in this turn of the event loop.
struct CopyBudget {
    static constexpr u64 per_turn = 256 * KiB;

    u64 turn, bytes;
};

/// Only the request that is being started is kept. The others wait in the ring, and one that must
/// be sent again is copied from the channel and checked anew.
class Disk {
public:
    /// Larger commands would gain nothing, and make other guests wait.
    static constexpr u64 max_command = 1 * MiB, max_merged = 256 * KiB;

    struct Turn {
        u64 number, now;
        u64 deadline;  ///< When the next is due, if no signal comes. Disks lower it.
    };

    Disk(const Context& context, u32 number, Controllers controllers, u8 guest, u32 number_in_guest,
         CopyBudget& budget, Agenda& agenda);

    /// To be called whenever a controller has news.
    void locate();

    /// Starts what it may, and shows the client its answers.
    Agenda::Place serve(Turn& turn) {
        bool was_served = has_work() && work(turn);
        if (server_.publish())
            context_.peers.wake_client(number_);
        if (!has_work())
            return Agenda::Place::off;
        return was_served ? Agenda::Place::back : Agenda::Place::same;
    }

    void on_answer(const Errand& errand, block::Status status);

    /// The errand has not run, and its requests are to be started afresh.
    void take_back(const Errand& errand);

    /// Fills `target` as it was. Fails if the client has gone, or has tampered with a request.
    [[nodiscard]] bool rebuild(const Errand& errand, block::Request& target);

private:
    using Outcome = Locator::Outcome;

    static constexpr u8 no_tag = 0xff;

    /// A request that was taken.
    struct Job {
        u8 holds;  ///< One for each command under way, and one while it is the current request.
        u8 next;   ///< In a merged command, or among the retries.
        block::Status status;
        bool needs_retry;
    };

    bool has_work() const {
        return has_current_ || retries_ != no_tag || !server_.is_undisturbed();
    }

    /// Returns whether it got any service.
    bool work(Turn& turn);
    void change_life();
    bool fetch();
    bool admit();
    bool send_command();
    void merge_followers(CommandBuilder& builder, u64 limit);
    CommandBuilder builder_for(block::Request& target, const block::Command& command, u64 start);
    bool copy_in_ram(u64 turn);
    void end_current(block::Status status = block::Status::ok);
    void release(u8 tag, block::Status status);
    void complain(std::string_view what, std::string_view detail = "");

    u64 ready_at() const { return std::max(operations_.ready_at(), bandwidth_.ready_at()); }
    bool is_in_ram() const { return settings_.partition[0] == 0; }
    Text<64> subject() const;

    const Context& context_;
    const BlockStart::Disk& settings_;
    BlockControl::Disk& control_;
    const u32 number_, number_in_guest_;
    const u8 guest_;
    CopyBudget& budget_;
    Agenda& agenda_;
    block::Server server_;
    ClientMemory memory_;
    RateLimit operations_, bandwidth_, complaints_;
    u64 now_ = 0;

    Locator locator_;
    Outcome outcome_ = Outcome::undecided;
    block::Unit unit_{};                ///< As the client sees it.
    Controller* controller_ = nullptr;  ///< This and the next two are a found partition's.
    u16 controller_unit_ = 0;
    u64 base_ = 0;

    Job jobs_[block::depth];
    u8 retries_ = no_tag;

    bool has_current_ = false;
    bool is_admitted_ = false;  ///< The limits have let it through.
    bool is_retry_ = false;     ///< It is not merged again.
    u8 current_tag_ = 0;
    u64 started_ = 0;  ///< How many of its bytes.
    block::Request current_;
};

}  // namespace cairn::blksvc
