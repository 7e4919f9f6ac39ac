// The driver's end of a net::Channel, for a NIC that does DMA straight in the slots. Also usable on
// the host.
//
// Whatever netsvc writes into the channel, the NIC is only given addresses within it, and lengths
// and offloads that were copied and then checked.
#pragma once

#include "lib/log.hpp"
#include "lib/net_queue.hpp"
#include "lib/nic_offload.hpp"
#include "lib/waiter.hpp"

namespace cairn::nic {

/// With a VLAN tag, and without the frame check sequence.
inline constexpr u32 max_wire_size = net::ethernet_header_size + net::vlan_tag_size + net::max_mtu;

/// In Mb/s, for a NIC that does not tell.
inline constexpr u32 nominal_speed = 10'000;

/// Lends slots to the NIC, one to a descriptor, and passes on the frames that it fills them with.
/// The NIC's ring starts at descriptor 0 in each life, wherever the queue stands.
class Inbound {
public:
    Inbound(net::Channel& channel, u64 channel_device_address)
        : channel_(channel), sender_(channel.to_service),
          slots_address_(channel_device_address + offsetof(net::Channel, to_service)),
          origin_(sender_.position()), filled_(origin_), lent_(origin_) {}

    /// Calls `post(descriptor, device_address)` for each slot that has become free, and returns
    /// whether there was one. One descriptor always stays unused.
    bool lend(auto post) {
        u32 count = lendable();
        for (u32 position = lent_, end = lent_ + count; position != end; ++position)
            post(descriptor_at(position),
                 slots_address_ + u64{position % net::slot_count} * net::slot_size);
        lent_ += count;
        return count != 0;
    }

    /// The NIC has the descriptors from `head` to before `tail`.
    u32 head() const { return descriptor_at(filled_); }
    u32 tail() const { return descriptor_at(lent_); }
    u32 lent() const { return lent_ - filled_; }

    /// The NIC has filled the descriptor at `head` with a whole frame, or with the last piece of
    /// one. A frame that is not intact is counted and dropped.
    void finish(u32 size, bool is_intact, bool is_verified) {
        bool is_usual = filled_ == sender_.position() && !is_spoiled_ && is_intact &&
                        size >= net::ethernet_header_size && size <= net::slot_size;
        if (!is_usual) [[unlikely]]
            return finish_pieces(size, is_intact, is_verified);
        sender_.push({.size = size, .is_verified = is_verified});
        ++filled_;
    }

    /// The same for any other piece. It is moved if it does not follow the last one, as where the
    /// queue wraps.
    void add_piece(u32 size) {
        const u8* piece = net::slot_at(channel_.to_service, filled_++);
        is_spoiled_ |= size > net::slot_size || gathered_ + size > max_wire_size ||
                       filled_ - sender_.position() > net::Queue::spare_slots;
        if (is_spoiled_)
            return skip_filled();
        if (u8* end = sender_.next() + gathered_; end != piece)
            __builtin_memmove(end, piece, size);
        gathered_ += size;
    }

    [[nodiscard]] bool publish() { return sender_.publish(); }

    /// While the NIC has plenty of slots, its next frame is early enough to lend it more.
    [[nodiscard]] bool may_sleep() {
        return lent() >= net::slot_count / 2 ||
               sender_.may_sleep((lent_ - sender_.position() + 1) * net::slot_size);
    }

private:
    u32 descriptor_at(u32 position) const { return (position - origin_) % net::slot_count; }

    u32 lendable() const {
        u32 room = sender_.room(), taken = lent_ - sender_.position();
        return room > taken ? std::min(room - taken, net::slot_count - 1 - lent()) : 0;
    }

    [[gnu::noinline]] void finish_pieces(u32 size, bool is_intact, bool is_verified) {
        add_piece(size);
        if (is_intact && !is_spoiled_ && gathered_ >= net::ethernet_header_size)
            sender_.push({.size = gathered_, .is_verified = is_verified});
        else
            ++channel_.statistics.damaged;
        skip_filled();
        gathered_ = 0;
        is_spoiled_ = false;
    }

