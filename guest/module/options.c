// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <net/tcp.h>

#include "state.h"

enum { DEFAULT_HOPS = 64, LOOPBACK_MTU = 65535, ETHERNET_MTU = 1500 };

static const char congestion_control[TCP_CA_NAME_MAX] = "reno";

/// An option whose value is a number. One without a range is a flag.
static const struct option {
    u16 level, name;
    int initial, least, most;
} options[] = {
    [CAIRN_TCP_NODELAY] = {SOL_TCP, TCP_NODELAY},
    [CAIRN_TCP_CORK] = {SOL_TCP, TCP_CORK},
    [CAIRN_TCP_KEEPIDLE] = {SOL_TCP, TCP_KEEPIDLE, TCP_KEEPALIVE_TIME / HZ, 1, MAX_TCP_KEEPIDLE},
    [CAIRN_TCP_KEEPINTVL] = {SOL_TCP, TCP_KEEPINTVL, TCP_KEEPALIVE_INTVL / HZ, 1,
                             MAX_TCP_KEEPINTVL},
    [CAIRN_TCP_KEEPCNT] = {SOL_TCP, TCP_KEEPCNT, TCP_KEEPALIVE_PROBES, 1, MAX_TCP_KEEPCNT},
    [CAIRN_TCP_USER_TIMEOUT] = {SOL_TCP, TCP_USER_TIMEOUT, 0, 0, INT_MAX},
    [CAIRN_IP_TOS] = {SOL_IP, IP_TOS, 0, 0, U8_MAX},
    [CAIRN_IP_TTL] = {SOL_IP, IP_TTL, DEFAULT_HOPS, 1, U8_MAX},
    [CAIRN_IP_RECVERR] = {SOL_IP, IP_RECVERR},
    [CAIRN_IP_PKTINFO] = {SOL_IP, IP_PKTINFO},
    [CAIRN_IP_RECVTTL] = {SOL_IP, IP_RECVTTL},
    [CAIRN_IP_RECVTOS] = {SOL_IP, IP_RECVTOS},
    [CAIRN_IPV6_V6ONLY] = {SOL_IPV6, IPV6_V6ONLY},
    [CAIRN_IPV6_TCLASS] = {SOL_IPV6, IPV6_TCLASS, 0, 0, U8_MAX},
    [CAIRN_IPV6_UNICAST_HOPS] = {SOL_IPV6, IPV6_UNICAST_HOPS, DEFAULT_HOPS, 0, U8_MAX},
    [CAIRN_IPV6_RECVERR] = {SOL_IPV6, IPV6_RECVERR},
    [CAIRN_IPV6_RECVPKTINFO] = {SOL_IPV6, IPV6_RECVPKTINFO},
    [CAIRN_IPV6_RECVHOPLIMIT] = {SOL_IPV6, IPV6_RECVHOPLIMIT},
    [CAIRN_IPV6_RECVTCLASS] = {SOL_IPV6, IPV6_RECVTCLASS},

    // Hints, without which a program still works.
    {SOL_TCP, TCP_QUICKACK, 1},
    {SOL_TCP, TCP_MAXSEG, 0, 0, MAX_TCP_WINDOW},
    {SOL_TCP, TCP_DEFER_ACCEPT, 0, INT_MIN, INT_MAX},
    {SOL_TCP, TCP_FASTOPEN, 0, 0, INT_MAX},
    {SOL_TCP, TCP_FASTOPEN_CONNECT, 0, 0, 1},
    {SOL_TCP, TCP_NOTSENT_LOWAT, 0, INT_MIN, INT_MAX},
    {SOL_TCP, TCP_SYNCNT, TCP_SYN_RETRIES, 1, MAX_TCP_SYNCNT},
    {SOL_TCP, TCP_LINGER2, TCP_FIN_TIMEOUT / HZ, INT_MIN, INT_MAX},
    {SOL_TCP, TCP_WINDOW_CLAMP, 0, INT_MIN, INT_MAX},
    {SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_WANT, IP_PMTUDISC_DONT, IP_PMTUDISC_OMIT},
    {SOL_IP, IP_BIND_ADDRESS_NO_PORT},
    {SOL_IP, IP_FREEBIND},
    {SOL_IP, IP_RECVOPTS},
    {SOL_IP, IP_RETOPTS},
    {SOL_IP, IP_MULTICAST_TTL, 1, -1, U8_MAX},
    {SOL_IPV6, IPV6_MULTICAST_HOPS, 1, -1, U8_MAX},
    {SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_WANT, IPV6_PMTUDISC_DONT, IPV6_PMTUDISC_OMIT},
    {SOL_IPV6, IPV6_DONTFRAG},
    {SOL_IPV6, IPV6_FREEBIND},
    {SOL_IPV6, IPV6_FLOWINFO_SEND},
};
static_assert(ARRAY_SIZE(options) == CAIRN_OPTION_COUNT);

