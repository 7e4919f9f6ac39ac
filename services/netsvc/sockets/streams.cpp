// What connections carry, and how they end.
#include "services/netsvc/sockets/streams.hpp"

#include "services/netsvc/sockets/stack/segments.hpp"

namespace cairn::netsvc::sockets {
namespace {

/// What the guest's grants still allow. A FIN can take one more.
u32 window_of(const Stream& stream, const tcp_pcb& pcb) {
    return std::max(i32(stream.window_end - pcb.rcv_nxt), 0);
}

/// How much more lwIP is given. Its queues are lists in the arena, and it waits for a timer before
/// it cuts a segment to fit the window. So it gets only what it can send at once.
u32 room_in(const tcp_pcb& pcb, u32 wanted) {
    u32 queued = pcb.snd_lbb - pcb.lastack, window = std::min(pcb.snd_wnd, pcb.cwnd);
    if (queued == 0)
        return std::clamp<u32>(window, 1, wanted);  // One byte probes a closed window.
    u32 room = window - std::min(queued, window);
    if (wanted <= room)
        return wanted;

    // Else each acknowledgement would bring a segment as small as what it has freed. More of them
    // are sure to come. A third is Linux's measure too.
    bool may_gather = queued >= 4U * pcb.mss && pcb.dupacks == 0;
    return may_gather && room < std::min(window / 3, segments::max_size) ? 0
                                                                         : room - room % pcb.mss;
}

/// Each piece takes memory, and a segment's pieces are walked to add one. So of many tiny ones, the
/// later wait for an acknowledgement.
bool has_many_pieces(const tcp_pcb& pcb) {
    return pcb.snd_queuelen > 64 + 4 * (pcb.snd_lbb - pcb.lastack) / pcb.mss;
}

bool ends_in_fin(const tcp_seg* segment) {
    while (segment && segment->next)
        segment = segment->next;
    return segment && TCPH_FLAGS(segment->tcphdr) & TCP_FIN;
}

}  // namespace

bool Streams::send(Socket& socket, u32 offset, u32 size) {
    Stream& stream = socket.stream;
    if (!guest_.chunks.has(offset, size))
        return false;
    if (!stream.is_open()) {
        guest_.reports.add_acknowledged(socket, size);
        return true;
    }
    if (stream.outgoing.size == 0)
        stream.progress_at = guest_.space.now;
    make_due(socket);
    return !stream.is_shut_down && guest_.chunks.append(stream.outgoing, offset, size);
}

void Streams::grant(Socket& socket, u32 size) {
    Stream& stream = socket.stream;
    if (!stream.is_open())
        return;
    stream.granted = u32(std::min<u64>(u64{stream.granted} + size, CAIRN_MAX_WINDOW));
    make_due(socket);
}

void Streams::shut_down(Socket& socket) {
    Stream& stream = socket.stream;
    if (!stream.is_open())
        return;
    if (!std::exchange(stream.is_shut_down, true) && stream.outgoing.size == 0)
        stream.progress_at = guest_.space.now;
    make_due(socket);
}

/// The peer must learn of data that nobody has read (RFC 2525, section 2.17).
void Streams::close(Socket& socket, bool resets) {
    Stream& stream = socket.stream;
    if (stream.phase == Phase::listening) {
        stop_listening(socket);
        guest_.table.leave_port(socket);
    }
    stream.wants_reset |= resets || stream.incoming || stream.phase == Phase::connecting;
    stream.is_shut_down = true;
    stream.progress_at = guest_.space.now;
    Reports::drop_data(stream);
    make_due(socket);
}

void Streams::disconnect(Socket& socket) {
    Stream& stream = socket.stream;
    if (stream.phase == Phase::idle)
        return;  // As on Linux, it keeps a port that `bind` has drawn.
    if (stream.phase == Phase::listening)
        stop_listening(socket);
    else if (stream.pcb)
        abort(socket, Errno::reset, stream.phase == Phase::connected);
    acknowledge(socket, stream.outgoing.size);
    stream = {.acknowledged = stream.acknowledged};
    guest_.table.disconnect(socket);
}

void Streams::clear() {
    guest_.space.clear();
    for (Socket& socket : guest_.table.all()) {
        Stream& stream = socket.stream;
        if (stream.phase == Phase::listening)
            stop_listening(socket);
        guest_.chunks.drop(stream.outgoing, stream.outgoing.size);
        Reports::drop_data(stream);
    }
}

bool Streams::admits(tcp_pcb& receiver, const Ends& ends, u8 flags, u32 sequence, u32 data_size) {
    if (receiver.state == LISTEN || receiver.state == SYN_SENT)
        return receiver.state == SYN_SENT || admits_handshake(receiver, ends, flags);
    i32 ahead = i32(sequence - receiver.rcv_nxt);
    u32 fin = flags & TCP_FIN ? 1 : 0;
    if (receiver.state == SYN_RCVD)
        return (ahead <= 0 || data_size + fin == 0) && admits_handshake(receiver, ends, flags);

    auto* socket = static_cast<Socket*>(receiver.callback_arg);
    u32 window = socket ? window_of(socket->stream, receiver) : receiver.rcv_wnd;
    i64 beyond = i64{ahead} + data_size - window;

    // lwIP asserts that what it has queued out of order ends within the window, FIN included.
    if (ahead > 0 && data_size + fin != 0 && ahead < i64{window} &&
        (beyond + fin > 0 || !socket || !has_spare_memory()))
        return false;
    if (beyond >= 0 && data_size != 0 && ends_in_fin(receiver.ooseq))
        tcp_free_ooseq(&receiver);
    if (!socket)
        return true;

    // On loopback, it is the sender that waits for memory.
    if (data_size != 0 && guest_.space.arena.is_tight() && !guest_.reports.is_empty() &&
        !socket->is_on_loopback())
        return false;

    // A full window keeps out neither a FIN nor an acknowledgement, which may follow a probe. lwIP
    // would answer that, and two ends that are both full would never stop.
    u32 slack = data_size + fin == 0 ? 2 : ahead <= 0 && beyond <= 0 ? fin : 0;
    receiver.rcv_wnd = window + slack;
    make_due(*socket);
    return true;
}

bool Streams::take_data(tcp_pcb& receiver, Bytes data) {
    auto* socket = static_cast<Socket*>(receiver.callback_arg);
    if (!socket || socket->state != Socket::State::open)
        return false;
    u32 window = window_of(socket->stream, receiver);
    if (data.size() > window || !guest_.reports.tell_data(*socket, data))
        return false;
    receiver.rcv_wnd = window - u32(data.size());
    return true;
}

err_t Streams::on_received(void* argument, tcp_pcb*, pbuf* data, err_t) {
    auto& socket = *static_cast<Socket*>(argument);
    Reports& reports = socket.stream.owner->guest_.reports;
    if (socket.state == Socket::State::open) {
        data ? reports.add_data(socket, data) : reports.add(socket, CAIRN_END_OF_STREAM);
    } else if (data) {
        pbuf_free(data);
        socket.stream.wants_reset = true;
    }
    return ERR_OK;
}

err_t Streams::on_sent(void* argument, tcp_pcb*, u16 size) {
    auto& socket = *static_cast<Socket*>(argument);
    socket.stream.owner->acknowledge(socket, size);
    return ERR_OK;
}

err_t Streams::on_tick(void* argument, tcp_pcb* pcb) {
    auto& socket = *static_cast<Socket*>(argument);
    Streams& self = *socket.stream.owner;
    u32 limit_ms = socket.options.user_timeout_ms;
    if (socket.state == Socket::State::closing && limit_ms - 1 >= linger_seconds * 1000)
        limit_ms = linger_seconds * 1000;
    bool is_owed = pcb->unacked || pcb->unsent || socket.state == Socket::State::closing;
    if (limit_ms == 0 || !is_owed ||
        self.guest_.space.now - socket.stream.progress_at < self.guest_.milliseconds(limit_ms))
        return ERR_OK;
    self.abort(socket, Errno::timed_out, pcb->state != SYN_SENT);
    return ERR_ABRT;
}

/// After a reset the pcb is still there. Otherwise lwIP has given up on the peer, or is done.
void Streams::on_error(void* argument, err_t error) {
    Stream& stream = static_cast<Socket*>(argument)->stream;
    if (error == ERR_RST) {
        tcp_state state = stream.pcb->state;
        stream.error = u8(state == SYN_SENT     ? Errno::refused
                          : state == CLOSE_WAIT ? Errno::broken_pipe
                                                : Errno::reset);
    } else if (error != ERR_CLSD && stream.error == 0) {
        stream.error = u8(Errno::timed_out);
    }
}

/// This alone comes for every pcb, one in TIME-WAIT included.
void Streams::on_freed(u8, void* argument) {
    auto& socket = *static_cast<Socket*>(argument);
    socket.stream.pcb = nullptr;
    socket.stream.owner->make_due(socket);
}

void Streams::abort(Socket& socket, Errno error, bool tells_peer) {
    socket.stream.error = u8(error);
    tcp_abandon(socket.stream.pcb, tells_peer);
}

void Streams::acknowledge(Socket& socket, u32 size) {
    guest_.chunks.drop(socket.stream.outgoing, size);
    guest_.reports.add_acknowledged(socket, size);
    socket.stream.progress_at = guest_.space.now;
}

bool Streams::settle() {
    for (; credit_ != 0; --credit_) {
        bool is_drained = guest_.space.drain_loopback();
        guest_.reports.flush();
        if (!is_drained)
            return false;
        Socket* socket = due_.pop();
        if (!socket && !guest_.space.arena.is_tight())
            socket = starved_.pop();
        if (!socket)
            return true;
        attend(*socket);
    }
    return false;
}

void Streams::attend(Socket& socket) {
    Stream& stream = socket.stream;
    if (stream.is_open()) {
        if (stream.pcb)
            drive(socket, *stream.pcb);
        if (stream.is_for_resolver)
            serve_queries(socket);
        else if (!stream.pcb)
            end(socket);
    }
    if (socket.state == Socket::State::closing && !stream.is_open()) {
        guest_.table.leave_port(socket);
        guest_.reports.add(socket, CAIRN_CLOSED);
    }
}

void Streams::drive(Socket& socket, tcp_pcb& pcb) {
    Stream& stream = socket.stream;
    if (pcb.state == TIME_WAIT || (pcb.state == FIN_WAIT_2 && !stream.wants_reset &&
                                   socket.state == Socket::State::closing && has_spare_memory())) {
        guest_.table.orphans.take(pcb, socket);
        stream.pcb = nullptr;
        guest_.space.wake_timers(pcb);
        return;
    }
    if (stream.phase == Phase::connected) {
        if (socket.is_on_loopback())
            pcb.cwnd = CAIRN_MAX_WINDOW;  // It has no congestion.
        open_window(socket, pcb);
        if (stream.outgoing.fresh != 0)
            write(socket, pcb);
        if (stream.is_shut_down && stream.outgoing.fresh == 0 && !stream.wants_reset)
            write_end(socket, pcb);
        if (pcb.unsent || pcb.flags & TF_ACK_NOW)
            tcp_output(&pcb);
    }
    if (stream.wants_reset)
        abort(socket, Errno::reset, stream.phase == Phase::connected);
}

/// As on Linux, the peer is told at once only if that doubles its window.
void Streams::open_window(Socket& socket, tcp_pcb& pcb) {
    Stream& stream = socket.stream;
    u32 window = window_of(stream, pcb);
    u32 step = std::min(std::exchange(stream.granted, 0), CAIRN_MAX_WINDOW - window);
    stream.window_end += step;
    pcb.rcv_wnd = window + step;
    if (step == 0 || pcb.state >= CLOSE_WAIT)
        return;
    i64 announced = i32(pcb.rcv_ann_right_edge - pcb.rcv_nxt);
    pcb.rcv_ann_wnd = pcb.rcv_wnd;
    if (pcb.rcv_wnd >= 2 * announced || socket.is_on_loopback())
        tcp_ack_now(&pcb);
}

void Streams::write(Socket& socket, tcp_pcb& pcb) {
    Chunks::Queue& outgoing = socket.stream.outgoing;
    u32 left = room_in(pcb, outgoing.fresh);
    u32 largest = left > pcb.mss ? guest_.space.largest_segment(pcb) : left;
    while (left != 0 && !has_many_pieces(pcb)) {
        if (guest_.space.arena.is_tight())
            return starved_.push(socket);
        Bytes piece = guest_.chunks.peek(outgoing, std::min(left, largest));

        // Only a queue that is full refuses, and an acknowledgement makes the socket due again.
        u32 size = segments::append(pcb, piece, piece.size() == left);
        if (size == 0)
            return;
        left -= size;
        guest_.chunks.take(outgoing, size);
    }
}

/// lwIP's own way puts the FIN on the last data. If it then has to cut those for a smaller window,
/// both parts keep the FIN, and the stream ends early.
void Streams::write_end(Socket& socket, tcp_pcb& pcb) {
    if (pcb.flags & TF_FIN)
        return;
    if (tcp_enqueue_flags(&pcb, TCP_FIN) != ERR_OK)
        return starved_.push(socket);
    pcb.state = pcb.state == CLOSE_WAIT ? LAST_ACK : FIN_WAIT_1;
    pcb.tmr = tcp_ticks;  // lwIP would count the silence so far against LAST-ACK's limit.
}

void Streams::end(Socket& socket) {
    acknowledge(socket, socket.stream.outgoing.size);
    socket.stream.phase = Phase::ended;
    if (!socket.keeps_port)
        guest_.table.leave_port(socket);
    if (socket.state == Socket::State::open)
        guest_.reports.add(socket, CAIRN_ENDED);
}

// A connection to the resolver has no packets. Each message follows its size, in two bytes.

void Streams::serve_queries(Socket& socket) {
    constexpr u32 prefix = 2, max_query = 1024, max_answer = prefix + policy::Wires::max_answer;
    Stream& stream = socket.stream;
    if (stream.phase == Phase::connecting) {
        stream.phase = Phase::connected;
        stream.segment_size = max_query;
        stream.window_end = CAIRN_FIRST_WINDOW;
        guest_.reports.add(socket, CAIRN_CONNECTED);
    }
    if (socket.state == Socket::State::closing)
        return end(socket);
    stream.window_end =
        std::min<u32>(stream.window_end + std::exchange(stream.granted, 0), CAIRN_MAX_WINDOW);

    auto reset = [&] {
        stream.error = u8(Errno::reset);
        end(socket);
    };
    u8 message[max_query];
    Chunks::Queue rest = stream.outgoing;
    if (rest.fresh >= prefix) {
        guest_.chunks.read(rest, {message, prefix});
        u32 size = message[0] << 8 | message[1];
        if (size > max_query)
            return reset();
        if (rest.fresh >= size) {
            if (guest_.space.arena.is_tight())
                return starved_.push(socket);
            if (stream.window_end < (stream.unanswered + 1) * max_answer)
                return;
            guest_.chunks.read(rest, {message, size});
            stream.outgoing = rest;
            acknowledge(socket, prefix + size);
            ++stream.unanswered;

            // Nobody repeats a query over TCP, so one that is dropped would be awaited for ever.
            if (!guest_.gate.resolver().ask(
                    socket.program,
                    {socket.ends.local.plain(), socket.ends.remote.plain(), socket.token()},
                    {message, size}, guest_.space.now))
                return reset();
            return make_due(socket);
        }
    }
    if (stream.is_shut_down && stream.unanswered == 0) {
        guest_.reports.add(socket, CAIRN_END_OF_STREAM);
        end(socket);
    }
}

void Streams::take_answer(Socket& socket, Bytes message) {
    Stream& stream = socket.stream;
    if (!stream.is_open() || stream.unanswered == 0)
        return;
    --stream.unanswered;
    make_due(socket);
    net::Big<u16> size = u16(message.size());
    pbuf* data = pbuf_alloc(PBUF_RAW, u16(sizeof(size) + message.size()), PBUF_RAM);
    if (!data)
        return;
    pbuf_take(data, &size, sizeof(size));
    pbuf_take_at(data, message.data(), size, sizeof(size));
    stream.window_end -= data->len;
    guest_.reports.add_data(socket, data);
}

}  // namespace cairn::netsvc::sockets
