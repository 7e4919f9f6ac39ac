// How connections come about.
#include "services/netsvc/sockets/streams.hpp"

namespace cairn::netsvc::sockets {

// The table decides who may have a port, so no pcb is bound by lwIP's rules. It also picks the
// listener, whichever of those on the port lwIP has found.

Result<void, Errno> Streams::listen(Socket& socket, u32 backlog) {
    Stream& stream = socket.stream;
    if (stream.phase != Phase::idle && stream.phase != Phase::listening)
        return Errno::invalid;
    stream.backlog = backlog;
    if (stream.phase == Phase::listening)
        return {};
    if (guest_.space.arena.is_tight())
        return guest_.run_out(arena_is_tight);
    TRY(guest_.table.bind_listener(socket));

    tcp_pcb* closed = tcp_new();
    if (!closed)
        return Errno::no_buffers;
    const SocketAddress& local = socket.ends.local;
    bool is_dual = local.address == Address{} && !socket.is_ipv6_only();
    closed->local_ip = is_dual ? *IP_ANY_TYPE : to_lwip(local.address);
    stream.pcb = tcp_listen(closed);
    if (!stream.pcb) {
        tcp_abandon(closed, false);
        return Errno::no_buffers;
    }
    auto& listener = *reinterpret_cast<tcp_pcb_listen*>(stream.pcb);
    listener.local_port = local.port;
    listener.callback_arg = this;
    listener.accept = on_accepted;
    stream.phase = Phase::listening;
    return {};
}

/// Its half-open connections are reset when their peers go on.
void Streams::stop_listening(Socket& socket) {
    tcp_close(std::exchange(socket.stream.pcb, nullptr));
    socket.stream.phase = Phase::idle;
}

/// As on Linux, one more than the backlog may wait.
Socket* Streams::listener_with_room(const Ends& ends) {
    Socket* listener = guest_.table.receiver(CAIRN_TCP, ends);
    if (!listener || listener->stream.waiting > listener->stream.backlog)
        return nullptr;
    if (guest_.table.is_full()) {
        guest_.run_out(all_sockets_used);
        return nullptr;
    }
    return listener;
}

/// While a listener has no room, the peer repeats its SYN or its answer to ours.
bool Streams::admits_handshake(const tcp_pcb& receiver, const Ends& ends, u8 flags) {
    if (receiver.state == LISTEN)
        return flags & TCP_ACK || (!guest_.space.arena.is_tight() && listener_with_room(ends));
    return flags & TCP_RST || !receiver.listener || listener_with_room(ends);
}

err_t Streams::on_accepted(void* streams, tcp_pcb* pcb, err_t) {
    auto& self = *static_cast<Streams*>(streams);
    Socket* listener = pcb ? self.listener_with_room(ends_of(*pcb)) : nullptr;
    if (!listener)
        return ERR_MEM;
    ++listener->stream.waiting;
    Socket& socket = self.guest_.table.open_accepted(*listener, ends_of(*pcb));
    socket.stream.listener = listener->number;
    self.adopt(socket, *pcb);
    self.establish(socket, CAIRN_ACCEPTED);
    return ERR_OK;
}

Result<void, Errno> Streams::connect(Socket& socket, const SocketAddress& remote) {
    Stream& stream = socket.stream;
    if (stream.phase != Phase::idle)
        return stream.phase == Phase::connecting ? Errno::already : Errno::is_connected;
    Table& table = guest_.table;
    Table::Path path = TRY(table.aim(socket, socket.ends.local.address, remote));
    if (!path.is_for_resolver &&
        !guest_.gate.may_connect(socket.program, CAIRN_TCP, path.ends.remote.plain(),
                                 guest_.space.now))
        return Errno::access;
    Address source = TRY(table.source_of(path));
    if (guest_.space.arena.is_tight())
        return guest_.run_out(arena_is_tight);

    socket.ends = {{source, socket.ends.local.port}, path.ends.remote};
    auto started = path.is_for_resolver ? table.bind_any(socket) : send_syn(socket);
    if (!started) {
        table.disconnect(socket);
        return started;
    }
    socket.has_peer = true;
    stream.phase = Phase::connecting;
    stream.is_for_resolver = path.is_for_resolver;
    make_due(socket);
    return {};
}

Result<void, Errno> Streams::send_syn(Socket& socket) {
    constexpr u32 max_attempts = 16;
    const auto& [local, remote] = socket.ends;
    bool draws_port = !socket.has_port();
    tcp_pcb* pcb = tcp_new();
    if (!pcb)
        return Errno::no_buffers;
    adopt(socket, *pcb);
    pcb->local_ip = to_lwip(local.address);
    ip_addr_t peer = to_lwip(remote.address);

    err_t outcome = ERR_USE;
    for (u32 attempt = 0; outcome == ERR_USE && attempt < (draws_port ? max_attempts : 1);
         ++attempt) {
        if (draws_port)
            guest_.table.leave_port(socket);
        if (!guest_.table.bind_any(socket) || local == remote)  // lwIP cannot connect to itself.
            continue;
        pcb->local_port = local.port;
        outcome = tcp_connect(pcb, &peer, remote.port, on_connected);
    }
    if (outcome == ERR_OK)
        return {};
    tcp_abandon(pcb, false);
    socket.stream = {};
    return outcome == ERR_USE   ? Errno::address_not_available
           : outcome == ERR_RTE ? Errno::network_unreachable
                                : Errno::no_buffers;
}

err_t Streams::on_connected(void* argument, tcp_pcb*, err_t) {
    auto& socket = *static_cast<Socket*>(argument);
    socket.stream.owner->establish(socket, CAIRN_CONNECTED);
    return ERR_OK;
}

void Streams::take_error(tcp_pcb& connection, Errno error) {
    abort(*static_cast<Socket*>(connection.callback_arg), error, false);
}

void Streams::adopt(Socket& socket, tcp_pcb& pcb) {
    static constexpr tcp_ext_arg_callbacks when_freed{on_freed, nullptr};
    socket.stream.pcb = &pcb;
    socket.stream.owner = this;
    socket.stream.progress_at = guest_.space.now;
    pcb.ext_args[0] = {&when_freed, &socket};
    tcp_arg(&pcb, &socket);
    tcp_recv(&pcb, on_received);
    tcp_sent(&pcb, on_sent);
    tcp_err(&pcb, on_error);
    tcp_poll(&pcb, on_tick, 1);
    configure(socket);
}

void Streams::establish(Socket& socket, cairn_event_type event) {
    Stream& stream = socket.stream;
    tcp_pcb& pcb = *stream.pcb;
    stream.phase = Phase::connected;
    stream.segment_size = pcb.mss;
    stream.progress_at = guest_.space.now;
    stream.window_end = pcb.rcv_ann_right_edge = pcb.rcv_nxt + CAIRN_FIRST_WINDOW;
    pcb.rcv_wnd = pcb.rcv_ann_wnd = CAIRN_FIRST_WINDOW;
    guest_.reports.add(socket, event);
    make_due(socket);
}

void Streams::configure(Socket& socket) {
    tcp_pcb* pcb = socket.stream.pcb;
    if (!pcb || socket.stream.phase == Phase::listening)
        return;
    auto chosen = [](u32 value, u32 otherwise) { return value ? value : otherwise; };
    const cairn_configure& options = socket.options;
    pcb->ttl = u8(chosen(options.time_to_live, initial_time_to_live));
    pcb->tos = options.type_of_service & ~3;  // The lowest bits would promise ECN.
    if (socket.has(CAIRN_NO_DELAY) || socket.is_on_loopback())
        tcp_nagle_disable(pcb);
    else
        tcp_nagle_enable(pcb);

    auto keeping = [&] {
        return std::array<u32, 4>{pcb->so_options, pcb->keep_idle, pcb->keep_intvl, pcb->keep_cnt};
    };
    auto before = keeping();
    pcb->keep_idle = 1000 * chosen(options.keep_idle_seconds, 7200);
    pcb->keep_intvl = 1000 * chosen(options.keep_interval_seconds, 75);
    pcb->keep_cnt = chosen(options.keep_count, 9);
    pcb->so_options = socket.has(CAIRN_KEEP_ALIVE) ? SOF_KEEPALIVE : 0;
    if (socket.has(CAIRN_KEEP_ALIVE) && keeping() != before) {
        pcb->tmr = tcp_ticks;  // The silence so far has had none of these probes.
        pcb->keep_cnt_sent = 0;
        guest_.space.wake_timers(*pcb);
    }
    make_due(socket);
}

}  // namespace cairn::netsvc::sockets
