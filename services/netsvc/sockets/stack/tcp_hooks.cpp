// Leads lwIP's hooks to the guest at hand.
#include "services/netsvc/sockets/stack/segments.hpp"
#include "services/netsvc/sockets/stack/tcp.hpp"
#include <tcp_hooks.h>

using namespace cairn;
using netsvc::Connection, netsvc::from_lwip, netsvc::Tcp;

[[gnu::used]] tcp_pcb* cairn_tcp_allocate() {
    return Tcp::entered->allocate();
}

[[gnu::used]] void cairn_tcp_free(tcp_pcb* pcb) {
    Tcp::entered->connections.free(Connection::of(*pcb));
}

[[gnu::used]] void cairn_tcp_enlist(tcp_pcb* pcb) {
    Tcp::entered->enlist(Connection::of(*pcb));
}

[[gnu::used]] void cairn_tcp_delist(tcp_pcb* pcb) {
    Tcp::entered->connections.remove(Connection::of(*pcb));
}

/// Only half-open connections look at their listener.
[[gnu::used]] void cairn_tcp_forget_listener(const tcp_pcb_listen* listener) {
    for (Connection& connection : Tcp::entered->connections.half_open) {
        if (connection.listener == listener)
            connection.listener = nullptr;
    }
}

[[gnu::used]] bool cairn_tcp_vacate(const tcp_pcb* pcb, const ip_addr_t* remote, u16 port) {
    return Tcp::entered->connections.vacate(
        {netsvc::ends_of(*pcb).local, {from_lwip(*remote), port}});
}

[[gnu::used]] u32 cairn_tcp_first_sequence(const tcp_pcb* pcb) {
    return Tcp::entered->first_sequence(netsvc::ends_of(*pcb));
}

[[gnu::used]] netif* cairn_tcp_route(const tcp_pcb* sender, const ip_addr_t* remote) {
    if (sender && sender->state != LISTEN)
        Tcp::entered->wake_timers(Connection::of(*sender));
    return &Tcp::entered->route(from_lwip(*remote));
}

[[gnu::used]] u16 cairn_tcp_segment_size(u16 wanted, const ip_addr_t* remote) {
    return tcp_eff_send_mss_netif(std::max(wanted, Tcp::min_segment),
                                  &Tcp::entered->route(from_lwip(*remote)), remote);
}

[[gnu::used]] bool cairn_tcp_admits(tcp_pcb* receiver, const tcp_hdr* header, const pbuf* data) {
    return Tcp::entered->admits(*receiver, *header, data->tot_len);
}

[[gnu::used]] bool cairn_tcp_has_spare_memory() {
    return !netsvc::lwip_heap->is_tight();
}

[[gnu::used]] void cairn_tcp_fit_window(tcp_pcb* sender) {
    netsvc::segments::fit_window(*sender, cairn_tcp_has_spare_memory());
}

[[gnu::used]] bool cairn_tcp_send(const tcp_pcb* sender, const pbuf* segment,
                                  const ip_addr_t* source, const ip_addr_t* destination,
                                  u8 time_to_live, u8 service) {
    return Tcp::entered->send(
        sender, *segment,
        {from_lwip(*source), from_lwip(*destination), net::protocol::tcp, {time_to_live, service}});
}
