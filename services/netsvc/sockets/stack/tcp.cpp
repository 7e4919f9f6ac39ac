#include "services/netsvc/sockets/stack/tcp.hpp"

#include "services/netsvc/sockets/stack/segments.hpp"
#include <tcp_hooks.h>

namespace cairn::netsvc {
namespace {

using net::TcpHeader;

constexpr u32 time_wait_ticks = 60 * Tcp::ticks_per_second;

constexpr u32 loopback_mtu = TCP_MSS + sizeof(net::Ipv6Header) + sizeof(TcpHeader);
constexpr u32 max_looped_size = 128 * KiB, loop_quantum = 4 * Wires::quantum;

/// Data up to this size goes with the segments that cannot wait.
constexpr u32 small_segment = 256;

/// lwIP counts the byte that probes a closed window as sent. A peer would discard the
/// acknowledgements and the reset that follow it, as lying outside that window.
void keep_in_window(const tcp_pcb& sender, TcpHeader& empty) {
    bool has_been_open = sender.state == CLOSED || sender.state >= ESTABLISHED;
    if (has_been_open && !(empty.flags & (TcpHeader::syn | TcpHeader::fin)) &&
        TCP_SEQ_GT(empty.sequence, sender.lastack + sender.snd_wnd))
        empty.sequence = sender.lastack + sender.snd_wnd;
}

/// lwIP starts with three segments, and widens its window by at most two for an acknowledgement,
/// though a peer that joins what arrives sends one for dozens. This follows Linux: the window of
/// RFC 6928, unless a SYN was lost, and growth by all that is acknowledged, while it is in use.
void widen_congestion_window(tcp_pcb& pcb, bool is_new, u32 acknowledged) {
    u32 taken = pcb.lastack - acknowledged, counted = 2 * pcb.mss, wanted = 0;
    if (is_new)
        wanted = std::min<u32>(10 * pcb.mss, 14'600);
    else if (taken > counted && !(pcb.flags & TF_RTO))
        wanted = std::min(pcb.cwnd + taken - counted, 2 * (pcb.snd_nxt - acknowledged));
    pcb.cwnd = std::max(pcb.cwnd, std::min(wanted, pcb.ssthresh));
}

}  // namespace

Tcp::Tcp(const Site& site, Secret& secret, Interface& interface, Transmitter& transmitter,
         Namespace& space)
    : connections(secret, interface, space), site_(site), secret_(secret), interface_(interface),
      transmitter_(transmitter), space_(space), beat_(site.seconds(TCP_FAST_INTERVAL) / 1000),
      beat_at_(space.now) {}

void Tcp::enter() {
    entered = this;
    outer_heap_ = std::exchange(lwip_heap, &space_.arena);
    tcp_listen_pcbs.pcbs = listeners_;
    if (u64 passed = std::min(space_.now, timer_at_) - beat_at_; passed >= beat_) [[unlikely]] {
        beats_ += passed / beat_;
        beat_at_ += passed - passed % beat_;
    }
    tcp_ticks = ticks();
}

void Tcp::leave() {
    listeners_ = std::exchange(tcp_listen_pcbs.pcbs, nullptr);
    lwip_heap = outer_heap_;
    entered = nullptr;
}

void Tcp::start_turn() {
    loop_credit_ = loop_quantum;
    if (space_.now >= timer_at_) [[unlikely]]
        run_timers();
}

void Tcp::enlist(Connection& connection) {
    connections.add(connection);
    connection.expiry = ticks() + time_wait_ticks;
    wake_timers(connection);
}

/// RFC 6528, section 3.
u32 Tcp::first_sequence(const Ends& ends) const {
    auto hash = [&](const Address& address) { return secret_.hash({address.high, address.low}); };
    u64 ports = u32{ends.local.port} << 16 | ends.remote.port;
    return u32(secret_.hash({hash(ends.local.address) + ports, hash(ends.remote.address)}) +
               space_.now / std::max<u64>(site_.seconds(1) / 250'000, 1));
}

void Tcp::follow_addresses() {
    connections.rouse_all();
    connections.for_each_active([&](Connection& connection) {
        if (!interface_.is_local(from_lwip(connection.local_ip)))
            tcp_abandon(&connection, false);
    });
}

void Tcp::clear() {
    connections.rouse_all();
    connections.for_each_active([](Connection& connection) {
        tcp_err(&connection, nullptr);
        tcp_abort(&connection);
    });
    while (!connections.time_wait.is_empty())
        tcp_abort(&*connections.time_wait.begin());
    while (looped_)
        pbuf_free(std::exchange(looped_, static_cast<Envelope*>(looped_->payload)->next));
    looped_size_ = 0;
}

// The way in.

bool Tcp::take(Connection* connection, const Ends& ends, Bytes segment) {
    if (connection && take_predicted(*connection, segment))
        return true;

    // A NIC may have joined many segments into one.
    pbuf* first = nullptr;
    for (Bytes rest = segment; !rest.empty();) {
        u16 size = u16(std::min<size_t>(rest.size(), TCP_MSS));
        pbuf* piece = pbuf_alloc(PBUF_RAW, size, PBUF_RAM);
        if (!piece) {
            if (first)
                pbuf_free(first);
            ++space_.control.counters.drops[size_t(Drop::receiver_full)];
            return true;
        }
        copy_bytes(static_cast<u8*>(piece->payload), rest.data(), size);
        if (first)
            pbuf_cat(first, piece);
        else
            first = piece;
        rest = rest.subspan(size);
    }
    deliver(connection, ends, first, false);
    return !std::exchange(is_refused_, false);
}

/// Jacobson's header prediction: a segment that brings the next data and no other news need not
/// pass lwIP, and its data need no buffer.
bool Tcp::take_predicted(Connection& connection, Bytes segment) {
    tcp_pcb& pcb = connection;
    TcpHeader header = *read_at<TcpHeader>(segment, 0);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // No second load after checks.
    if (header.acknowledgement != pcb.lastack || header.sequence != pcb.rcv_nxt ||
        (header.flags & ~TcpHeader::psh) != TcpHeader::ack ||
        u32{header.window} << pcb.snd_scale != pcb.snd_wnd || pcb.state != ESTABLISHED ||
        pcb.ooseq || header.size() < sizeof(header) || header.size() >= segment.size())
        return false;
    Bytes data = segment.subspan(header.size());
    if (!sockets->take_data(pcb, data))
        return false;

    pcb.snd_wl1 = pcb.rcv_nxt;
    pcb.snd_wl2 = pcb.lastack;
    pcb.rcv_nxt += u32(data.size());
    tcp_update_rcv_ann_wnd(&pcb);
    pcb.tmr = tcp_ticks;
    pcb.keep_cnt_sent = pcb.persist_probe = 0;
    if (pcb.flags & TF_ACK_DELAY || data.size() > interface_.outside.mtu)
        owing_.push(connection);
    tcp_set_flags(&pcb, TF_ACK_DELAY);
    wake_timers(connection);
    return true;
}

[[gnu::noinline]] bool Tcp::deliver_looped() {
    while (looped_ && loop_credit_ > 0) {
        Envelope envelope = *static_cast<Envelope*>(looped_->payload);
        pbuf* segment = std::exchange(looped_, envelope.next);
        looped_size_ -= segment->len;
        loop_credit_ -= Wires::frame_cost + segment->len;
        pbuf_remove_header(segment, sizeof(envelope));
        count_out(space_, envelope.source, segment->len);

        const auto& header = *static_cast<TcpHeader*>(segment->payload);
        Ends ends{{envelope.destination, header.destination}, {envelope.source, header.source}};
        deliver(connections.find(ends), ends, segment, true);
        if (!looped_)
            resume(stalled_[true]);
    }
    return !looped_;
}

void Tcp::deliver(Connection* connection, const Ends& ends, pbuf* segment, bool is_looped) {
    auto& header = *static_cast<TcpHeader*>(segment->payload);
    if (connection && connection->state == TIME_WAIT && !outlasts(*connection, header, is_looped))
        tcp_abort(std::exchange(connection, nullptr));
    tcp_state state = connection ? connection->state : LISTEN;

    // A bridged guest could have changed the ports since they were read.
    header.source = ends.remote.port;
    header.destination = ends.local.port;

    // lwIP asserts that its segments' size never shrinks. But it takes that from an option of any
    // segment, and from half of the widest window that it has seen, unless that is 0.
    if (header.flags & TcpHeader::syn && (state == LISTEN || state == SYN_SENT))
        header.window = std::max<u16>(header.window, 2 * min_segment);
    else if (header.size() > sizeof(header) && segment->len > sizeof(header))
        static_cast<u8*>(segment->payload)[sizeof(header)] = LWIP_TCP_OPT_EOL;

    // lwIP would acknowledge every second segment. One acknowledgement does for all of a turn's.
    if (connection && connection->flags & TF_ACK_DELAY && !connection->ooseq &&
        header.sequence == connection->rcv_nxt && segment->tot_len > header.size() && !is_looped) {
        tcp_clear_flags(connection, TF_ACK_DELAY);
        owing_.push(*connection);
    }

    u32 acknowledged = connection ? connection->lastack : 0;
    if (connection)
        (state == TIME_WAIT ? tcp_tw_pcbs : tcp_active_pcbs) = connection;
    ends_ = &ends;
    connections.current = connection;
    is_stray_ = !is_looped && !connection;
    ip_data.current_netif = ip_data.current_input_netif = &link_;
    ip_data.current_iphdr_src = to_lwip(ends.remote.address);
    ip_data.current_iphdr_dest = to_lwip(ends.local.address);
    tcp_input(segment, &link_);
    tcp_active_pcbs = tcp_tw_pcbs = nullptr;
    is_stray_ = false;

    if (Connection* survivor = std::exchange(connections.current, nullptr))
        follow_up(*survivor, state, acknowledged, is_looped);
}

/// Whether a connection stays in TIME-WAIT. A new one may take its place (RFC 1122, section
/// 4.2.2.13), and a peer whose SYN was too low for that ends it with a reset.
bool Tcp::outlasts(Connection& waiting, const TcpHeader& header, bool is_looped) {
    u32 sequence = header.sequence, next = waiting.rcv_nxt;
    if (header.flags & TcpHeader::rst)
        return sequence != next;
    return (header.flags & (TcpHeader::syn | TcpHeader::ack)) != TcpHeader::syn ||
           (!is_looped && TCP_SEQ_LEQ(sequence, next));
}

/// lwIP would take a window, an acknowledgement or data from a segment whose other number is a wild
/// guess (RFC 9293, section 3.10.7.4; RFC 5961, section 5).
bool Tcp::admits(tcp_pcb& receiver, const tcp_hdr& header, u32 data_size) {
    u8 flags = TCPH_FLAGS(&header);
    if (receiver.state == TIME_WAIT)
        return true;
    if (!sockets->admits(receiver, *ends_, flags, header.seqno, data_size))
        return false;
    if (receiver.state < ESTABLISHED || flags & (TCP_RST | TCP_SYN))
        return true;
    if (!(flags & TCP_ACK))
        return false;
    if (TCP_SEQ_BETWEEN(header.seqno, receiver.rcv_nxt - CAIRN_MAX_WINDOW,
                        receiver.rcv_nxt + receiver.rcv_wnd) &&
        TCP_SEQ_BETWEEN(header.ackno, receiver.lastack - receiver.snd_wnd_max, receiver.snd_nxt))
        return true;
    if (data_size != 0 || flags & TCP_FIN)  // Answers to answers could go on for ever.
        tcp_ack_now(&receiver);
    return false;
}

void Tcp::follow_up(Connection& connection, tcp_state before, u32 acknowledged, bool is_looped) {
    tcp_pcb& pcb = connection;
    if (pcb.state == TIME_WAIT || pcb.state == SYN_SENT || pcb.state == SYN_RCVD)
        return;
    wake_timers(connection);
    if (before == SYN_RCVD)
        connections.follow_state(connection);
    if (before == SYN_SENT) {  // lwIP would go on with the SYN's back-off.
        pcb.nrtx = 0;
        pcb.rto = ticks_per_second;
    }
    widen_congestion_window(pcb, before < ESTABLISHED, acknowledged);

    if (!pcb.unsent) {
        pcb.persist_backoff = 0;  // If its probe took the last byte, lwIP's timer would assert.
        if (!pcb.unacked && !is_looped)
            pcb.mss = tcp_eff_send_mss_netif(pcb.mss, &route(ends_of(pcb).remote.address),
                                             &pcb.remote_ip);
    }

    // lwIP repeats a segment at the third duplicate, and so has not done that yet.
    if (pcb.dupacks != 0 || connection.is_recovering)
        segments::single_out(pcb);
    else if (pcb.unacked && !pcb.unacked->next)
        segments::trim(pcb, *pcb.unacked);  // It may be all of the sender's buffer.

    // lwIP alone would wait for a timeout after the second loss in a window (RFC 6582,
    // section 3.2).
    if (!connection.is_recovering) {
        connection.is_recovering = pcb.flags & TF_INFR;
        connection.recovery_end = pcb.snd_nxt;
    } else if (pcb.flags & TF_RTO || TCP_SEQ_GEQ(pcb.lastack, connection.recovery_end)) {
        connection.is_recovering = false;
    } else if (pcb.lastack != acknowledged && tcp_rexmit(&pcb) == ERR_OK) {
        tcp_set_flags(&pcb, TF_INFR);
        tcp_output(&pcb);
    }

    // An acknowledgement waits neither behind stalled data, nor on loopback at all.
    if (pcb.flags & (is_looped ? TF_ACK_NOW | TF_ACK_DELAY : TF_ACK_NOW))
        tcp_send_empty_ack(&pcb);
}

/// RFC 5927, sections 4.1 and 5.2: it must be about data that is under way, and ends no connection
/// that has been open.
void Tcp::take_error(const Ends& ends, std::optional<u32> sequence, Errno error, u32 mtu) {
    Connection* connection = connections.find(ends);
    if (!connection)
        return;
    tcp_pcb& pcb = *connection;
    if (sequence && !TCP_SEQ_BETWEEN(*sequence, pcb.lastack, pcb.snd_nxt - 1))
        return;
    if (error == Errno::message_size) {
        u8 retries = pcb.nrtx;
        if (transmitter_.lower_mtu(ends.remote.address, mtu))
            tcp_rexmit_rto(&pcb);
        pcb.nrtx = retries;
    } else if (pcb.state == SYN_SENT) {
        sockets->take_error(pcb, error);
    }
}

// The way out.

/// Half of the peer's widest window, as on Linux, so that one can be sent while it takes the other.
u32 Tcp::largest_segment(const tcp_pcb& sender) const {
    Address remote = from_lwip(sender.remote_ip);
    if (interface_.is_local(remote) ||
        !site_.wires.has_segmentation(interface_.place.number(), segmentation_for(remote),
                                      sender.mss))
        return sender.mss;
    return std::clamp<u32>(sender.snd_wnd_max / 2, sender.mss, segments::max_size);
}

netif& Tcp::route(const Address& remote) {
    link_.mtu = u16(interface_.is_local(remote) ? loopback_mtu : transmitter_.mtu(remote));
    return link_;
}

bool Tcp::send(const tcp_pcb* sender, const pbuf& segment, const Heading& heading) {
    auto& header = *static_cast<TcpHeader*>(segment.payload);
    if (is_stray_ && header.flags & TcpHeader::rst && (!sender || sender->state == LISTEN)) {
        is_refused_ = true;  // That has a limit.
        return true;
    }

    if (sender && segment.tot_len == header.size())
        keep_in_window(*sender, header);

    bool is_looped = interface_.is_local(heading.destination);
    bool may_wait = segment.tot_len > header.size() + small_segment;
    Stall& stalled = stalled_[is_looped];
    bool is_in_turn = !may_wait || stalled.is_empty() || sender == resumed_;
    bool is_of_connection = sender && sender->state != LISTEN;
    if (is_in_turn &&
        (is_looped ? loop(segment, heading, may_wait)
                   : transmit(segment, heading, is_of_connection ? sender->mss : min_segment,
                              may_wait))) {
        count_in(space_, heading.source, segment.tot_len);
        if (is_of_connection)
            Connection::of(*sender).debt().unlink();
        return true;
    }
    if (may_wait && !Connection::of(*sender).stall().is_linked())
        stalled.push(Connection::of(*sender));
    return false;
}

/// If this fails with nothing under way, lwIP's timer tries again.
bool Tcp::loop(const pbuf& segment, const Heading& heading, bool may_wait) {
    if (segment.tot_len > loopback_mtu) [[unlikely]]
        return true;  // It was made for a NIC, and the peer's address has become the machine's.
    if (may_wait && looped_ && (looped_size_ >= max_looped_size || space_.arena.is_tight()))
        return false;
    pbuf* copy = pbuf_alloc(PBUF_RAW, u16(sizeof(Envelope) + segment.tot_len), PBUF_RAM);
    if (!copy)
        return false;
    auto* envelope = new (copy->payload) Envelope{nullptr, heading.source, heading.destination};
    pbuf_copy_partial(&segment, envelope + 1, segment.tot_len, 0);
    (looped_ ? static_cast<Envelope*>(last_looped_->payload)->next : looped_) = copy;
    last_looped_ = copy;
    looped_size_ += copy->len;
    return true;
}

bool Tcp::transmit(const pbuf& segment, const Heading& heading, u32 segment_size, bool may_wait) {
    const auto& header = *static_cast<const TcpHeader*>(segment.payload);
    u32 header_size = header.size(), data_size = segment.tot_len - header_size;
    if (!interface_.is_own(heading.source)) [[unlikely]]
        return true;  // The machine's address has changed, and the connection is about to end.

    Outgoing frame(heading, segment.tot_len);
    u32 start = frame.head_size;
    copy_bytes(frame.head + start, static_cast<const u8*>(segment.payload), header_size);
    frame.head_size += header_size;
    frame.leave_checksum(heading, start, offsetof(TcpHeader, checksum));
    if (segment.len == segment.tot_len) {
        frame.end_with(static_cast<const u8*>(segment.payload) + header_size);
    } else if (segment.next->len == data_size) {
        frame.end_with(static_cast<const u8*>(segment.next->payload));
    } else if (data_size <= sizeof(gathered_)) {
        pbuf_copy_partial(&segment, gathered_, u16(data_size), u16(header_size));
        frame.end_with(gathered_);
    } else {
        return true;  // It was made for loopback, and the peer's address has left the machine.
    }

    // The path may have become narrower since the segment was made.
    segment_size =
        std::min(segment_size, ip_start + transmitter_.mtu(heading.destination) - frame.head_size);
    if (data_size > segment_size) {
        frame.work.offloads = net::Offloads::checksum | segmentation_for(heading.destination);
        frame.work.payload_start = u16(frame.head_size);
        frame.work.segment_size = u16(segment_size);
    }
    Ends ends{{heading.source, header.source}, {heading.destination, header.destination}};
    return transmitter_.pass(frame, {CAIRN_TCP, ends}, may_wait);
}

void Tcp::acknowledge() {
    while (Connection* connection = owing_.pop())
        tcp_send_empty_ack(connection);
}

void Tcp::resume(Stall& stalled) {
    for (bool has_room = true; has_room && !stalled.is_empty();) {
        resumed_ = stalled.pop();
        has_room = tcp_output(resumed_) == ERR_OK;
    }
    resumed_ = nullptr;
}

}  // namespace cairn::netsvc
