#include "drivers/ahci/port.hpp"

#include "lib/log.hpp"

namespace cairn::ahci {
namespace {

constexpr u64 second = Waiter::second;

/// For each try at a reset. A second one helps a confused disk, and the last leaves a slow one all
/// the time that ATA allows it.
constexpr u64 reset_patience[] = {10 * second, 10 * second, 31 * second};
constexpr u64 identify_timeout = 10 * second, own_command_timeout = 30 * second;
constexpr u64 rest_duration = 30 * second;

constexpr u8 timeouts_until_given_up = 4, failures_until_fallback = 3;
constexpr u64 failure_memory = 600 * second;
constexpr u64 complaint_burst = 8;

/// No power saving is allowed, so a link that changes has broken.
constexpr u32 link_events =
    Events::unknown_fis | Events::connection | Events::link_ready | Events::interface_error;
constexpr u32 error_events = link_events | Events::overflow | Events::bus_data_error |
                             Events::bus_error | Events::task_file_error;

constexpr std::string_view name_of(block::Operation operation) {
    using enum block::Operation;
    return operation == read    ? "read"
           : operation == write ? "write"
           : operation == flush ? "flush"
                                : "discard";
}

}  // namespace

Port::Port(Shared& shared, unsigned number)
    : shared_(shared), controller_(shared.controller), number_(number),
      memory_(controller_.memory().ports[number]), link_(controller_, number),
      queue_(shared, link_, memory_.list),
      complaints_(1, controller_.ticks(second), controller_.ticks(complaint_burst * second)) {}

Outcome<> Port::advance(u64 now, bool has_events) {
    if (stage_ == Stage::serving && has_events)
        collect(now);
    if (stage_ <= Stage::serving) [[likely]]
        return {};

    if (stage_ == Stage::resting && now >= next_look(now))
        begin_reset(now);
    if (stage_ == Stage::linking)
        TRY(follow_link(now));
    if (stage_ >= Stage::identifying)
        follow_command(now);
    return {};
}

u64 Port::next_look(u64 now) const {
    if (stage_ == Stage::closed ||
        (stage_ == Stage::serving && !(controller_.needs_polling() && queue_.is_busy())))
        return never;
    if (stage_ == Stage::resting)
        return since_ + controller_.ticks(rest_duration);
    if (stage_ == Stage::linking)
        return link_.next_look(now);
    return now + controller_.waiter().poll_interval(now - since_);
}

// Starting, and starting again.

void Port::open(u64 now) {
    link_.open(memory_);
    begin_reset(now);
}

void Port::begin_reset(u64 now) {
    resets_ = 0;
    has_spun_up_ = has_set_mode_ = false;
    try_reset(now);
}

void Port::try_reset(u64 now) {
    link_.reset(now, controller_.ticks(reset_patience[resets_++]), disk_.has_value());
    stage_ = Stage::linking;
}

void Port::fail_reset(u64 now, std::string_view cause) {
    if (resets_ < std::size(reset_patience))
        return try_reset(now);
    if (!std::exchange(is_given_up_, true))
        log("port {}: {}; {}", number_, cause,
            disk_ ? "its requests fail until that changes" : "it is left out");
    stage_ = disk_ ? Stage::resting : Stage::closed;
    since_ = now;
}

Outcome<> Port::follow_link(u64 now) {
    using Finding = Link::Finding;
    switch (Finding finding = link_.advance(now)) {
    case Finding::pending: break;
    case Finding::same_disk: serve(); break;
    case Finding::disk: run(Stage::identifying, make_fis(ata::commands::identify), now); break;
    case Finding::no_link:
        fail_reset(now, "there is no link to the disk, so check its cables");
        break;
    case Finding::busy: fail_reset(now, "the disk does not get ready"); break;
    case Finding::nothing:
    case Finding::other_device:
        if (disk_) {
            fail_reset(now, "another device has taken the disk's place");
            break;
        }
        if (finding == Finding::other_device)
            log("port {}: passed over, since its device is no disk (signature {:#x})", number_,
                link_.read(port_registers::signature));
        stage_ = Stage::closed;
        break;
    case Finding::runaway:
        log("port {}: it does not stop; the controller needs a reset", number_);
        return Ending::failed;
    }
    return {};
}

void Port::run(Stage stage, const ata::CommandFis& fis, u64 now) {
    CommandMemory& own = memory_.own_command;
    own.identity = {};
    own.regions[0] =
        DataRegion::of(controller_.device_address(&own.identity), sizeof(own.identity));
    queue_.fill_slot(0, own, fis, stage == Stage::identifying, false);
    link_.write(port_registers::issued, 1);
    stage_ = stage;
    since_ = now;
}

void Port::follow_command(u64 now) {
    bool is_done = !(link_.read(port_registers::issued) & 1);
    bool has_failed = link_.read(port_registers::events) & error_events;
    u64 timeout = stage_ == Stage::identifying ? identify_timeout : own_command_timeout;
    if (!has_failed && !is_done && now - since_ < controller_.ticks(timeout))
        return;

    if (has_failed || !is_done) {
        Text<96> cause(
            "the disk {} command {:#x} (task file {:#x})", has_failed ? "failed" : "did not answer",
            memory_.own_command.table.fis.command, link_.read(port_registers::task_file));
        if (stage_ < Stage::saving)
            return fail_reset(now, cause);
        log("port {}: {} at shutdown", number_, cause);
        stage_ = Stage::closed;
    } else if (stage_ == Stage::identifying) {
        examine(now);
    } else if (stage_ == Stage::preparing) {
        run(Stage::identifying, make_fis(ata::commands::identify), now);
    } else if (stage_ == Stage::saving) {
        run(Stage::parking, make_fis(ata::commands::standby_now), now);
    } else {
        stage_ = Stage::closed;
    }
}

/// Each preparation is tried once, since a disk that refuses it may well work without.
void Port::examine(u64 now) {
    ata::Identity identity = memory_.own_command.identity;
    std::atomic_signal_fence(std::memory_order_seq_cst);  // No second load after checks.

    u16 state = identity.words[ata::Identity::specific];
    bool is_asleep =
        state == ata::Identity::asleep_incomplete || state == ata::Identity::asleep_complete;
    if (is_asleep && !std::exchange(has_spun_up_, true))
        return run(Stage::preparing, make_fis(ata::commands::set_features, ata::features::spin_up),
                   now);
    if (auto fis = choose_dma_mode(identity); fis && !std::exchange(has_set_mode_, true))
        return run(Stage::preparing, *fis, now);

    auto found = Disk::from(identity, controller_);
    if (!found)
        return fail_reset(
            now, Text<max_log_line>("cannot use {}: {}", name_of(identity), found.error()));
    if (disk_ && found->unit() != disk_->unit())
        return fail_reset(now,
                          Text<max_log_line>("{} has taken the disk's place", name_of(identity)));
    if (!disk_)
        adopt(*found, identity);
    if (std::exchange(is_given_up_, false))
        log("port {}: the disk answers again", number_);
    serve();
}

void Port::adopt(const Disk& disk, const ata::Identity& identity) {
    disk_ = disk;
    queue_.set_depth(disk.queue_depth());
    log("port {}: {}, {} MiB in sectors of {} bytes, {} command(s) at once", number_,
        name_of(identity), disk.unit().size / MiB, disk.unit().block_size, disk.queue_depth());
}

void Port::serve() {
    link_.watch_for(Events::status_fis | Events::device_bits_fis | error_events);
    stage_ = Stage::serving;
}

// Serving.

void Port::submit(u8 tag, const block::Request& request) {
    auto regions = disk_->describe(request, controller_.memory().commands[tag], controller_);
    if (!regions) [[unlikely]]
        return shared_.server.complete(tag, regions.error());
    shared_.jobs[tag] = {
        .command = request.command, .region_count = *regions, .credit = Job::full_credit};
    queue_.add(tag);
}

void Port::issue(u64 now) {
    if ((is_given_up_ || shared_.server.is_changing()) && link_.has_dropped_commands()) [[unlikely]]
        queue_.fail_waiting();
    if (stage_ == Stage::serving && queue_.issue(*disk_, now))
        since_ = now;
}

/// Events are cleared before the slots are read, so that whatever finishes later brings a new one.
void Port::collect(u64 now) {
    u32 events = link_.read(port_registers::events);
    if (events == 0)
        return;
    link_.write(port_registers::events, events);
    if (!(events & error_events)) [[likely]] {
        if (queue_.collect())
            timeouts_in_a_row_ = 0;
        return;
    }
    u32 errors = link_.read(port_registers::task_file) >> 8;
    bool is_disks_word = (events & error_events) == Events::task_file_error &&
                         !(errors & ata::Errors::interface_crc);
    recover(is_disks_word ? Failure::command : Failure::link, events, now);
}

void Port::watch(u64 now) {
    if (queue_.is_overdue(now))
        recover(Failure::timeout, 0, now);
}

/// What the disk refuses when it has nothing else to do is not asked of it again: it has retried by
/// itself, and a second flush would pass over what the first could not write.
[[gnu::cold]] void Port::recover(Failure failure, u32 events, u64 now) {
    report(failure, events, now);
    fall_back(failure, now);
    if (failure == Failure::command && queue_.is_busy() && !queue_.holds_queued_commands()) {
        queue_.take_back(Job::full_credit);
        resets_ = 0;
        link_.restart(now, controller_.ticks(reset_patience[0]));
        stage_ = Stage::linking;
        return;
    }
    if (failure == Failure::timeout && ++timeouts_in_a_row_ >= timeouts_until_given_up) {
        log("port {}: the disk finishes no command; all that waits for it fails", number_);
        timeouts_in_a_row_ = 0;
        is_given_up_ = true;
    }
    queue_.take_back(failure == Failure::timeout ? Job::full_credit / 2 : 1);
    begin_reset(now);
}

void Port::report(Failure failure, u32 events, u64 now) {
    if (now < complaints_.ready_at())
        return;
    complaints_.charge(1, now);
    Text<64> subject("{}", queue_.is_busy() ? "a queued command" : "the idle port");
    if (queue_.is_busy() && !queue_.holds_queued_commands()) {
        const block::Command& command = queue_.first_job().command;
        subject = Text<64>("a {}", name_of(command.operation));
        if (command.operation != block::Operation::flush)
            subject.append(" at sector {}", command.offset / disk_->unit().block_size);
    }
    log("port {}: {} {} (events {:#x}, task file {:#x}, link errors {:#x})", number_, subject,
        failure == Failure::timeout ? "got no answer in time" : "failed", events,
        link_.read(port_registers::task_file), link_.read(port_registers::link_errors));
}

/// Gives up speed for a bad cable, and queueing for a disk whose commands fail only in a queue.
void Port::fall_back(Failure failure, u64 now) {
    if (now - std::exchange(last_failure_, now) > controller_.ticks(failure_memory))
        link_failures_ = queue_failures_ = 0;
    if (failure == Failure::link) {
        if (++link_failures_ % failures_until_fallback == 0 && link_.slow_down())
            log("port {}: the link keeps failing, so it is slowed down; check the cable", number_);
    } else if (!queue_.holds_queued_commands()) {
        queue_failures_ = 0;
    } else if (++queue_failures_ == failures_until_fallback) {
        log("port {}: queued commands keep failing; the disk now gets one at a time", number_);
        queue_.set_depth(1);
    }
}

// Shutdown.

void Port::shut_down(u64 now) {
    if (is_given_up_ || !disk_) {
        stage_ = Stage::closed;
    } else if (stage_ == Stage::serving) {
        link_.watch_for(0);
        if (disk_->has_cache())
            run(Stage::saving, disk_->fis_for({.operation = block::Operation::flush}, {}), now);
        else
            run(Stage::parking, make_fis(ata::commands::standby_now), now);
    }
}

}  // namespace cairn::ahci
