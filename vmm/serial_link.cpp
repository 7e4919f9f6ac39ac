#include "vmm/serial_link.hpp"

namespace cairn::vmm {

[[gnu::noinline]] void SerialLink::serve_queues() {
    if (input_waits_)
        receive();
    has_chores_ = input_waits_ || source_;
    if (!output_waits_ && (source_ || !chipset_.serial_output(port_).empty())) {
        u64 now = host::now();
        if (deadline_ == never)
            deadline_ = now + batch_time_;
        else if (now >= deadline_)
            flush();
    }
}

[[gnu::noinline]] void SerialLink::exchange() {
    receive();
    if (std::exchange(output_waits_, false))
        flush();
}

void SerialLink::receive() {
    u8 buffer[64];
    auto wanted =
        std::span(buffer).first(std::min(sizeof(buffer), chipset_.serial_input_room(port_)));
    size_t count = input_.read(wanted);
    chipset_.receive_serial(port_, wanted.first(count));
    input_waits_ = count == wanted.size();
    has_chores_ |= input_waits_;
}

void SerialLink::flush() {
    deadline_ = never;
    while (!output_waits_ && source_) {
        if (Bytes bytes = source_->pending(); bytes.empty())
            source_ = nullptr;
        else
            source_->consume(send(bytes));
    }
    while (!output_waits_ && !chipset_.serial_output(port_).empty()) {
        chipset_.consume_serial_output(port_, send(chipset_.serial_output(port_)));
        has_flushed_port_ = true;
    }
}

size_t SerialLink::send(Bytes bytes) {
    size_t count = output_.write(bytes);
    output_waits_ = count < bytes.size();
    return count;
}

void SerialLink::send_first(Source& source, u64 deadline) {
    source_ = &source;
    has_chores_ = true;
    if (!output_waits_)
        deadline_ = deadline;
    chipset_.mark(0);
}

}  // namespace cairn::vmm
