// The parts of lwIP that netsvc uses, unchanged. As one unit, its headers are parsed only once.
#include <core/def.c>
#include <core/inet_chksum.c>
#include <core/init.c>
#include <core/ip.c>
#include <core/ipv4/dhcp.c>
#include <core/ipv4/etharp.c>
#include <core/ipv4/icmp.c>
#include <core/ipv4/ip4.c>
#include <core/ipv4/ip4_addr.c>
#include <core/mem.c>
#include <core/memp.c>
#include <core/netif.c>
#include <core/pbuf.c>
#include <core/udp.c>
#include <netif/ethernet.c>

// These get no packet. TCP needs IPv6's addresses, and with them the parts above refer to these.
#include <core/ipv6/icmp6.c>
#include <core/ipv6/ip6.c>
#include <core/ipv6/ip6_addr.c>
#include <core/ipv6/nd6.c>

// TCP takes what follows from the guest at hand, as sockets/stack/tcp.hpp explains.
#include "tcp_hooks.h"

static bool is_of_connections(struct tcp_pcb** list) {
    return list == &tcp_active_pcbs || list == &tcp_tw_pcbs;
}

static void enlist(struct tcp_pcb** list, struct tcp_pcb* pcb) {
    if (is_of_connections(list)) {
        pcb->next = NULL;
        cairn_tcp_enlist(pcb);
    } else {
        pcb->next = *list;
        *list = pcb;
    }
}

static void delist(struct tcp_pcb** list, struct tcp_pcb* pcb) {
    if (is_of_connections(list))
        cairn_tcp_delist(pcb);
    else if (list == &tcp_listen_pcbs.pcbs)
        cairn_tcp_forget_listener((struct tcp_pcb_listen*)pcb);
    TCP_RMV(list, pcb);
}

#undef TCP_REG
#define TCP_REG enlist
#undef TCP_RMV
#define TCP_RMV delist
#undef memp_malloc
#define memp_malloc(type) ((type) == MEMP_TCP_PCB ? cairn_tcp_allocate() : memp_malloc(type))
#define memp_free(type, block)                                                                     \
    ((type) == MEMP_TCP_PCB ? cairn_tcp_free((void*)(block)) : memp_free(type, block))

#undef ip_route
#define ip_route(source, destination) cairn_tcp_route(pcb, destination)
#define nd6_get_destination_mtu(destination, netif) ((netif)->mtu)
#undef tcp_eff_send_mss
#define tcp_eff_send_mss(wanted, source, destination) cairn_tcp_segment_size(wanted, destination)
#undef ip_output_if
#define ip_output_if(segment, source, destination, ttl, tos, protocol, netif)                      \
    ((void)(netif), cairn_tcp_send(pcb, segment, source, destination, ttl, tos) ? ERR_OK : ERR_MEM)

#define LWIP_HOOK_TCP_ISN(...) cairn_tcp_first_sequence(pcb)
#define LWIP_HOOK_TCP_INPACKET_PCB(pcb, header, options_size, first_size, second, data)            \
    (cairn_tcp_admits(pcb, header, data) ? ERR_OK : ERR_VAL)

// Linux's.
#undef TCP_FIN_WAIT_TIMEOUT
#define TCP_FIN_WAIT_TIMEOUT 60000

// For the large segments of sockets/stack/segments.hpp. One that is still large when lwIP wants to
// split it has found no memory to be cut, and lwIP would assert.
#define tcp_output(pcb) ((pcb)->unsent ? cairn_tcp_fit_window(pcb) : (void)0, tcp_output(pcb))
#define tcp_split_unsent_seg(pcb, size)                                                            \
    ((pcb)->unsent->len > (pcb)->mss ? ERR_MEM : tcp_split_unsent_seg(pcb, size))

#define tcp_connect connect_unchecked
#include <core/tcp.c>
#undef tcp_connect
#include <core/tcp_in.c>
#undef tcp_output
#undef tcp_split_unsent_seg
#include <core/tcp_out.c>

err_t tcp_connect(struct tcp_pcb* pcb, const ip_addr_t* address, u16_t port,
                  tcp_connected_fn done) {
    return cairn_tcp_vacate(pcb, address, port) ? connect_unchecked(pcb, address, port, done)
                                                : ERR_USE;
}

void cairn_tcp_run_timers(struct tcp_pcb* pcb, bool is_slow) {
    tcp_active_pcbs = pcb;
    pcb->last_timer = tcp_timer_ctr;
    tcp_fasttmr();
    if (is_slow) {
        --tcp_ticks;  // The caller keeps the time.
        tcp_slowtmr();
    }
    tcp_active_pcbs = NULL;
}
