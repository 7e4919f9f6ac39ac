// Serves a block channel from a controller.
#pragma once

#include "drivers/nvme/controller.hpp"
#include "lib/block_server.hpp"

namespace cairn::nvme {

/// A command that takes too long is aborted and given once more. If the abort does not end it, or
/// it takes too long again, or the controller misbehaves, the driver ends as failed: root resets
/// the device, and the client replays its requests or gives up on them.
///
/// A namespace may become ready later than its controller. Its commands then wait for a `watch`.
class Driver {
public:
    Driver(Platform& platform, const DriverStart& start, DriverControl& control,
           block::Channel& channel);

    Outcome<> start();

    /// Does what there is to do, and returns when to call again unless a signal comes first. Root's
    /// ping is the signal that drives timeouts, so that a request does not cost a timer.
    Outcome<u64> serve();

private:
    /// From `sent` on, the controller has the command.
    enum class Stage : u8 { idle, postponed, sent, aborting, sent_again };

    struct Slot {
        Command command;
        u64 deadline;
        Stage stage;
        u8 uses;  ///< Part of the command's ID, so a stale completion or abort meets no successor.
        u8 postponements;
    };

    Outcome<> collect(u64 now);
    Outcome<> watch(u64 now);
    void take_requests(u64 now);
    void send(u32 tag, Stage stage, u64 now);
    block::Status report_error(const Command& command, u16 status);
    bool takes_requests() const;

    Platform& platform_;
    DriverControl& control_;
    Controller controller_;
    block::Server server_;

    block::Request request_{};
    Slot slots_[block::depth] = {};  ///< By tag.
    u64 next_watch_ = 0, last_sent_ = 0, errors_ = 0;
};

}  // namespace cairn::nvme
