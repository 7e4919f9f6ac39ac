// Takes one guest's packets to the uplink.
//
// A packet leaves at once if it can, and is then copied only into the uplink's queue. While that is
// full, its sender waits. One whose neighbour is still to answer is kept in a lane, so that it
// holds up nothing for other neighbours. No sender waits long for something that does not move.
#pragma once

#include "services/netsvc/gateway/identifications.hpp"
#include "services/netsvc/headers.hpp"
#include "services/netsvc/sockets/list.hpp"
#include "services/netsvc/sockets/stack/interface.hpp"

namespace cairn::netsvc {

class Transmitter {
public:
    /// Whom a packet is of, for the error if it cannot leave.
    struct Origin {
        cairn_kind kind;
        const Ends& ends;
    };

    Transmitter(const Site& site, Interface& interface, Identifications& identifications,
                Namespace& space, u32 client)
        : site_(site), interface_(interface), identifications_(identifications), space_(space),
          client_(client), beat_(site.seconds(1) / beats_per_second) {}

    /// Calls `fail(origin)` for each packet whose neighbour has not answered.
    template <typename Fail>
    void start_turn(Fail fail) {
        credit_ = std::min(credit_, 0) + Wires::quantum;
        is_cut_short_ = false;
        if (is_blocked_) [[unlikely]]
            is_blocked_ = !site_.wires.has_room_for_client(client_);
        if (lane_count_ != 0) [[unlikely]]
            serve_lanes(fail);
    }

    u64 deadline() const {
        if (is_cut_short_)
            return space_.now;
        u64 due = lane_count_ != 0 ? beat_at_ : never;
        return is_blocked_ ? std::min(due, space_.now + beat_) : due;
    }

    bool is_blocked() const { return is_blocked_; }

    /// Some neighbour has been heard.
    void note_neighbour() { has_news_ = true; }

    /// Returns false if its sender is to try again, which is only if it `may_wait`.
    [[gnu::always_inline]] bool pass(Frame& frame, const Origin& origin, bool may_wait) {
        if (may_wait && !has_credit()) [[unlikely]]
            return false;
        Address hop = interface_.next_hop(origin.ends.remote.address, space_.now);
        if (hop.is_any()) [[unlikely]]
            return drop(Drop::no_destination);
        Lane* lane = find_lane(hop);
        if (!lane) [[likely]] {
            const Mac* mac = interface_.neighbour(hop, space_.now);
            if (!mac && asker && asker->source == origin.ends.remote.address) [[unlikely]]
                mac = &asker->sender;
            if (mac && transmit(frame, *mac)) [[likely]]
                return true;
            if (mac && may_wait && space_.now < blocked_at_ + beat_)
                return false;
        }
        return hold(frame, origin, hop, lane, may_wait);
    }

    /// A datagram that is too large for its path (RFC 791, section 3.2; RFC 8200, section 4.5). Its
    /// header has its checksum. Returns false if its sender is to try again.
    bool pass_in_pieces(Heading heading, const Origin& origin, Bytes header, Bytes data) {
        const Address& remote = heading.destination;
        u32 size = u32(header.size() + data.size());
        const Lane* lane = find_lane(interface_.next_hop(remote, space_.now));
        if (!has_credit() || (lane && lane->size + 2 * size > max_lane_size && is_moving(*lane)))
            return false;

        u8 protocol = heading.protocol;
        u32 identification = identifications_.draw_for_client(client_, remote, protocol);
        u32 extension = remote.is_ipv4() ? 0 : sizeof(FragmentHeader);
        heading.protocol = remote.is_ipv4() ? protocol : FragmentHeader::protocol;
        u32 step = u32(align_down(mtu(remote) - ip_size_for(remote) - extension, 8));
        for (u32 offset = 0; offset < size; offset += step) {
            bool is_last = size - offset <= step;
            Outgoing frame(heading, extension + (is_last ? size - offset : step));
            if (remote.is_ipv4()) {
                auto& ip = frame.at<net::Ipv4Header>(ip_start);
                ip.identification = u16(identification);
                ip.fragment = u16(offset / 8 | (is_last ? 0 : net::Ipv4Header::more_fragments));
                seal(ip);
            } else {
                frame.add(FragmentHeader{protocol, 0, u16(offset | !is_last), identification});
            }
            if (offset == 0)
                frame.add(*read_at<net::UdpHeader>(header, 0));
            frame.end_with(data.data() + (offset == 0 ? 0 : offset - header.size()));
            pass(frame, origin, false);
        }
        return true;
    }

