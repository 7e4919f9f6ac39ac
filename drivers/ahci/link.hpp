// A port's registers, and the way from any state of the port and its device to a known one.
#pragma once

#include "drivers/ahci/controller.hpp"

namespace cairn::ahci {

/// Never waits, so that one port's trouble holds up no other. Its owner calls `advance` until that
/// gives another finding than `pending`.
class Link {
public:
    enum class Finding : u8 {
        pending,
        disk,          ///< The port takes commands.
        same_disk,     ///< Likewise, and the disk was not reset.
        other_device,  ///< Such as an optical drive.
        nothing,
        no_link,  ///< Something is there, but the two do not get to talk.
        busy,     ///< The device never becomes ready.
        runaway,  ///< The port does not stop, so its commands may still run.
    };

    Link(Controller& controller, unsigned number)
        : controller_(controller), base_(registers::of_port(number)) {}

    u32 read(u32 offset) const { return controller_.read(base_ + offset); }
    void write(u32 offset, u32 value) const { controller_.write(base_ + offset, value); }

    /// Once, after the controller's reset. The device may spin up from here on.
    void open(const PortMemory& memory);

    /// Stops the port and resets the device, which drops all commands. The device has `patience`
    /// ticks to get ready, but only a moment to show itself unless it `is_expected`.
    void reset(u64 now, u64 patience, bool is_expected);

    /// Only stops and starts the port, which is enough after the device has failed a command that
    /// was not queued (6.2.2.1).
    void restart(u64 now, u64 patience);

    Finding advance(u64 now);
    u64 next_look(u64 now) const;

    /// Whether no command from before the last reset or restart can still run.
    bool has_dropped_commands() const { return stage_ > Stage::resetting; }

    /// Lowers the speed from the next reset on. Returns false if it is the lowest.
    bool slow_down();

    /// Forgets the port's events so far, and has these ones reported.
    void watch_for(u32 events) const;

private:
    enum class Stage : u8 { stopping, resetting, connecting, waking };

    void enter(Stage stage, u64 now);
    void change_command(u32 cleared, u32 set) const;
    bool is_running() const;
    bool is_device_busy() const;
    Finding connect(u64 now);
    Finding wake(u64 now);
    void start() const;

    Controller& controller_;
    const u32 base_;
    Stage stage_ = Stage::stopping;
    bool needs_reset_ = true, is_expected_ = false;
    u32 speed_ = 0, speed_limit_ = 0;  ///< Generations of SATA, or 0 for none.
    u64 since_ = 0, deadline_ = 0;
};

}  // namespace cairn::ahci
