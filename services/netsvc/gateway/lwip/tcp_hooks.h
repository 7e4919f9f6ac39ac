// What lwIP's TCP takes from the guest at hand.
// sockets/stack/tcp_hooks.cpp defines all but the last.
#pragma once

#include <lwip/priv/tcp_priv.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

struct tcp_pcb* cairn_tcp_allocate(void);
void cairn_tcp_free(struct tcp_pcb* pcb);
void cairn_tcp_enlist(struct tcp_pcb* pcb);
void cairn_tcp_delist(struct tcp_pcb* pcb);
void cairn_tcp_forget_listener(const struct tcp_pcb_listen* listener);
bool cairn_tcp_vacate(const struct tcp_pcb* pcb, const ip_addr_t* remote, uint16_t port);
uint32_t cairn_tcp_first_sequence(const struct tcp_pcb* pcb);
struct netif* cairn_tcp_route(const struct tcp_pcb* sender, const ip_addr_t* remote);
uint16_t cairn_tcp_segment_size(uint16_t wanted, const ip_addr_t* remote);
bool cairn_tcp_admits(struct tcp_pcb* receiver, const struct tcp_hdr* header,
                      const struct pbuf* data);
bool cairn_tcp_has_spare_memory(void);
void cairn_tcp_fit_window(struct tcp_pcb* sender);
bool cairn_tcp_send(const struct tcp_pcb* sender, const struct pbuf* segment,
                    const ip_addr_t* source, const ip_addr_t* destination, uint8_t time_to_live,
                    uint8_t service);

/// Runs lwIP's fast timer for one connection, and perhaps its slow one.
void cairn_tcp_run_timers(struct tcp_pcb* pcb, bool is_slow);

#ifdef __cplusplus
}
#endif
