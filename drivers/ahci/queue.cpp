#include "drivers/ahci/queue.hpp"

#include "lib/block_check.hpp"

namespace cairn::ahci {
namespace {

using block::Operation;

/// A disk states no limits. Emptying a large cache can take it longer than anything else.
constexpr u64 command_timeout = 30 * Waiter::second, flush_timeout = 60 * Waiter::second;

}  // namespace

void Queue::add(u8 tag) {
    shared_.jobs[tag].next = no_tag;
    (first_ == no_tag ? first_ : shared_.jobs[last_].next) = tag;
    last_ = tag;
}

bool Queue::issue(const Disk& disk, u64 now) {
    // QEMU reports the tags that a reset of the controller has cut off along with the next queued
    // command that finishes. So the first goes alone, or others would seem done before they are.
    u32 slot_count = has_finished_queued_ ? depth_ : 1, added = 0;
    while (first_ != no_tag) {
        Job& job = shared_.jobs[first_];
        if (job.credit == 0) [[unlikely]] {
            shared_.server.complete(pop(), block::Status::io_error);
            continue;
        }
        Operation operation = job.command.operation;
        bool queues = depth_ > 1 && has_data(operation) && job.credit == Job::full_credit;
        u32 slot = u32(std::countr_one(busy_));
        if (slot == slot_count || (is_busy() && !(queues && is_queueing_)))
            break;

        u8 tag = tags_[slot] = pop();
        fill_slot(slot, shared_.controller.memory().commands[tag],
                  disk.fis_for(job.command, queues ? std::optional(slot) : std::nullopt),
                  job.region_count,
                  operation == Operation::write || operation == Operation::discard);
        job.deadline = now + shared_.controller.ticks(
                                 operation == Operation::flush ? flush_timeout : command_timeout);
        is_queueing_ = queues;
        busy_ |= 1u << slot;
        added |= 1u << slot;
    }
    if (added == 0)
        return false;
    if (is_queueing_)
        link_.write(port_registers::active, added);
    link_.write(port_registers::issued, added);
    return true;
}

void Queue::fill_slot(u32 slot, CommandMemory& memory, const ata::CommandFis& fis, u16 region_count,
                      bool writes) const {
    memory.table.fis = fis;
    list_.headers[slot] = {.flags =
                               u16(sizeof(fis) / sizeof(u32) | (writes ? CommandHeader::write : 0)),
                           .region_count = region_count,
                           .table = shared_.controller.device_address(&memory.table)};
}

bool Queue::collect() {
    u32 finished =
        busy_ & ~link_.read(is_queueing_ ? port_registers::active : port_registers::issued);
    busy_ &= ~finished;
    has_finished_queued_ |= is_queueing_ && finished != 0;
    for (u32 slots = finished; slots != 0; slots &= slots - 1)
        shared_.server.complete(tags_[std::countr_zero(slots)], block::Status::ok);
    return finished != 0;
}

void Queue::take_back(u8 cost) {
    for (; is_busy(); busy_ &= busy_ - 1) {
        u8 tag = tags_[std::countr_zero(busy_)];
        Job& job = shared_.jobs[tag];
        job.credit -= std::min(job.credit, cost);
        if (first_ == no_tag)
            last_ = tag;
        job.next = std::exchange(first_, tag);
    }
}

void Queue::fail_waiting() {
    while (first_ != no_tag)
        shared_.server.complete(pop(), block::Status::io_error);
}

bool Queue::is_overdue(u64 now) const {
    for (u32 slots = busy_; slots != 0; slots &= slots - 1) {
        if (now >= shared_.jobs[tags_[std::countr_zero(slots)]].deadline)
            return true;
    }
    return false;
}

}  // namespace cairn::ahci
