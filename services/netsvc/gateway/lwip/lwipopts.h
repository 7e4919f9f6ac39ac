// How netsvc configures lwIP. lwip/opt.h explains each option.
#pragma once

// One thread. The gateway's own tick calls the timers.
#define NO_SYS 1
#define SYS_LIGHTWEIGHT_PROT 0
#define LWIP_TIMERS 0
#define LWIP_NETCONN 0
#define LWIP_SOCKET 0
#define LWIP_STATS 0

// All memory is an arena's: that of the guest at hand, or else the gateway's.
#define MEM_ALIGNMENT 8
#define MEM_CUSTOM_ALLOCATOR 1
#define MEM_CUSTOM_MALLOC cairn_lwip_allocate
#define MEM_CUSTOM_CALLOC(count, size) NULL  // Nothing that netsvc uses asks for that.
#define MEM_CUSTOM_FREE cairn_lwip_free
#define MEMP_MEM_MALLOC 1
#define PBUF_POOL_SIZE 0

// lwIP's reassembly has one pool and one name space for all interfaces, so guests could mix their
// fragments with other networks'. The gateway keeps fragments away from it.
#define IP_REASSEMBLY 0
#define IP_FRAG 0

#define ARP_TABLE_SIZE 256
#define ETHARP_TABLE_MATCH_NETIF 1

// Probing an address that the server has just granted would take up to 9 seconds.
#define LWIP_DHCP 1
#define LWIP_DHCP_DOES_ACD_CHECK 0

// The name server's address is taken for each interface, not into lwIP's one list.
#define DHCP_ADD_EXTRA_REQUEST_OPTIONS , DHCP_OPTION_DNS_SERVER
#define LWIP_HOOK_DHCP_PARSE_OPTION(netif, dhcp, state, message, type, option, size, pbuf, offset) \
    cairn_lwip_dhcp_option(ip_current_input_netif(), option, size, pbuf, offset)

// Leases count in seconds. The default of minutes would renew a short one only after its end.
#define DHCP_COARSE_TIMER_SECS 1
#define DHCP_TIMEOUT_SIZE_T uint32_t
#define DHCP_DEFINE_CUSTOM_TIMEOUTS
#define DHCP_SET_TIMEOUT_FROM_OFFERED_T0_LEASE(result, dhcp)                                       \
    ((result) = LWIP_MAX((dhcp)->offered_t0_lease, 1))
#define DHCP_SET_TIMEOUT_FROM_OFFERED_T1_RENEW(result, dhcp)                                       \
    ((result) = LWIP_MAX((dhcp)->offered_t1_renew, 1))
#define DHCP_SET_TIMEOUT_FROM_OFFERED_T2_REBIND(result, dhcp)                                      \
    ((result) = LWIP_MAX((dhcp)->offered_t2_rebind, 1))
#define DHCP_NEXT_TIMEOUT_THRESHOLD 10
#define DHCP_REQUEST_BACKOFF_SEQUENCE(tries) ((uint16_t)(1000 << LWIP_MIN(tries, 4)))

// TCP serves the guests' sockets, and has an IP layer of netsvc's own, which does the checksums.
#define LWIP_IPV6 1
#define LWIP_IPV6_SCOPES 0
#define LWIP_IPV6_AUTOCONFIG 0
#define LWIP_IPV6_SEND_ROUTER_SOLICIT 0
#define LWIP_IPV6_FRAG 0
#define LWIP_IPV6_REASS 0
#define LWIP_IPV6_MLD 0
#define LWIP_ND6_TCP_REACHABILITY_HINTS 0
#define CHECKSUM_GEN_TCP 0
#define CHECKSUM_CHECK_TCP 0

// The largest segment is loopback's, and fits into an arena's page. The window is only the first:
// the sockets move it. What they send lies in the guest's chunks.
#define TCP_MSS 16000
#define TCP_WND 0xffff
#define LWIP_WND_SCALE 1
#define TCP_RCV_SCALE 5
#define TCP_SND_BUF (2 * 1024 * 1024)
#define TCP_SND_QUEUELEN 16384
#define TCP_SNDLOWAT 1
#define TCP_OVERSIZE 0
#define LWIP_SUPPORT_CUSTOM_PBUF 1
#define TCP_TTL 64
#define LWIP_TCP_KEEPALIVE 1
#define LWIP_TCP_PCB_NUM_EXT_ARGS 1

// lwIP searches what has come out of order for each further segment.
#define LWIP_TCP_SACK_OUT 1
#define TCP_OOSEQ_PBUFS_LIMIT(pcb) (cairn_tcp_has_spare_memory() ? 768 : 0)

// lwIP's timeout is at least three slow ticks, which this makes about as long as Linux's least. A
// connect gives up after 127 seconds.
#define TCP_TMR_INTERVAL 50
#define LWIP_TCP_RTO_TIME 1000
#define TCP_SYNMAXRTX 7
