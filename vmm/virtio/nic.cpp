#include "vmm/virtio/nic.hpp"

#include "lib/virtio_offloads.hpp"
#include "vmm/host.hpp"
#include "vmm/virtio/tcp_run.hpp"

namespace cairn::vmm::virtio {

using net::Offloads;

namespace {

constexpr unsigned receive_queue = 0, transmit_queue = 1;

/// In Mb/s. Netsvc only asks whether it is 0.
constexpr u32 nominal_speed = 10'000;

/// What a driver has room for if it knows of no MTU and cannot merge (section 5.1.6.3.1).
constexpr u32 standard_mtu = 1500;

/// TCP makes frames this large only while it has much to send, and a window to match.
constexpr u32 bulk_size = 32 * KiB;

constexpr bool is_within(Offloads wanted, Offloads agreed) {
    return (wanted & ~agreed) == Offloads::none;
}

}  // namespace

Nic::Nic(GuestMemory& memory, const GuestNic& grant, unsigned number, u64 tsc_hz)
    : Device(memory, {1, 0x02'00'00, 2, offsetof(NetConfiguration, speed)},
             Text<16>("nic{}", number)),
      grant_(grant), number_(number),
      channel_(*reinterpret_cast<net::Channel*>(grant.channel.address)),
      sender_(channel_.to_service), receiver_(channel_.to_device), state_{Batching(tsc_hz)} {
    using namespace net_feature;
    offer(checksum | tcp4 | tcp6 | driver_checksum | driver_tcp4 | driver_tcp6 | merged_buffers |
          mtu | mac | net_feature::status);
    state_.has_link = channel_.service.speed != 0;
    follow_status();
}

u64 Nic::read_device_configuration(u32 offset, unsigned size) {
    u16 link = state_.has_link ? NetConfiguration::link_up : 0;
    return pci::read_part(NetConfiguration{grant_.mac, link, 1, grant_.mtu}, offset, size);
}

/// Whatever waits in the channel was meant for an earlier driver.
[[gnu::noinline]] void Nic::follow_status() {
    using namespace net_feature;
    auto agreed = [&](u64 sums, u64 cuts4, u64 cuts6) {
        auto given = [&](u64 feature, Offloads offload) {
            return has_accepted(sums) && has_accepted(feature) ? offload : Offloads::none;
        };
        return given(sums, Offloads::checksum) | given(cuts4, Offloads::tcp4) |
               given(cuts6, Offloads::tcp6);
    };
    u32 payload =
        has_accepted(mtu | merged_buffers) ? grant_.mtu : std::min<u32>(grant_.mtu, standard_mtu);
    state_.batching.stop();
    state_ = {.batching = state_.batching,
              .sends = agreed(checksum, tcp4, tcp6),
              .takes = agreed(driver_checksum, driver_tcp4, driver_tcp6),
              .frame_limit = net::ethernet_header_size + net::vlan_tag_size + payload,
              .has_link = state_.has_link};

    receiver_ = net::Receiver(channel_.to_device);
    (void)receiver_.release();
    channel_.device.frame_limit = state_.frame_limit;
    channel_.device.offloads = state_.takes;
    channel_.device.speed = is_running() ? nominal_speed : 0;
    host::signal_net(number_);
}

void Nic::answer_signal() {
    if (bool has_link = channel_.service.speed != 0; has_link != state_.has_link) [[unlikely]] {
        state_.has_link = has_link;
        announce_configuration();
    }
    if (state_.is_stalled)
        flush();
    if (!state_.is_starved && !receiver_.is_undisturbed())
        receive();
}

void Nic::serve(unsigned queue) {
    if (queue == receive_queue)
        return receive();
    if (!state_.batching.note_notification(host::now()))
        return flush();

    // This frame leaves at once, but its buffer can come back with the interrupt for the batch.
    host::wake(0);
    transmit();
    pass_on();
}

void Nic::advance(u64 now) {
    if (now < deadline())
        return;
    state_.batching.note_poll(now, transmit());
    flush();
}

/// Sends what there is. Unless the queue is polled, that asks for a notification of the next frame.
void Nic::flush() {
    transmit();
    publish(transmit_queue);
    pass_on();
}

void Nic::pass_on() {
    if (sender_.publish())
        host::signal_net(number_);
}

/// Returns how many chains it has put. The queue's size bounds that.
[[gnu::noinline, gnu::flatten]] u32 Nic::transmit() {
    u32 count = 0;
    state_.is_stalled = false;
    set_polled(transmit_queue, state_.batching.is_on());
    for (Chain chain; take(transmit_queue, chain); ++count) {
        if (!send(chain)) [[unlikely]] {
            state_.is_stalled = true;
            rewind(transmit_queue);
            break;
        }
        put(transmit_queue, chain, 0);
    }
    if (state_.is_stalled || state_.batching.is_on())
        mute(transmit_queue);
    return count;
}

/// Returns false if the frame must wait.
bool Nic::send(const Chain& chain) {
    u32 size = chain.readable - u32{sizeof(NetHeader)};
    if (!chain.is_in_ram || chain.readable <= sizeof(NetHeader) || size > net::max_frame_size)
        [[unlikely]] {
        complain("a frame to send is empty, too long or not in RAM; it is dropped");
        return true;
    }
    if (!sender_.has_room(size) && sender_.may_sleep(size)) [[unlikely]]
        return false;

    BufferCursor cursor;
    net::Descriptor frame = descriptor_for(chain.read<NetHeader>(memory_, cursor), size);
    if (frame.offloads != Offloads::none &&
        !(has(frame.offloads, Offloads::checksum) && is_within(frame.offloads, state_.sends)))
        [[unlikely]] {
        complain("a frame to send asks for an offload that was not agreed on; it is dropped");
        return true;
    }
    chain.read(memory_, cursor, {sender_.next(), size});
    sender_.push(frame);
    if (size >= bulk_size)
        state_.batching.note_bulk();
    return true;
}

[[gnu::noinline, gnu::flatten]] void Nic::receive() {
    if (!is_running())
        return;
    state_.is_starved = false;
    bool may_join = has_accepted(net_feature::merged_buffers);
    u32 turns = 0;
    for (;; ++turns) {
        if (turns == net::slot_count) [[unlikely]] {
            host::wake(0);  // Netsvc cannot keep a handler here.
            break;
        }
        if (auto frame = receiver_.peek()) {
            if (!can_take(*frame)) [[unlikely]] {
                complain("netsvc has sent a frame that the driver cannot take; it is dropped");
            } else if (may_join && TcpRun::may_start_with(*frame, receiver_.bytes(*frame)) &&
                       deliver_run(*frame, may_join)) {
                continue;
            } else if (!deliver(*frame)) {
                state_.is_starved = true;
                break;
            }
            receiver_.pop(*frame);
        } else if (receiver_.may_sleep()) {
            break;
        }
    }
    if (turns != 0)
        state_.batching.note_backlog(turns);
    if (receiver_.take_garbled() != 0) [[unlikely]]
        complain("netsvc's queue makes no sense; the frames in it are dropped");
    if (!state_.is_starved)
        mute(receive_queue);
    publish(receive_queue);
    if (receiver_.release())
        host::signal_net(number_);
}

bool Nic::can_take(const net::Descriptor& frame) const {
    if (frame.size < net::ethernet_header_size)
        return false;
    if (frame.offloads == Offloads::none)
        return frame.size <= state_.frame_limit;
    if (!is_within(frame.offloads, state_.takes) ||
        u32{frame.checksum_start} + frame.checksum_offset + sizeof(u16) > frame.size)
        return false;
    if (frame.offloads == Offloads::checksum)
        return frame.size <= state_.frame_limit;
    return !is_within(Offloads::tcp4 | Offloads::tcp6, frame.offloads) && frame.segment_size != 0 &&
           frame.payload_start <= frame.size;
}

NetHeader Nic::header_for(const net::Descriptor& frame) const {
    NetHeader header = cairn::virtio::header_for(frame);
    header.buffer_count = 1;
    if (frame.offloads == Offloads::none && frame.is_verified && state_.takes != Offloads::none)
        header.flags = NetHeader::is_verified;
    return header;
}

/// The guest gets all of the frame, or keeps all its buffers. Returns false if the frame must wait.
bool Nic::deliver(const net::Descriptor& frame) {
    Bytes bytes = receiver_.bytes(frame);
    Chain chain;
    if (!take_buffer(chain))
        return false;

    NetHeader header = header_for(frame);
    if (sizeof(NetHeader) + frame.size > chain.writable) {
        Delivery delivery = scatter(chain, header, {&bytes, 1});
        if (delivery == Delivery::too_long)
            complain("a frame is too long for the driver's buffers; it is dropped");
        return delivery != Delivery::starved;
    }
    BufferCursor cursor;
    chain.write(memory_, cursor, header);
    chain.write(memory_, cursor, bytes);
    put(receive_queue, chain, sizeof(NetHeader) + frame.size);
    return true;
}

/// Delivers and pops the frame with the segments that follow it, if there are any. It waits for
/// none, and gives up joining once the buffers do not hold a run.
[[gnu::noinline]] bool Nic::deliver_run(const net::Descriptor& frame, bool& may_join) {
    TcpRun run;
    if (!run.start(receiver_.bytes(frame), state_.takes))
        return false;
    net::Receiver ahead = receiver_;
    ahead.pop(frame);
    for (auto next = ahead.peek(); next && run.extend(*next, ahead.bytes(*next));
         next = ahead.peek())
        ahead.pop(*next);
    if (run.segments() == 1)
        return false;

    Chain chain;
    NetHeader header = header_for(run.finish());
    may_join = take_buffer(chain) && scatter(chain, header, run.pieces()) == Delivery::done;
    if (may_join)
        receiver_ = ahead;
    return may_join;
}

/// Puts a frame into a chain that has been taken, and into as many more as it needs.
[[gnu::noinline, gnu::flatten]] Nic::Delivery Nic::scatter(const Chain& first, NetHeader header,
                                                           std::span<const Bytes> pieces) {
    u16 limit = has_accepted(net_feature::merged_buffers) ? size_of(receive_queue) : 1;
    Chain further;
    const Chain* chain = &first;
    BufferCursor cursor;
    first.skip(cursor, sizeof(NetHeader));
    u32 room = first.writable - sizeof(NetHeader);
    for (Bytes bytes : pieces) {
        while (!bytes.empty()) {
            if (room == 0) {
                put(receive_queue, *chain, chain->writable);
                if (header.buffer_count == limit || !take_buffer(further)) {
                    rewind(receive_queue, header.buffer_count);
                    return header.buffer_count == limit ? Delivery::too_long : Delivery::starved;
                }
                ++header.buffer_count;
                chain = &further;
                cursor = {};
                room = further.writable;
            }
            u32 size = std::min(u32(bytes.size()), room);
            chain->write(memory_, cursor, bytes.first(size));
            bytes = bytes.subspan(size);
            room -= size;
        }
    }
    put(receive_queue, *chain, chain->writable - room);
    cursor = {};
    first.write(memory_, cursor, header);
    return Delivery::done;
}

bool Nic::take_buffer(Chain& chain) {
    if (!take(receive_queue, chain))
        return false;
    if (chain.is_in_ram && chain.readable == 0 && chain.writable >= sizeof(NetHeader)) [[likely]]
        return true;
    fail("a receive buffer is not writable, not in RAM, or shorter than a header");
    return false;
}

}  // namespace cairn::vmm::virtio