    /// Of the path to an address (RFC 1191, RFC 8201).
    u32 mtu(const Address& remote) const {
        u32 mtu = interface_.mtu(remote);
        if (space_.now < paths_until_) [[unlikely]] {
            for (const Path& path : paths_) {
                if (path.remote == remote && space_.now < path.until)
                    return std::min(mtu, path.mtu);
            }
        }
        return mtu;
    }

    /// Returns whether that is news.
    bool lower_mtu(const Address& remote, u32 told) {
        told = std::max(told, remote.is_ipv4() ? min_ipv4_mtu : min_ipv6_mtu);
        if (told >= mtu(remote))
            return false;
        Path* path = std::ranges::find(paths_, remote, &Path::remote);
        paths_until_ = space_.now + site_.seconds(path_seconds);
        *(path != std::end(paths_) ? path : std::ranges::min_element(paths_, {}, &Path::until)) = {
            remote, told, paths_until_};
        return true;
    }

    /// The packet at hand. An answer to it needs no lane, so no flood of them takes any.
    const Incoming* asker = nullptr;

private:
    /// Lanes count time in beats, of which none is made up for after a stall. A beat is also the
    /// longest that a sender waits for what does not move.
    static constexpr u32 beats_per_second = 4, lane_beats = 3 * beats_per_second;
    static constexpr u32 max_lanes = 64, max_lane_size = 256 * KiB, max_held_size = 512 * KiB;
    static constexpr u32 min_ipv4_mtu = 552, path_seconds = 600;

    /// The frame follows it.
    struct Held {
        Held* next;
        Ends ends;
        net::Descriptor work;
        u16 head_size;
        cairn_kind kind;

        u8* bytes() { return reinterpret_cast<u8*>(this + 1); }
        u32 extent() const { return u32{sizeof(Held)} + work.size; }
    };

    struct Lane : sockets::Link<Transmitter> {
        Address hop;
        Held *first, *last;
        u32 size, beats;  ///< The beats are those since it last moved.
        bool knows_hop;   ///< So it waits only for room.
    };

    struct Path {
        Address remote;
        u32 mtu;
        u64 until;
    };

    bool has_credit() {
        is_cut_short_ |= credit_ <= 0;
        return credit_ > 0;
    }

    bool drop(Drop reason) {
        ++space_.control.counters.drops[size_t(reason)];
        return true;
    }

    [[gnu::always_inline]] bool transmit(Frame& frame, const Mac& mac) {
        if (is_blocked_) [[unlikely]]
            return false;
        frame.ethernet().destination = mac;
        frame.ethernet().source = interface_.outside.mac;
        if (site_.wires.from_client(client_, interface_.place.number(), frame) == Fate::must_wait)
            [[unlikely]] {
            is_blocked_ = true;
            blocked_at_ = space_.now;
            return false;
        }
        credit_ -= Wires::frame_cost + i32(frame.size());
        return true;
    }

    Lane* find_lane(const Address& hop) {
        for (Lane& lane : lanes_) {
            if (lane.hop == hop)
                return &lane;
        }
        return nullptr;
    }

    static bool is_moving(const Lane& lane) { return lane.beats < 2; }