void cairn_default_options(struct cairn_socket* self) {
    for (int i = 0; i < CAIRN_OPTION_COUNT; i++)
        self->options[i] = options[i].initial;
    self->sk.sk_reuse = self->kind == CAIRN_PING ? SK_CAN_REUSE : SK_NO_REUSE;
    if (self->sk.sk_family == AF_INET6)
        self->options[CAIRN_IPV6_V6ONLY] =
            self->kind == CAIRN_PING || sock_net(&self->sk)->ipv6.sysctl.bindv6only;
}

/// The protocol has 0 for a default.
static int if_changed(const struct cairn_socket* self, enum cairn_option option) {
    return self->options[option] == options[option].initial ? 0 : self->options[option];
}

struct cairn_configure cairn_configuration(const struct cairn_socket* self) {
    return (struct cairn_configure){
        .flags = (self->sk.sk_reuse ? CAIRN_REUSE_ADDRESS : 0) |
                 (self->sk.sk_reuseport ? CAIRN_REUSE_PORT : 0) |
                 (self->options[CAIRN_IPV6_V6ONLY] ? CAIRN_V6_ONLY : 0) |
                 (self->options[CAIRN_TCP_NODELAY] ? CAIRN_NO_DELAY : 0) |
                 (self->keeps_alive ? CAIRN_KEEP_ALIVE : 0),
        .user_timeout_ms = self->options[CAIRN_TCP_USER_TIMEOUT],
        .keep_idle_seconds = if_changed(self, CAIRN_TCP_KEEPIDLE),
        .keep_interval_seconds = if_changed(self, CAIRN_TCP_KEEPINTVL),
        .keep_count = if_changed(self, CAIRN_TCP_KEEPCNT),
        .time_to_live = if_changed(self, CAIRN_IPV6_UNICAST_HOPS) ?: if_changed(self, CAIRN_IP_TTL),
        .type_of_service = self->options[CAIRN_IPV6_TCLASS] ?: self->options[CAIRN_IP_TOS],
    };
}

void cairn_set_keep_alive(struct sock* sk, int is_on) {
    struct cairn_socket* self = cairn_socket_of(sk);

    cairn_lock();
    if (self->kind == CAIRN_TCP && !cairn_check_caller(self)) {
        self->keeps_alive = is_on;
        cairn_reconfigure(self);
    }
    cairn_unlock();
}

static bool has_level(const struct cairn_socket* self, int level) {
    return level == SOL_IP || (level == SOL_IPV6 && self->sk.sk_family == AF_INET6) ||
           (level == SOL_TCP && self->kind == CAIRN_TCP) ||
           (level == SOL_UDP && self->kind == CAIRN_UDP);
}

static int find_option(int level, int name) {
    for (int i = 0; i < CAIRN_OPTION_COUNT; i++) {
        if (options[i].level == level && options[i].name == name)
            return i;
    }
    return -ENOPROTOOPT;
}

/// A stream that is over still shows its port, but keeps only one that it has asked for by number.
static bool holds_port(const struct cairn_socket* self) {
    if (self->kind != CAIRN_TCP)
        return self->local.port;
    return self->sk.sk_state != TCP_CLOSE || self->is_bound || self->bound.port;
}

static int set_number(struct cairn_socket* self, int index, int value) {
    const struct option* option = &options[index];

    switch (index) {
    case CAIRN_IPV6_V6ONLY:
        if (holds_port(self))
            return -EINVAL;
        break;
    case CAIRN_IP_TOS: value &= U8_MAX; break;
    case CAIRN_IP_TTL:
    case CAIRN_IPV6_UNICAST_HOPS:
    case CAIRN_IPV6_TCLASS: value = value == -1 ? option->initial : value; break;
    }
    if (!option->most)
        value = !!value;
    else if (value < option->least || value > option->most)
        return -EINVAL;
    if (self->kind == CAIRN_TCP && (index == CAIRN_IP_TOS || index == CAIRN_IPV6_TCLASS))
        value &= ~INET_ECN_MASK;
    if (!value && (index == CAIRN_IP_RECVERR || index == CAIRN_IPV6_RECVERR))
        skb_queue_purge(&self->sk.sk_error_queue);

    self->options[index] = value;
    cairn_reconfigure(self);
    return 0;
}

static int set_congestion_control(sockptr_t from, unsigned int size) {
    char name[TCP_CA_NAME_MAX] = {};

    if (!size)
        return -EINVAL;
    if (strncpy_from_sockptr(name, from, min_t(size_t, size, sizeof(name) - 1)) < 0)
        return -EFAULT;
    return strcmp(name, congestion_control) ? -ENOENT : 0;
}