    void skip_filled() {
        while (sender_.position() != filled_)
            sender_.skip();
    }

    net::Channel& channel_;
    net::Sender sender_;
    u64 slots_address_;
    u32 origin_, filled_, lent_;  ///< Positions in the queue.

    u32 gathered_ = 0;  ///< Bytes of the frame that has not ended yet.
    bool is_spoiled_ = false;
};

/// Hands out the frames to send, and frees their slots when the NIC is done with them.
class Outbound {
public:
    Outbound(net::Channel& channel, u64 channel_device_address)
        : channel_(channel), receiver_(channel.to_device),
          device_offset_(channel_device_address - reinterpret_cast<u64>(&channel)) {}

    /// What the NIC takes. With a limit of 0, all frames are dropped.
    void accept(u32 frame_limit, net::Offloads offloads) {
        frame_limit_ = frame_limit;
        refused_ = ~offloads;
    }

    /// While `has_room()`, calls `send(frame)`, which gives the frame to the NIC and returns a tag
    /// for `retire`, such as its last descriptor. Returns whether it did so at all. Frames that
    /// break the rules are counted and dropped.
    bool take(auto has_room, auto send) {
        u32 before = sent_;
        is_blocked_ = false;
        for (u32 tries = 0; tries < net::slot_count; ++tries) {
            auto descriptor = receiver_.peek();
            if (!descriptor)
                break;
            if (in_flight() == net::slot_count || !has_room()) [[unlikely]] {
                is_blocked_ = true;
                break;
            }
            u8* bytes = receiver_.bytes(*descriptor).data();
            Frame frame{*descriptor, bytes, reinterpret_cast<u64>(bytes) + device_offset_};
            u32 position = receiver_.position();
            receiver_.pop(*descriptor);
            if (admit(frame)) [[likely]]
                flights_[sent_++ % net::slot_count] = {position, send(frame)};
            else
                ++channel_.statistics.unsent;
        }
        channel_.statistics.unsent += receiver_.take_garbled();
        return sent_ != before;
    }

    /// Forgets the oldest frames for as long as `is_done(tag)`.
    void retire(auto is_done) {
        u32 oldest = retired_;
        while (oldest != sent_ && is_done(flights_[oldest % net::slot_count].tag))
            ++oldest;
        retired_ = oldest;
    }

    /// The same for a NIC that finishes frames in order, which takes fewer looks. The last tag for
    /// which `is_done` holds is the newest.
    void retire_in_order(auto is_done) {
        u32 oldest = retired_;
        for (u32 unknown = sent_ - oldest; unknown != 0;) {
            u32 before = unknown / 2;
            if (is_done(flights_[(oldest + before) % net::slot_count].tag)) {
                oldest += before + 1;
                unknown -= before + 1;
            } else {
                unknown = before;
            }
        }
        retired_ = oldest;
    }

    u32 in_flight() const { return sent_ - retired_; }

    /// Whether the driver must hear when frames have been sent. Otherwise it can save the
    /// interrupt, and retire them whenever it next runs.
    bool awaits_completion() const {
        return is_blocked_ || receiver_.position() - held_from() > net::slot_count / 4;
    }

    /// Whether the NIC has had frames and a link, but sent nothing, for `patience` ticks and over
    /// several calls: one long gap may mean that the whole machine stood still. Call it after
    /// `retire`, about once a second.
    bool is_stuck(u64 now, u64 patience) {
        if (in_flight() == 0 || frame_limit_ == 0 || retired_ != watch_.retired)
            watch_ = {retired_};
        else if (watch_.looks++ == 0)
            watch_.since = now;
        return watch_.looks > 2 && now - watch_.since > patience;
    }

