// Runs lwIP's timers for one guest's connections, and lets the idle ones rest.
#include "services/netsvc/sockets/stack/segments.hpp"
#include "services/netsvc/sockets/stack/tcp.hpp"
#include <tcp_hooks.h>

namespace cairn::netsvc {
namespace {

static_assert(TCP_SLOW_INTERVAL == 2 * TCP_FAST_INTERVAL);
constexpr u32 no_ticks = ~u32{0};

/// It can stay in its state for ever.
bool is_steady(const tcp_pcb& pcb) {
    return pcb.state == ESTABLISHED || pcb.state == CLOSE_WAIT;
}

/// How many ticks may pass before lwIP's timers have something to do.
u32 idle_ticks(const tcp_pcb& pcb) {
    if (pcb.unsent || pcb.unacked || pcb.ooseq || pcb.refused_data ||
        pcb.flags & (TF_ACK_DELAY | TF_ACK_NOW | TF_CLOSEPEND))
        return 0;
    if (!is_steady(pcb))
        return pcb.state == FIN_WAIT_2 && !(pcb.flags & TF_RXCLOSED) ? 60 * Tcp::ticks_per_second
                                                                     : Tcp::ticks_per_second;
    if (!ip_get_option(&pcb, SOF_KEEPALIVE))
        return no_ticks;
    u32 due = (pcb.keep_idle + pcb.keep_cnt_sent * pcb.keep_intvl) / TCP_SLOW_INTERVAL + 1;
    return due - std::min(due, tcp_ticks - pcb.tmr);
}

}  // namespace

void Tcp::run_timers() {
    beat_at_ = space_.now;
    bool is_slow = std::exchange(slow_ticks_, ticks()) != ticks();
    timer_at_ = never;
    if (beats_ >= rousing_beat_) {
        connections.rouse_all();
        rousing_beat_ = never;
    }
    u32 idle = no_ticks;
    connections.for_each_active([&](Connection& connection) {
        connections.current = &connection;
        if (connection.state == SYN_SENT)  // lwIP would not back off.
            connection.rto = i16(ticks_per_second << connection.nrtx);
        if (connection.rtime + 1 >= connection.rto)
            segments::single_out(connection);
        if (idle_ticks(connection) == 0 || !is_steady(connection))
            cairn_tcp_run_timers(&connection, is_slow);
        if (!std::exchange(connections.current, nullptr))
            return;
        if (connection.unsent && connection.unsent->len > connection.mss) {
            cairn_tcp_fit_window(&connection);
            tcp_output(&connection);
        }

        // So idle connections, however many, are looked at once a second at most. One that rested
        // after a fast beat could be roused for ever at beats in which lwIP's slow timer is not
        // due.
        u32 left = idle_ticks(connection);
        if (left < ticks_per_second || connection.is_waiting || !is_slow) {
            idle = std::min(idle, left);
            return;
        }
        connections.rest(connection);
        if (left != no_ticks)
            rousing_beat_ = std::min(rousing_beat_, beats_ + 2 * u64{left});
    });
    if (rousing_beat_ != never)
        timer_at_ = std::min(timer_at_, beat_at_ + (rousing_beat_ - beats_) * beat_);
    resume(stalled_[true]);

    while (!connections.time_wait.is_empty()) {
        Connection& oldest = *connections.time_wait.begin();
        if (i32(oldest.expiry - ticks()) > 0) {
            idle = std::min(idle, oldest.expiry - ticks());
            break;
        }
        tcp_abort(&oldest);
    }
    if (idle != no_ticks)
        timer_at_ = std::min(timer_at_, beat_at_ + std::max<u64>(2 * u64{idle}, 1) * beat_);
}

}  // namespace cairn::netsvc
