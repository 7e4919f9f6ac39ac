#include "vmm/devices/uart.hpp"

namespace cairn::vmm {

using namespace uart;

u8 Uart::read(unsigned offset) {
    bool divisor = line_control_ & lcr::divisor_access;
    switch (offset) {
    case data: return divisor ? divisor_[0] : read_data();
    case interrupt_enable: return divisor ? divisor_[1] : interrupt_enable_;
    case interrupt_id: return read_interrupt_id();
    case line_control: return line_control_;
    case modem_control: return modem_control_;
    case line_status: return read_line_status();
    case modem_status:
        reconsider(ier::modem_status);
        return modem_inputs() | std::exchange(modem_changes_, 0);
    default: return scratch_;
    }
}

void Uart::write(unsigned offset, u8 value) {
    polls_ = 0;
    if (offset <= interrupt_enable && (line_control_ & lcr::divisor_access)) {
        divisor_[offset] = value;
        return;
    }
    switch (offset) {
    case data: return transmit(value);
    case interrupt_enable: return write_interrupt_enable(value);
    case interrupt_id: return write_fifo_control(value);
    case line_control: return write_line_control(value);
    case modem_control: return write_modem_control(value);
    case scratch: scratch_ = value; return;
    default: return;
    }
}

size_t Uart::receive(Bytes bytes) {
    size_t count = std::min(bytes.size(), input_room());
    for (u8 byte : bytes.first(count))
        input_.push(byte);
    reconsider(ier::received);
    return count;
}

size_t Uart::peek_input(std::span<u8> buffer) const {
    size_t count = std::min<size_t>(buffer.size(), input_.size());
    for (u32 index = 0; index < count; ++index)
        buffer[index] = input_[index];
    return count;
}

void Uart::consume_input(size_t count) {
    input_.drop(u32(std::min<size_t>(count, input_.size())));
    news_ |= News::queues;
    reconsider(ier::received);
}

void Uart::consume_output(size_t count) {
    output_.drop(u32(std::min<size_t>(count, output_.size())));
    reconsider(ier::transmitter_empty);
}

/// Drivers read the receiver blindly while they set the port up, before any of this is true.
bool Uart::listening() const {
    return (modem_control_ & mcr::rts) || (interrupt_enable_ & ier::received) ||
           polls_ == polling_threshold;
}

[[gnu::always_inline]] inline unsigned Uart::received_count() const {
    if (!looped_.empty() || loopback())
        return looped_.size();
    return !input_.empty() && listening() ? input_.size() : 0;
}

u8 Uart::modem_inputs() const {
    if (!loopback())
        return modem::cts | modem::dsr | modem::carrier;
    auto wire = [&](u8 output, u8 input) { return modem_control_ & output ? input : 0; };
    return wire(mcr::rts, modem::cts) | wire(mcr::dtr, modem::dsr) | wire(mcr::out1, modem::ring) |
           wire(mcr::out2, modem::carrier);
}

/// In the order of the datasheet's table IV. Four characters take no time on this line, so data
/// below the trigger level times out at once.
u8 Uart::cause() const {
    if ((interrupt_enable_ & ier::line_status) && line_errors_)
        return iir::line_status;
    if (unsigned count = interrupt_enable_ & ier::received ? received_count() : 0)
        return count >= trigger_level_ ? iir::received : iir::timeout;
    if ((interrupt_enable_ & ier::transmitter_empty) && transmit_request_ && can_transmit())
        return iir::transmitter_empty;
    if ((interrupt_enable_ & ier::modem_status) && modem_changes_)
        return iir::modem_status;
    return iir::none;
}

/// A cause that is not enabled cannot move the interrupt line.
void Uart::reconsider(u8 enable_bit, u8 news) {
    if (interrupt_enable_ & enable_bit)
        news_ |= news;
}

u8 Uart::read_data() {
    if (received_count() == 0)
        return 0;
    // Without a FIFO, each byte interrupts anew.
    reconsider(ier::received, fifos_enabled_ ? News::interrupt : News::new_edge);
    if (!looped_.empty())
        return looped_.pop();
    if (input_.size() == 1)
        news_ |= News::queues;
    return input_.pop();
}

u8 Uart::read_interrupt_id() {
    u8 reported = cause();
    if (reported == iir::transmitter_empty) {
        transmit_request_ = false;
        news_ |= News::interrupt;
    }
    return reported | (fifos_enabled_ ? iir::fifos_enabled : 0);
}

u8 Uart::read_line_status() {
    u8 status = can_transmit() ? lsr::holding_empty | lsr::transmitter_empty : 0;
    if (line_errors_) [[unlikely]] {
        status |= std::exchange(line_errors_, 0);
        reconsider(ier::line_status);
    }
    if (polls_ < polling_threshold)
        ++polls_;
    if (input_.empty() && looped_.empty()) [[likely]]
        return status;
    return status | (received_count() ? lsr::data_ready : 0);
}

void Uart::transmit(u8 byte) {
    // The write withdraws a transmitter interrupt, and the byte's departure raises the next.
    reconsider(ier::transmitter_empty, transmit_request_ ? News::new_edge : News::interrupt);
    transmit_request_ = true;
    if (loopback()) [[unlikely]]
        return loop_back(byte);
    if (output_.empty() || output_.room() <= reserve + 1) [[unlikely]] {
        news_ |= News::queues;
        if (output_.room() == 0)
            return;
    }
    output_.push(byte);
}

/// An overrun loses the new byte if there is a FIFO, and the old one if not (section 8.4).
[[gnu::noinline]] void Uart::loop_back(u8 byte) {
    reconsider(ier::received | ier::line_status);
    if (looped_.size() >= (fifos_enabled_ ? fifo_size : 1)) {
        line_errors_ |= lsr::overrun;
        if (fifos_enabled_)
            return;
        looped_.clear();
    }
    looped_.push(byte);
}

void Uart::write_interrupt_enable(u8 value) {
    if (value & ~interrupt_enable_ & ier::transmitter_empty)
        transmit_request_ = true;
    interrupt_enable_ = value & ier::all;
    news_ |= News::interrupt;
}

/// There is no transmit FIFO to clear: what was written has left.
void Uart::write_fifo_control(u8 value) {
    bool enable = value & fcr::enable;
    if (enable != fifos_enabled_ || (enable && (value & fcr::clear_receiver)))
        looped_.clear();
    fifos_enabled_ = enable;
    trigger_level_ = enable ? fcr::trigger_levels[value >> 6] : 1;
    reconsider(ier::received);
}

void Uart::write_line_control(u8 value) {
    if (loopback() && (value & ~line_control_ & lcr::send_break)) {
        loop_back(0);
        line_errors_ |= lsr::break_received;
    }
    line_control_ = value;
}

[[gnu::noinline]] void Uart::write_modem_control(u8 value) {
    u8 before = modem_inputs();
    modem_control_ = value & mcr::all;
    u8 after = modem_inputs();
    // Only the end of a ring counts as a change (section 8.8).
    modem_changes_ |= ((before ^ after) & ~(after & modem::ring)) >> 4;
    reconsider(ier::all);
}

}  // namespace cairn::vmm