    [[nodiscard]] bool release() { return receiver_.release(held_from()); }
    [[nodiscard]] bool may_sleep() { return is_blocked_ || receiver_.may_sleep(); }

private:
    /// Intel's NICs pad short frames, but not those of under 17 bytes.
    static constexpr u32 min_size = 17;

    struct Flight {
        u32 position, tag;
    };

    struct Watch {
        u32 retired, looks;
        u64 since;
    };

    u32 held_from() const {
        return in_flight() ? flights_[retired_ % net::slot_count].position : receiver_.position();
    }

    bool admit(Frame& frame) const {
        if (frame.size < min_size) [[unlikely]] {
            if (frame.size < net::ethernet_header_size)
                return false;
            std::fill(frame.bytes + frame.size, frame.bytes + min_size, 0);
            frame.size = min_size;
        }
        if (!frame.needs_checksum())
            return frame.size <= frame_limit_;
        return !has(frame.offloads, refused_) && has_sound_offloads(frame, frame_limit_);
    }

    net::Channel& channel_;
    net::Receiver receiver_;
    u64 device_offset_;
    u32 frame_limit_ = 0;
    net::Offloads refused_{};
    bool is_blocked_ = false;  ///< A frame waits for room in the NIC.
    u32 sent_ = 0, retired_ = 0;
    Watch watch_{};
    Flight flights_[net::slot_count] = {};
};

/// A driver calls `open` once its NIC works, and `set_speed` with each look at the link. Each turn
/// of its loop takes what `in` has received, lends slots, retires and takes frames from `out`, and
/// ends with `finish_turn`. `In` is Inbound, or what takes its place for a NIC that fills buffers
/// in an order of its own.
template <typename In>
class BasicPort {
public:
    BasicPort(Environment& environment, Link& link, net::Channel& channel,
              u64 channel_device_address)
        : in(channel, channel_device_address), out(channel, channel_device_address),
          environment_(environment), link_(link), channel_(channel) {}

    void open(Mac mac, u32 frame_limit, net::Offloads offloads) {
        mac_ = mac;
        frame_limit_ = frame_limit;
        offloads_ = offloads;
        link_.settled_life = link_.client_life.load();
        announce();
    }

    /// In Mb/s, or 0 for a link that is down. Frames to send are dropped while it is.
    void set_speed(u32 speed) {
        if (speed != speed_) {
            if (speed)
                log("the link is up at {} Mb/s", speed);
            else
                log("the link is down");
            ++channel_.statistics.link_changes;
            speed_ = speed;
        }
        // Comparing all of it also mends what a netsvc that crashed has written over.
        const net::Offer& offer = channel_.device;
        if (offer.speed != speed_ || offer.frame_limit != frame_limit_ ||
            offer.offloads != offloads_ || offer.mac != mac_ || announced_speed_ != speed_)
            announce();
    }

    u32 speed() const { return speed_; }
    net::Statistics& statistics() { return channel_.statistics; }

    /// Signals netsvc if it waits for what was done. Returns whether the driver may sleep until a
    /// signal or an interrupt.
    [[nodiscard]] bool finish_turn() {
        bool has_published = in.publish(), has_released = out.release();
        if (has_published || has_released)
            environment_.signal_client();
        return in.may_sleep() && out.may_sleep();
    }

    In in;
    Outbound out;

private:
    void announce() {
        out.accept(speed_ ? frame_limit_ : 0, offloads_);
        channel_.device.mac = mac_;
        channel_.device.frame_limit = frame_limit_;
        channel_.device.offloads = offloads_;
        channel_.device.speed = announced_speed_ = speed_;
        environment_.signal_client();
    }

    Environment& environment_;
    Link& link_;
    net::Channel& channel_;
    Mac mac_{};
    u32 frame_limit_ = 0, speed_ = 0, announced_speed_ = 0;
    net::Offloads offloads_{};
};

using Port = BasicPort<Inbound>;

}  // namespace cairn::nic
