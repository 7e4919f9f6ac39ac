// The life of one port: finding its disk, serving it, recovering it and putting it to rest.
#pragma once

#include "drivers/ahci/queue.hpp"
#include "lib/rate_limit.hpp"

namespace cairn::ahci {

/// Recovery takes the same way as the first start: a reset, and then the disk says who it is. While
/// that goes on, its requests wait. If it fails, they fail, until a later try finds the same disk.
class Port {
public:
    Port(Shared& shared, unsigned number);

    void open(u64 now);

    /// Whether it is still finding out what is there.
    bool is_starting() const { return !disk_ && stage_ != Stage::closed; }
    bool is_closed() const { return stage_ == Stage::closed; }

    unsigned number() const { return number_; }
    const std::optional<Disk>& disk() const { return disk_; }

    /// For a port with a disk.
    void submit(u8 tag, const block::Request& request);

    /// Takes in what has happened. If the port serves, that shows only if it `has_events`. Fails if
    /// only a reset of the whole controller can stop the port.
    Outcome<> advance(u64 now, bool has_events);

    /// Looks for commands that take too long.
    void watch(u64 now);

    /// Starts the requests that can be started, and fails those that never can.
    void issue(u64 now);

    /// When to call `advance` again unless a signal comes first.
    u64 next_look(u64 now) const;

    /// Has the disk save its cache and stop. To be repeated until the port is closed, while there
    /// is no request.
    void shut_down(u64 now);

private:
    /// From `identifying` on, each stands for a command of the port's own.
    enum class Stage : u8 {
        closed,
        serving,
        resting,
        linking,
        identifying,
        preparing,
        saving,
        parking
    };

    enum class Failure : u8 { command, link, timeout };

    // Starting, and starting again.
    void begin_reset(u64 now);
    void try_reset(u64 now);
    void fail_reset(u64 now, std::string_view cause);
    Outcome<> follow_link(u64 now);
    void run(Stage stage, const ata::CommandFis& fis, u64 now);
    void follow_command(u64 now);
    void examine(u64 now);
    void adopt(const Disk& disk, const ata::Identity& identity);
    void serve();

    // Serving.
    void collect(u64 now);
    void recover(Failure failure, u32 events, u64 now);
    void report(Failure failure, u32 events, u64 now);
    void fall_back(Failure failure, u64 now);

    Shared& shared_;
    Controller& controller_;
    const unsigned number_;
    PortMemory& memory_;
    Link link_;
    Queue queue_;
    std::optional<Disk> disk_;
    RateLimit complaints_;

    Stage stage_ = Stage::closed;
    u64 since_ = 0;  ///< The start of the stage or, while it serves, of the last command.

    u8 resets_ = 0;  ///< This and the next two hold for one recovery.
    bool has_spun_up_ = false, has_set_mode_ = false;
    bool is_given_up_ = false;

    u8 timeouts_in_a_row_ = 0, link_failures_ = 0, queue_failures_ = 0;
    u64 last_failure_ = 0;
};

}  // namespace cairn::ahci
