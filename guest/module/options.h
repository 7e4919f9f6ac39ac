// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The options of IP and TCP. The kernel keeps those of SOL_SOCKET in `struct sock`.
#pragma once

#include <cairn/sockets.h>
#include <linux/net.h>

/// Those that have an effect. The ones that are only remembered follow them.
enum cairn_option {
    CAIRN_TCP_NODELAY,
    CAIRN_TCP_CORK,
    CAIRN_TCP_KEEPIDLE,
    CAIRN_TCP_KEEPINTVL,
    CAIRN_TCP_KEEPCNT,
    CAIRN_TCP_USER_TIMEOUT,
    CAIRN_IP_TOS,
    CAIRN_IP_TTL,
    CAIRN_IP_RECVERR,
    CAIRN_IP_PKTINFO,
    CAIRN_IP_RECVTTL,
    CAIRN_IP_RECVTOS,
    CAIRN_IPV6_V6ONLY,
    CAIRN_IPV6_TCLASS,
    CAIRN_IPV6_UNICAST_HOPS,
    CAIRN_IPV6_RECVERR,
    CAIRN_IPV6_RECVPKTINFO,
    CAIRN_IPV6_RECVHOPLIMIT,
    CAIRN_IPV6_RECVTCLASS,

    CAIRN_OPTION_COUNT = CAIRN_IPV6_RECVTCLASS + 21,
};

struct cairn_socket;
void cairn_default_options(struct cairn_socket* self);

/// The options as netsvc is to have them, without the record's header.
struct cairn_configure cairn_configuration(const struct cairn_socket* self);

int cairn_setsockopt(struct socket* socket, int level, int name, sockptr_t from, unsigned int size);
int cairn_getsockopt(struct socket* socket, int level, int name, char __user* to, int __user* size);
void cairn_set_keep_alive(struct sock* sk, int is_on);
