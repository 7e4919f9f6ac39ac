#include "drivers/e1000/driver.hpp"

namespace cairn::e1000 {
namespace {

/// A descriptor's bytes must fit the transmitter's buffer with room to spare.
constexpr u32 max_piece_size = 4 * KiB;

/// The NIC may report a long last descriptor before it has read all of it, in a frame that it cuts
/// into segments and in the next. So those end with a short one.
constexpr u32 sentinel_size = 4;

/// With a context and a sentinel.
constexpr u32 max_descriptors = (net::max_frame_size + max_piece_size - 1) / max_piece_size + 2;

/// So many received frames are worth a read of a register to save an interrupt.
constexpr u32 burst = 4;

constexpr u64 flush_timeout = 100 * Waiter::millisecond;

/// What the NIC wrote before it, such as the frame, is read afterwards.
u64 written_back(Descriptor& descriptor) {
    return std::atomic_ref(descriptor.second).load(std::memory_order_acquire);
}

}  // namespace

Driver::Driver(Platform& platform, const DriverStart& start, DriverControl& control,
               net::Channel& channel)
    : platform_(platform), start_(start), control_(control.service),
      rings_(*reinterpret_cast<Rings*>(start.dma.cpu.address)),
      waiter_(platform, start.service.tsc_hz), pace_(waiter_), chip_(platform, start, waiter_),
      port_(platform, control.link, channel, start.channel_device_address) {}

Outcome<> Driver::start() {
    TRY(chip_.bring_up());  // Until here the NIC may be using the last life's rings.
    u64 rings = start_.dma.device_address;
    chip_.place_ring(ring::receive, rings + offsetof(Rings, receive), sizeof(Rings::receive));
    chip_.place_ring(ring::transmit, rings + offsetof(Rings, transmit), sizeof(Rings::transmit));
    chip_.enable_transmitter();
    lend_slots();

    log("{} ready with {}; waited {} us for the hardware", chip_.name(),
        chip_.has_interrupt() ? "an interrupt" : "polling", waiter_.waited());
    port_.open(chip_.mac(), nic::max_wire_size, chip_.offloads_at(0));
    return follow_link();
}

Outcome<u64> Driver::serve() {
    u64 now = platform_.now();
    if (pace_.is_watch_due(now)) [[unlikely]]
        TRY(watch(now));

    bool has_received = receive(), has_sent = transmit();
    if (control_.shuts_down) [[unlikely]]
        return shut_down();

    if (!chip_.has_interrupt()) {
        u64 deadline = pace_.next_poll(now, has_received || has_sent);
        return port_.finish_turn() ? deadline : now;
    }

    // One vector has all causes. If frames hide a change of the link, the next watch finds it.
    if (!has_received && !has_sent)
        TRY(follow_link());
    if (!port_.finish_turn())
        return now;
    platform_.write(interrupts::enable,
                    interrupts::received | (port_.out.awaits_completion() ? interrupts::sent : 0));
    return never;
}

// Receiving.

/// All frames of a burst but the first have asked for an interrupt that would find nothing to do.
bool Driver::receive() {
    u32 count = take_received();
    if (count >= burst && chip_.has_interrupt()) {
        platform_.write(interrupts::causes, interrupts::received);
        platform_.read(status::offset);  // A frame whose cause that write clears is in RAM by now.
        take_received();
    }
    has_heard_ |= count != 0;
    lend_slots();
    return count != 0;
}

/// Returns how many descriptors the NIC has filled.
u32 Driver::take_received() {
    using namespace received;
    nic::Inbound& in = port_.in;
    u32 lent = in.lent();
    while (in.lent() != 0) {
        u64 word = written_back(rings_.receive[in.head()]);
        if (!(word & done))
            break;
        if (word & last) [[likely]]
            in.finish(u16(word), !(word & frame_errors),
                      (word & (checked | unchecked | checksum_errors)) == checked);
        else
            in.add_piece(u16(word));
    }
    return lent - in.lent();
}

void Driver::lend_slots() {
    if (!port_.in.lend([&](u32 index, u64 address) { rings_.receive[index] = {address, 0}; }))
        return;
    platform_.write(ring::receive + ring::tail, port_.in.tail());

    // Not before, because Bochs takes a ring that has never had a descriptor for a full one.
    if (!std::exchange(is_receiving_, true)) [[unlikely]]
        chip_.enable_receiver();
}

// Sending.

bool Driver::transmit() {
    retire();
    auto has_room = [&] { return (oldest_ - tail_ - 1) % transmit_ring_size >= max_descriptors; };
    if (!port_.out.take(has_room, [&](nic::Frame& frame) { return send(frame); }))
        return false;
    platform_.write(ring::transmit + ring::tail, tail_);
    return true;
}

void Driver::retire() {
    port_.out.retire([&](u32 last) {
        if (!(written_back(rings_.transmit[last]) & sending::done))
            return false;
        oldest_ = (last + 1) % transmit_ring_size;
        return true;
    });
}

/// Returns the frame's last descriptor.
u32 Driver::send(nic::Frame& frame) {
    using namespace sending;
    u64 flags = add_crc;
    u32 sentinel = std::exchange(has_segmented_, frame.needs_segmenting()) ? sentinel_size : 0;
    if (frame.needs_segmenting()) {
        flags |= describe_segments(frame);
        // The first descriptor must not end with the headers.
        sentinel = frame.size > frame.payload_start + sentinel_size ? sentinel_size : 0;
    } else if (frame.needs_checksum()) {
        flags |= describe_checksum(frame);
    }

    u64 address = frame.device_address;
    u32 rest = frame.size;
    while (rest > (sentinel ? sentinel : max_piece_size)) {
        u32 size = std::min(rest - sentinel, max_piece_size);
        push({address, flags | size});
        address += size;
        rest -= size;
    }
    return push({address, flags | last | report | rest});
}

/// This and the next return the flags for the frame's descriptors.
u64 Driver::describe_checksum(nic::Frame& frame) {
    using namespace sending;
    if (!frame.is_tcp() && !frame.is_udp()) [[unlikely]] {
        nic::finish_checksum(frame);
        return 0;
    }
    Descriptor wanted{
        checksum_range(frame.checksum_start, frame.checksum_start + frame.checksum_offset) << 32,
        context | (frame.is_tcp() ? is_tcp : 0)};
    if (wanted.first != context_.first || wanted.second != context_.second)
        push(context_ = wanted);
    return data | checksum;
}

u64 Driver::describe_segments(const nic::Frame& frame) {
    using namespace sending;
    nic::prepare_intel_segmentation(frame);
    bool is_v4 = has(frame.offloads, net::Offloads::tcp4);
    u64 ip = checksum_range(frame.network_start,
                            frame.network_start + offsetof(net::Ipv4Header, checksum),
                            is_v4 ? frame.checksum_start - 1 : 0);
    u64 tcp = checksum_range(frame.checksum_start, frame.checksum_start + frame.checksum_offset);
    context_ = {ip | tcp << 32, context | segment | is_tcp | (is_v4 ? is_ipv4 : 0) |
                                    (frame.size - frame.payload_start) |
                                    u64{frame.payload_start} << headers_size_shift |
                                    u64{frame.segment_size} << segment_size_shift};
    push(context_);
    return data | segment | checksum | (is_v4 ? ip_checksum : 0);
}

u32 Driver::push(Descriptor descriptor) {
    rings_.transmit[tail_] = descriptor;
    return std::exchange(tail_, (tail_ + 1) % transmit_ring_size);
}

// Watching.

[[gnu::cold]] Outcome<> Driver::watch(u64 now) {
    TRY(follow_link());
    TRY(chip_.count(port_.statistics()));
    if (!std::exchange(has_heard_, false))
        TRY(chip_.check_phy());

    retire();
    if (!port_.out.is_stuck(now, pace_.patience()))
        return {};
    log("the transmitter hangs with {} frame(s) (head {}, tail {}); the NIC needs a reset",
        port_.out.in_flight(), platform_.read(ring::transmit + ring::head), tail_);
    return Ending::failed;
}

Outcome<> Driver::follow_link() {
    u32 speed = TRY(chip_.link_speed());
    if (speed != port_.speed() && speed != 0) [[unlikely]]
        port_.open(chip_.mac(), nic::max_wire_size, chip_.offloads_at(speed));
    port_.set_speed(speed);
    return {};
}

[[gnu::cold]] Ending Driver::shut_down() {
    TRY(waiter_.await(flush_timeout, [&] {
        transmit();
        return port_.out.in_flight() == 0;
    }));
    TRY(chip_.shut_down());
    return Ending::powered_off;
}

}  // namespace cairn::e1000