int cairn_setsockopt(struct socket* socket, int level, int name, sockptr_t from,
                     unsigned int size) {
    struct cairn_socket* self = cairn_socket_of(socket->sk);
    int value = 0;
    int error = cairn_check_caller(self);

    if (error || !has_level(self, level))
        return error ?: -ENOPROTOOPT;
    if (level == SOL_TCP && name == TCP_CONGESTION)
        return set_congestion_control(from, size);

    // IP's options may be given as one byte, and TCP looks at the size before the name.
    const int index = find_option(level, name);
    if (size < sizeof(value) && (level == SOL_IPV6 ? index >= 0 : level != SOL_IP))
        return -EINVAL;
    if (index < 0)
        return index;
    if (copy_from_sockptr(&value, from, size < sizeof(value) ? !!size : sizeof(value)))
        return -EFAULT;

    cairn_lock();
    error = cairn_check_caller(self) ?: set_number(self, index, value);
    cairn_unlock();
    return error;
}

static u32 path_mtu(const struct cairn_socket* self) {
    return cairn_is_loopback(&self->remote) ? LOOPBACK_MTU : ETHERNET_MTU;
}

static u8 tcp_state(const struct cairn_socket* self) {
    const bool has_shut_down = self->stream.has_shut_down;

    if (self->sk.sk_state != TCP_ESTABLISHED)
        return self->sk.sk_state;
    if (self->stream.peer_has_shut_down)
        return has_shut_down ? TCP_LAST_ACK : TCP_CLOSE_WAIT;
    if (has_shut_down)
        return cairn_outbox_size(&self->stream.outbox) ? TCP_FIN_WAIT1 : TCP_FIN_WAIT2;
    return TCP_ESTABLISHED;
}

/// Only netsvc knows the times and the losses.
static void describe_connection(const struct cairn_socket* self, struct tcp_info* info) {
    info->tcpi_state = tcp_state(self);
    if (info->tcpi_state == TCP_LISTEN) {
        info->tcpi_unacked = self->sk.sk_ack_backlog;
        info->tcpi_sacked = self->sk.sk_max_ack_backlog;
        return;
    }
    info->tcpi_snd_mss = info->tcpi_rcv_mss = info->tcpi_advmss = self->stream.segment_size;
    info->tcpi_pmtu = path_mtu(self);
    info->tcpi_rcv_space = self->stream.window;
    info->tcpi_snd_cwnd = TCP_INIT_CWND;
}

union answer {
    int number;
    struct tcp_info info;
    char name[TCP_CA_NAME_MAX];
};

/// Returns the answer's size.
static int answer_option(const struct cairn_socket* self, int level, int name,
                         union answer* answer) {
    if (!has_level(self, level))
        return self->sk.sk_family == AF_INET ? -EOPNOTSUPP : -ENOPROTOOPT;
    if (level == SOL_IP && name == IP_OPTIONS)
        return 0;
    if (level == SOL_TCP && name == TCP_INFO) {
        describe_connection(self, &answer->info);
        return sizeof(answer->info);
    }
    if (level == SOL_TCP && name == TCP_CONGESTION) {
        memcpy(answer->name, congestion_control, sizeof(answer->name));
        return sizeof(answer->name);
    }
    if ((level == SOL_IP && name == IP_MTU) || (level == SOL_IPV6 && name == IPV6_MTU)) {
        answer->number = path_mtu(self);
        return self->sk.sk_state == TCP_ESTABLISHED ? sizeof(answer->number) : -ENOTCONN;
    }

    const int index = find_option(level, name);
    if (index < 0)
        return index;
    answer->number = self->options[index];
    if (level == SOL_TCP && name == TCP_MAXSEG &&
        (!answer->number || self->sk.sk_state == TCP_ESTABLISHED))
        answer->number = self->stream.segment_size;
    return sizeof(answer->number);
}

int cairn_getsockopt(struct socket* socket, int level, int name, char __user* to,
                     int __user* size) {
    struct cairn_socket* self = cairn_socket_of(socket->sk);
    union answer answer;
    int room;

    memset(&answer, 0, sizeof(answer));
    cairn_lock();
    int result = cairn_check_caller(self) ?: answer_option(self, level, name, &answer);
    cairn_unlock();
    if (result < 0)
        return result;

    if (get_user(room, size))
        return -EFAULT;
    if (room < 0)
        return -EINVAL;
    if (level == SOL_IP && room < sizeof(answer.number) && answer.number <= U8_MAX)
        room = !!room;
    result = min(result, room);
    return put_user(result, size) || copy_to_user(to, &answer, result) ? -EFAULT : 0;
}