    [[gnu::noinline]] bool hold(const Frame& frame, const Origin& origin, const Address& hop,
                                Lane* lane, bool may_wait) {
        Held made{nullptr, origin.ends, frame.work, u16(frame.head_size), origin.kind};
        bool fits =
            (lane ? lane->size + made.extent() <= max_lane_size : lane_count_ < max_lanes) &&
            held_size_ + made.extent() <= max_held_size && !space_.arena.is_tight();
        if (lane && may_wait && is_moving(*lane) && (!fits || lane->knows_hop))
            return false;
        if (!fits)
            return drop(is_blocked_ ? Drop::receiver_full : Drop::table_full);
        if (made.extent() > Arena::largest)
            return hold_segments(frame, origin, hop);

        // Neither can fail while the arena is not tight.
        Held& held = *new (space_.arena.allocate(made.extent())) Held(made);
        frame.copy_to(held.bytes(), 0, frame.size());
        if (lane) {
            lane->last = lane->last->next = &held;
        } else {
            lane = new (space_.arena.allocate(sizeof(Lane))) Lane{{}, hop, &held, &held};
            if (lane_count_++ == 0)
                beat_at_ = space_.now + beat_;
            lanes_.push(*lane);
            lane->knows_hop = interface_.neighbour(hop, space_.now);
            if (!lane->knows_hop)
                interface_.ask(hop, space_.now);
        }
        lane->size += held.extent();
        held_size_ += held.extent();
        credit_ -= Wires::frame_cost + i32(frame.size());
        return true;
    }

    bool hold_segments(const Frame& frame, const Origin& origin, const Address& hop) {
        Frame segment;
        for (u32 number = 0; number < segment_count(frame.work); ++number) {
            cut_segment(frame, number, segment);
            hold(segment, origin, hop, find_lane(hop), false);
        }
        return true;
    }

    /// Frees the lane with its last packet, and then returns false.
    bool pop(Lane& lane) {
        Held* held = std::exchange(lane.first, lane.first->next);
        lane.size -= held->extent();
        held_size_ -= held->extent();
        space_.arena.free(held);
        if (lane.first)
            return true;
        lane.unlink();
        --lane_count_;
        space_.arena.free(&lane);
        return false;
    }

    /// Returns whether the lane is still there.
    bool empty_out(Lane& lane) {
        const Mac* mac = interface_.neighbour(lane.hop, space_.now);
        lane.knows_hop = mac;
        while (mac && has_credit()) {
            Frame frame = Frame::of({lane.first->bytes(), lane.first->work.size});
            frame.work = lane.first->work;
            if (!frame.pull(lane.first->head_size) || !transmit(frame, *mac))
                break;
            lane.beats = 0;
            if (!pop(lane))
                return false;
        }
        return true;
    }

    template <typename Fail>
    [[gnu::noinline]] void serve_lanes(Fail fail) {
        bool has_news = std::exchange(has_news_, false), is_beat = space_.now >= beat_at_;
        if (is_beat)
            beat_at_ = space_.now + beat_;
        for (u32 left = lane_count_; left != 0; --left) {
            Lane& lane = *lanes_.begin();
            lanes_.push(lane);
            if (((has_news || is_beat || lane.knows_hop) && !empty_out(lane)) || !is_beat)
                continue;
            if (++lane.beats <= lane_beats) {
                if (!lane.knows_hop && lane.beats % beats_per_second == 0 &&
                    lane.beats < lane_beats)
                    interface_.ask(lane.hop, space_.now);
                continue;
            }
            lane.unlink();  // What a failure causes to be sent does not join it.
            do {
                drop(lane.knows_hop ? Drop::receiver_full : Drop::no_destination);
                if (!lane.knows_hop)
                    fail(Origin{lane.first->kind, lane.first->ends});
            } while (pop(lane));
        }
    }

    const Site& site_;
    Interface& interface_;
    Identifications& identifications_;
    Namespace& space_;
    const u32 client_;
    const u64 beat_;

    i32 credit_ = 0;             ///< What is left of the turn, in bytes.
    bool is_cut_short_ = false;  ///< Something waits only for the next turn.
    bool is_blocked_ = false, has_news_ = false;
    u64 blocked_at_ = 0;

    sockets::List<Lane, Transmitter> lanes_;
    u32 lane_count_ = 0, held_size_ = 0;
    u64 beat_at_ = 0;

    Path paths_[32]{};
    u64 paths_until_ = 0;
};

}  // namespace cairn::netsvc
