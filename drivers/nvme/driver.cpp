#include "drivers/nvme/driver.hpp"

#include "lib/log.hpp"

namespace cairn::nvme {
namespace {

// In microseconds.
constexpr u64 watch_interval = 500'000, abort_timeout = 5'000'000;

constexpr u64 errors_logged_in_full = 8;
constexpr u8 max_postponements = 20;

}  // namespace

Driver::Driver(Platform& platform, const DriverStart& start, DriverControl& control,
               block::Channel& channel)
    : platform_(platform), control_(control), controller_(platform, start),
      server_(channel, control.link, start.service) {}

Outcome<> Driver::start() {
    return controller_.bring_up();
}

Outcome<u64> Driver::serve() {
    u64 now = platform_.now();
    TRY(collect(now));
    if (now >= next_watch_ || controller_.is_admin_busy()) [[unlikely]]
        TRY(watch(now));

    bool has_settled = server_.in_flight() == 0 && server_.is_changing() &&
                       server_.settle(controller_.namespaces().units());
    take_requests(now);
    controller_.io().ring();
    if (server_.publish() || has_settled)
        platform_.signal_client();

    bool is_idle = server_.in_flight() == 0 && !controller_.is_admin_busy();
    if (control_.service.shuts_down && is_idle) [[unlikely]] {
        TRY(controller_.shut_down());
        return Ending::powered_off;
    }
    if (takes_requests() && !server_.may_sleep())
        return now;
    if (controller_.has_interrupt() || is_idle)
        return never;
    return now + controller_.pause_after(now - last_sent_);
}

Outcome<> Driver::collect(u64 now) {
    while (auto completion = controller_.io().pop()) {
        u32 tag = completion->id % block::depth;
        Slot& slot = slots_[tag];
        if (slot.stage < Stage::sent || slot.command.id != completion->id ||
            !controller_.io().is_plausible(*completion)) [[unlikely]] {
            log("the controller answered a command that it was not given (ID {:#x}, queue {}, "
                "head {})",
                completion->id, completion->queue, completion->submission_head);
            return Ending::failed;
        }
        u16 status = completion->status();
        if (status == statuses::aborted && slot.stage == Stage::aborting) [[unlikely]] {
            send(tag, Stage::sent_again, now);
            continue;
        }
        if (status == statuses::not_ready && !completion->is_final() &&
            slot.postponements++ < max_postponements) [[unlikely]] {
            slot.stage = Stage::postponed;
            continue;
        }
        slot.stage = Stage::idle;
        slot.postponements = 0;
        server_.complete(tag, status == statuses::success ? block::Status::ok
                                                          : report_error(slot.command, status));
    }
    return {};
}

[[gnu::cold]] Outcome<> Driver::watch(u64 now) {
    bool is_due = now >= next_watch_;  // If not, this is only for an abort's answer.
    if (is_due)
        next_watch_ = now + controller_.ticks(watch_interval);
    TRY(controller_.check_health());
    if (controller_.is_admin_busy())
        TRY(controller_.poll_admin());  // An abort. Only its command's completion tells the result.
    if (server_.in_flight() == 0)
        return {};

    for (Slot& slot : slots_) {
        if (slot.stage == Stage::postponed && is_due)
            send(slot.command.id % block::depth, Stage::sent, now);
        if (slot.stage < Stage::sent || now < slot.deadline)
            continue;
        if (slot.stage != Stage::sent) {
            log("command {:#x} on namespace {} hangs despite an abort; the controller needs a "
                "reset",
                slot.command.opcode, slot.command.namespace_id);
            return Ending::failed;
        }
        if (controller_.is_admin_busy())
            continue;
        log("command {:#x} on namespace {} got no answer within {} ms; aborting it",
            slot.command.opcode, slot.command.namespace_id,
            controller_.microseconds(controller_.command_timeout()) / 1000);
        slot.stage = Stage::aborting;
        slot.deadline = now + controller_.ticks(abort_timeout);
        controller_.abort(slot.command.id);
    }
    return {};
}

/// What does not fit the controller's queue waits in the channel.
bool Driver::takes_requests() const {
    return server_.in_flight() < controller_.io().capacity() && !control_.service.shuts_down;
}

void Driver::take_requests(u64 now) {
    for (u32 count = 0; count < block::depth && takes_requests(); ++count) {
        auto tag = server_.take(request_);
        if (!tag)
            break;
        CommandPage& page = controller_.page(*tag);
        if (auto answer = controller_.namespaces().translate(request_, slots_[*tag].command, page,
                                                             controller_.device_address(&page)))
            server_.complete(*tag, *answer);
        else
            send(*tag, Stage::sent, now);
    }
}

void Driver::send(u32 tag, Stage stage, u64 now) {
    Slot& slot = slots_[tag];
    slot.command.id = u16(++slot.uses * block::depth + tag);
    slot.deadline = now + controller_.command_timeout();
    slot.stage = stage;
    last_sent_ = now;
    controller_.io().push(slot.command);
}

[[gnu::cold]] block::Status Driver::report_error(const Command& command, u16 status) {
    ++errors_;
    if (errors_ <= errors_logged_in_full || (errors_ & (errors_ - 1)) == 0) {
        u64 block = command.opcode == opcodes::manage_dataset
                        ? controller_.page(command.id % block::depth).range.first_block
                        : u64{command.dword11} << 32 | command.dword10;
        log("command {:#x} on namespace {} at block {} failed with status {:#x} (error {})",
            command.opcode, command.namespace_id, block, status, errors_);
    }
    bool is_protected = status == statuses::write_protected || status == statuses::read_only_range;
    return is_protected ? block::Status::read_only : block::Status::io_error;
}

}  // namespace cairn::nvme
