#include "drivers/ixgbe/driver.hpp"

namespace cairn::ixgbe {
namespace {

using net::Offloads;

constexpr u64 look_interval = 10 * millisecond;
constexpr u64 first_link_patience = 2 * second, drain_patience = 100 * millisecond;

/// In microseconds between interrupts. A frame after a longer silence interrupts at once.
constexpr u32 prompt_spacing = 10, bulk_spacing = 50;
constexpr u64 bulk_frames_per_second = 100'000;

/// The device is told of free slots in batches of at least this many.
constexpr u32 lending_batch = 32;

constexpr u32 max_descriptors_per_frame =
    1 + (net::max_frame_size + data::max_size - 1) / data::max_size;

/// What the device has written before this word, it has finished writing.
u64 result_of(Descriptor& descriptor) {
    return std::atomic_ref(descriptor.second).load(std::memory_order_acquire);
}

constexpr u64 payload_of(u32 size) {
    return u64{size} << data::payload_size_shift;
}

}  // namespace

Driver::Driver(Platform& platform, const DriverStart& start, DriverControl& control,
               net::Channel& channel)
    : platform_(platform), control_(control), controller_(platform, start),
      memory_(controller_.memory), pace_(controller_.device),
      port_(platform, control.link, channel, start.channel_device_address) {}

Outcome<> Driver::start() {
    Device& device = controller_.device;
    Medium& medium = controller_.medium;
    TRY(controller_.bring_up());
    controller_.space_interrupts(prompt_spacing);
    lend_slots();
    TRY(controller_.start_receiving());
    port_.open(controller_.mac(), nic::max_wire_size,
               Offloads::checksum | Offloads::tcp4 | Offloads::tcp6);

    u64 before_link = device.waited();
    auto is_settled = [&]() -> Outcome<bool> {
        TRY(device.check());
        return !medium.is_usable() || medium.speed() || control_.service.shuts_down;
    };
    TRY(device.await(first_link_patience, is_settled));
    log("ready on port {} with {}; waited {} us for the hardware, the last {} us for a link",
        device.port(), controller_.has_interrupt() ? "an interrupt" : "polling", device.waited(),
        device.waited() - before_link);
    moderated_at_ = platform_.now();
    return look(moderated_at_);
}

Outcome<u64> Driver::serve() {
    u64 now = platform_.now();
    bool has_worked = receive();
    has_worked |= retire() && controller_.interrupts_after_sending();
    has_worked |= transmit();
    if (port_.in.lent() < net::slot_count - lending_batch)
        lend_slots();
    bool may_sleep = port_.finish_turn();

    // Reading a register is slow. So a signal is only taken for an event if nothing else explains
    // it, and an event that hides behind frames waits for a later turn.
    if ((!has_worked && controller_.has_interrupt()) || now >= next_look_) [[unlikely]] {
        u64 waited = controller_.device.waited();
        TRY(look(now));
        may_sleep &= controller_.device.waited() == waited;  // A wait uses up signals.
    }
    if (control_.service.shuts_down) [[unlikely]] {
        TRY(shut_down());
        return Ending::powered_off;
    }

    if (port_.out.awaits_completion()) {
        has_awaited_completion_ = true;
        may_sleep &= controller_.interrupts_after_sending();  // They may be done by now.
        controller_.interrupt_after_sending(true);
    }
    if (!may_sleep)
        return now;
    return controller_.has_interrupt() ? controller_.medium.deadline()
                                       : pace_.next_poll(now, has_worked);
}

// Receiving. Section 7.1.

bool Driver::receive() {
    using namespace received;
    nic::Inbound& in = port_.in;
    u32 lent = in.lent();
    while (in.lent() != 0) {
        u64 result = result_of(memory_.receive[in.head()]);
        if (!(result & done))
            break;
        // A frame with a checksum error goes on, unverified. By errata, some of them are sound: UDP
        // without a checksum, and IPv4 fragments.
        if (result & is_last) [[likely]]
            in.finish(size(result), !(result & frame_error),
                      (result & (checked_transport | checksum_errors)) == checked_transport);
        else
            in.add_piece(size(result));
    }
    frames_ += lent - in.lent();
    return lent != in.lent();
}

void Driver::lend_slots() {
    if (port_.in.lend([&](u32 index, u64 address) { memory_.receive[index] = {address, 0}; }))
        controller_.device.write(queue::receive + queue::tail, port_.in.tail());
}

// Transmitting. Section 7.2. A frame's tag is the count of descriptors up to its end.

bool Driver::retire() {
    u32 before = finished_;
    port_.out.retire_in_order([&](u32 end) {
        if (!(result_of(memory_.transmit[(end - 1) % transmit_ring_size]) & data::done))
            return false;
        finished_ = end;
        return true;
    });
    frames_ += finished_ - before;
    return finished_ != before;
}

bool Driver::transmit() {
    auto has_room = [&] {
        return queued_ - finished_ < transmit_ring_size - max_descriptors_per_frame;
    };
    if (!port_.out.take(has_room, [&](nic::Frame& frame) { return send(frame); }))
        return false;
    controller_.device.write(queue::transmit + queue::tail, queued_ % transmit_ring_size);
    return true;
}

inline u32 Driver::send(nic::Frame& frame) {
    u64 command = data::kind | data::add_crc;
    command |= frame.needs_checksum() ? offload(frame) : payload_of(frame.size);
    u64 address = frame.device_address;
    u32 rest = frame.size;
    for (; rest > data::max_size; rest -= data::max_size, address += data::max_size)
        put({address, command | data::max_size});
    put({address, command | data::is_last | data::report | rest});
    return queued_;
}

/// Gives the device the frame's context, and returns what its data descriptors must say.
inline u64 Driver::offload(nic::Frame& frame) {
    bool is_tcp = frame.is_tcp();
    if (!is_tcp && !frame.is_udp()) [[unlikely]] {
        nic::finish_checksum(frame);
        return payload_of(frame.size);
    }
    Descriptor wanted{u64{frame.network_start} << context::link_size_shift |
                          u32(frame.checksum_start - frame.network_start),
                      context::kind | (is_tcp ? context::tcp : 0)};
    u64 command = data::has_context | data::transport_checksum;
    if (frame.needs_segmenting()) {
        nic::prepare_intel_segmentation(frame);
        wanted.second |= u64(frame.payload_start - frame.checksum_start)
                             << context::tcp_size_shift |
                         u64{frame.segment_size} << context::segment_size_shift;
        command |= data::segment | payload_of(frame.size - frame.payload_start);
        if (has(frame.offloads, Offloads::tcp4)) {
            wanted.second |= context::ipv4;
            command |= data::ip_checksum;
        }
    } else {
        command |= payload_of(frame.size);
    }
    if (wanted != context_)
        put(context_ = wanted);
    return command;
}

inline void Driver::put(Descriptor descriptor) {
    memory_.transmit[queued_++ % transmit_ring_size] = descriptor;
}

// All that is not done for each frame.

[[gnu::noinline]] Outcome<> Driver::look(u64 now) {
    Device& device = controller_.device;
    Medium& medium = controller_.medium;
    u32 events = controller_.take_events();
    if (events & causes::memory_error) {
        log("the NIC reports an error in its memory that it cannot correct");
        return Ending::failed;
    }
    if (events & causes::module)
        medium.forget_module();

    bool is_watch_due = pace_.is_watch_due(now);
    if ((events & (causes::link | causes::module)) || is_watch_due || now >= medium.deadline()) {
        u32 speed = TRY(medium.tend());
        TRY(device.check());
        port_.set_speed(speed);
    }
    if (is_watch_due) {
        controller_.collect(port_.statistics());
        if (port_.out.is_stuck(now, pace_.patience())) {
            log("the transmitter hangs with {} frame(s) (head {}, tail {}); the NIC needs a reset",
                port_.out.in_flight(), device.read(queue::transmit + queue::head),
                queued_ % transmit_ring_size);
            return Ending::failed;
        }
    }
    if (now >= next_look_) {
        moderate(now);
        next_look_ = now + device.ticks(look_interval);
    }
    return device.check();
}

/// Many frames are better taken in batches, and a few at once. Interrupts for frames that were sent
/// stay on for a whole interval without need, since turning them on is slow.
void Driver::moderate(u64 now) {
    u64 elapsed = controller_.device.microseconds(now - std::exchange(moderated_at_, now));
    bool is_bulk = std::exchange(frames_, 0) > elapsed * bulk_frames_per_second / second;
    controller_.space_interrupts(is_bulk ? bulk_spacing : prompt_spacing);
    if (!std::exchange(has_awaited_completion_, false) && !port_.out.awaits_completion())
        controller_.interrupt_after_sending(false);
}

[[gnu::cold]] Outcome<> Driver::shut_down() {
    TRY(controller_.device.await(drain_patience, [&] {
        retire();
        return port_.out.in_flight() == 0 || port_.speed() == 0;
    }));
    controller_.collect(port_.statistics());
    return controller_.shut_down();
}

}  // namespace cairn::ixgbe
