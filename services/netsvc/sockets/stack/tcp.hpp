// One guest's TCP: lwIP's, with all that lwIP would keep for the whole process kept here.
//
// lwIP searches lists for each segment and each tick. Here connections are in a hash table, and
// lwIP's lists hold only the one that it is to work on. gateway/lwip/core.c routes its list
// operations, its allocation of connections and its IP layer to the hooks in tcp_hooks.cpp.
#pragma once

#include "services/netsvc/sockets/stack/connections.hpp"
#include "services/netsvc/sockets/stack/transmitter.hpp"

namespace cairn::netsvc {

class Tcp {
public:
    static constexpr u32 ticks_per_second = 1000 / TCP_SLOW_INTERVAL;

    /// Smaller segments would let a peer spend much of the arena on few bytes.
    static constexpr u16 min_segment = 128;

    static inline Tcp* entered;

    Tcp(const Site& site, Secret& secret, Interface& interface, Transmitter& transmitter,
        Namespace& space);

    /// Between these, lwIP works on this guest.
    void enter();
    void leave();

    /// An intact segment from the wire, with a whole header. Returns false if it is to be refused.
    /// `connection` is the one that has these ends, if any.
    [[nodiscard]] bool take(Connection* connection, const Ends& ends, Bytes segment);

    /// ICMP's word on a segment that left with this number, or the link's on one that did not.
    void take_error(const Ends& ends, std::optional<u32> sequence, Errno error, u32 mtu);

    void start_turn();
    [[nodiscard]] bool drain_loopback() { return !looped_ || deliver_looped(); }

    /// Lets the connections that wait for the uplink send, each in its turn.
    void resume() {
        if (!stalled_[false].is_empty() && !transmitter_.is_blocked())
            resume(stalled_[false]);
    }

    /// For what has come in this turn, unless other segments have done so.
    void acknowledge();

    u64 deadline() const { return looped_ ? space_.now : timer_at_; }

    void wake_timers(Connection& connection) {
        connections.rouse(connection);
        timer_at_ = std::min(timer_at_, beat_at_ + beat_);
    }

    u32 largest_segment(const tcp_pcb& sender) const;

    /// Ends the connections whose address is no longer the machine's.
    void follow_addresses();
    void clear();

    Connections connections;
    Sockets* sockets = nullptr;

    // lwIP's hooks.
    tcp_pcb* allocate() { return connections.allocate(is_stray_); }
    void enlist(Connection& connection);
    u32 first_sequence(const Ends& ends) const;
    netif& route(const Address& remote);
    bool admits(tcp_pcb& receiver, const tcp_hdr& header, u32 data_size);
    bool send(const tcp_pcb* sender, const pbuf& segment, const Heading& heading);

private:
    using Stall = netsvc::sockets::List<Connection, Stalled>;

    /// It lies before the segment, in the same buffer.
    struct Envelope {
        pbuf* next;
        Address source, destination;
    };

    bool take_predicted(Connection& connection, Bytes segment);
    void deliver(Connection* connection, const Ends& ends, pbuf* segment, bool is_looped);
    bool deliver_looped();
    bool outlasts(Connection& waiting, const net::TcpHeader& header, bool is_looped);
    void follow_up(Connection& connection, tcp_state before, u32 acknowledged, bool is_looped);

    bool loop(const pbuf& segment, const Heading& heading, bool may_wait);
    bool transmit(const pbuf& segment, const Heading& heading, u32 segment_size, bool may_wait);
    void resume(Stall& stalled);

    u32 ticks() const { return u32(beats_ / 2); }
    void run_timers();

    const Site& site_;
    const Secret& secret_;
    Interface& interface_;
    Transmitter& transmitter_;
    Namespace& space_;

    /// lwIP's, while it works on another guest.
    tcp_pcb* listeners_ = nullptr;
    Arena* outer_heap_ = nullptr;
    netif link_{};  ///< Stands for the route at hand, of which lwIP reads only the MTU.

    /// With data that found no room, on the wire and on loopback.
    Stall stalled_[2];
    Connection* resumed_ = nullptr;

    netsvc::sockets::List<Connection, Owing> owing_;

    /// The segment at hand.
    const Ends* ends_ = nullptr;
    bool is_stray_ = false;  ///< It is from the wire, and of no connection.
    bool is_refused_ = false;

    pbuf *looped_ = nullptr, *last_looped_ = nullptr;
    u32 looped_size_ = 0;
    i32 loop_credit_ = 0;

    /// Time counts in beats of lwIP's fast timer. It stands still past `timer_at_`, so that a stall
    /// of the machine makes nothing expire without its retries.
    const u64 beat_;
    u64 beats_ = 2, beat_at_, timer_at_ = never;
    u32 slow_ticks_ = 0;        ///< When lwIP's slow timer last ran.
    u64 rousing_beat_ = never;  ///< When the first of the resting connections needs the timers.

    u8 gathered_[net::max_mtu];
};

}  // namespace cairn::netsvc
