#include "drivers/ahci/link.hpp"

namespace cairn::ahci {
namespace {

constexpr u64 stop_timeout = 500 * Waiter::millisecond;  // 10.1.2
constexpr u64 reset_duration = 2 * Waiter::millisecond;  // At least one, says 10.4.2.

/// A device answers a reset within 10 ms, and this leaves room for those that do not.
constexpr u64 presence_timeout = 300 * Waiter::millisecond;

}  // namespace

void Link::open(const PortMemory& memory) {
    auto write_address = [&](u32 offset, const void* part) {
        write(offset, u32(controller_.device_address(part)));
        write(offset + 4, u32(controller_.device_address(part) >> 32));
    };
    write_address(port_registers::command_list, &memory.list);
    write_address(port_registers::received_fises, &memory.received);
    change_command(0, PortCommand::receive);
    change_command(0, PortCommand::power_on | PortCommand::spin_up);
}

void Link::reset(u64 now, u64 patience, bool is_expected) {
    restart(now, patience);
    needs_reset_ = true;
    is_expected_ = is_expected;
}

void Link::restart(u64 now, u64 patience) {
    write(port_registers::enabled_events, 0);
    change_command(PortCommand::start, 0);
    needs_reset_ = false;
    is_expected_ = true;
    deadline_ = now + patience;
    enter(Stage::stopping, now);
}

/// In the order of 10.4.2. A port that does not stop may do so in the reset.
Link::Finding Link::advance(u64 now) {
    u32 control = LinkControl::no_power_saving | speed_limit_ << LinkStatus::speed_shift;
    if (stage_ == Stage::stopping) {
        bool still_runs = is_running();
        if (still_runs && now - since_ < controller_.ticks(stop_timeout))
            return Finding::pending;
        if (!needs_reset_ && !still_runs && !is_device_busy()) {
            enter(Stage::waking, now);
            start();
            return Finding::same_disk;
        }
        write(port_registers::link_control, control | LinkControl::reset);
        read(port_registers::link_control);  // So that the write has arrived when the time starts.
        enter(Stage::resetting, controller_.now());
        return Finding::pending;
    }
    if (stage_ == Stage::resetting) {
        if (now < since_ + controller_.ticks(reset_duration))
            return Finding::pending;
        write(port_registers::link_control, control);
        if (is_running())
            return now - since_ < controller_.ticks(stop_timeout) ? Finding::pending
                                                                  : Finding::runaway;
        enter(Stage::connecting, now);
    }
    return stage_ == Stage::connecting ? connect(now) : wake(now);
}

Link::Finding Link::connect(u64 now) {
    u32 status = read(port_registers::link_status);
    if ((status & LinkStatus::detection) == LinkStatus::established) {
        speed_ = u32(bits(status, 7, LinkStatus::speed_shift));
        enter(Stage::waking, now);
        return wake(now);
    }
    is_expected_ |= (status & LinkStatus::present) != 0;
    if (is_expected_)
        return now < deadline_ ? Finding::pending : Finding::no_link;
    return now - since_ < controller_.ticks(presence_timeout) ? Finding::pending : Finding::nothing;
}

Link::Finding Link::wake(u64 now) {
    // While the device counts as exchanged, its first frame does not reach the task file (3.3.8).
    write(port_registers::link_errors, ~0U);
    if (is_device_busy())
        return now < deadline_ ? Finding::pending : Finding::busy;

    // Not all devices get the signature's lower half right.
    if (read(port_registers::signature) >> 16 != ata::signatures::disk >> 16)
        return Finding::other_device;
    start();
    return Finding::disk;
}

void Link::start() const {
    watch_for(0);
    change_command(0, PortCommand::start);
}

u64 Link::next_look(u64 now) const {
    return stage_ == Stage::resetting ? now + controller_.ticks(reset_duration)
                                      : now + controller_.waiter().poll_interval(now - since_);
}

bool Link::slow_down() {
    if (speed_ <= 1)
        return false;
    speed_limit_ = speed_ - 1;
    return true;
}

void Link::watch_for(u32 events) const {
    write(port_registers::link_errors, ~0U);
    write(port_registers::events, ~0U);
    write(port_registers::enabled_events, events);
}

void Link::enter(Stage stage, u64 now) {
    stage_ = stage;
    since_ = now;
}

void Link::change_command(u32 cleared, u32 set) const {
    write(port_registers::command,
          (read(port_registers::command) & ~(cleared | PortCommand::power_request)) | set);
}

bool Link::is_running() const {
    return read(port_registers::command) & PortCommand::is_running;
}

bool Link::is_device_busy() const {
    return read(port_registers::task_file) & (ata::Status::busy | ata::Status::data_request);
}

}  // namespace cairn::ahci
