// SPDX-License-Identifier: MIT OR GPL-2.0-only
// How a TCP socket connects, listens, accepts and ends.
#include <linux/module.h>
#include <linux/version.h>

#include "state.h"

enum { LEAST_SEGMENT_SIZE = 536 };  // RFC 9293, section 3.7.1.

void cairn_stream_reset(struct cairn_socket* self) {
    struct cairn_stream* stream = &self->stream;
    struct cairn_socket *arrival, *next;

    list_for_each_entry_safe (arrival, next, &stream->arrivals, stream.arrival) {
        list_del(&arrival->stream.arrival);
        arrival->must_reset = true;
        cairn_abandon(arrival);
    }
    self->sk.sk_ack_backlog = 0;
    stream->taken = 0;
    stream->has_shut_down = stream->must_shut_down = stream->peer_has_shut_down = false;
    stream->segment_size = LEAST_SEGMENT_SIZE;
    cairn_stream_drop_unread(self);
    self->sk.sk_state = TCP_CLOSE;
    self->sk.sk_shutdown = 0;
}

void cairn_stream_end(struct cairn_socket* self, int error) {
    struct sock* sk = &self->sk;

    sk->sk_state = TCP_CLOSE;
    sk->sk_shutdown = SHUTDOWN_MASK;
    self->stream.must_shut_down = false;
    if (error) {
        sk->sk_err = error;
        sk_error_report(sk);
    }
    sk->sk_state_change(sk);
}

/// The caller has its turn. The state changes first, so that the old connection's last events are
/// ignored.
int cairn_stream_disconnect(struct cairn_socket* self) {
    struct sock* sk = &self->sk;

    if (sk->sk_state == TCP_SYN_SENT || sk->sk_state == TCP_ESTABLISHED) {
        sk->sk_err = ECONNRESET;
        sk_error_report(sk);
    }
    self->owed &= ~BIT(CAIRN_LISTEN);
    cairn_stream_reset(self);
    sk->sk_socket->state = SS_UNCONNECTED;
    sk->sk_state_change(sk);
    return cairn_call(self, CAIRN_DISCONNECT, 0, NULL);
}

static int start_connecting(struct cairn_socket* self, const struct sockaddr* name, int size) {
    struct cairn_address address;
    const int error = cairn_read_name(&address, self->sk.sk_family, name, size);

    if (self->sk.sk_state != TCP_CLOSE)
        return -EISCONN;
    if (error)
        return error;
    if (name->sa_family != self->sk.sk_family)
        return -EAFNOSUPPORT;
    return cairn_call(self, CAIRN_CONNECT, 0, &address);
}

static int connect_stream(struct cairn_socket* self, struct socket* socket,
                          const struct sockaddr* name, int size, long timeout) {
    struct sock* sk = &self->sk;
    const bool is_first = socket->state == SS_UNCONNECTED;
    int error;

    if (size < (int)sizeof(name->sa_family))
        return -EINVAL;
    if (name->sa_family == AF_UNSPEC)
        return cairn_stream_disconnect(self);
    if (is_first) {
        // Linux reports progress even if its loopback is quicker than the call, and so do we.
        error = start_connecting(self, name, size);
        if (error || !timeout)
            return error ?: -EINPROGRESS;
        error = cairn_await_turn(self);
        if (error)
            return error;
    } else if (socket->state != SS_CONNECTING) {
        return socket->state == SS_CONNECTED ? -EISCONN : -EINVAL;
    }

    while (sk->sk_state == TCP_SYN_SENT) {
        error = cairn_wait(self, &timeout) ?: cairn_await_turn(self);
        if (error == -EAGAIN)
            return is_first ? -EINPROGRESS : -EALREADY;
        if (error)
            return error;
    }
    if (sk->sk_state != TCP_ESTABLISHED) {
        error = sock_error(sk) ?: -ECONNABORTED;
        if (sk->sk_state == TCP_CLOSE)
            cairn_stream_disconnect(self);
        return error;
    }
    socket->state = SS_CONNECTED;
    return 0;
}

static int stream_connect(struct socket* socket, struct sockaddr* name, int size, int flags) {
    struct cairn_socket* self = cairn_socket_of(socket->sk);
    const long timeout = sock_sndtimeo(&self->sk, flags & O_NONBLOCK);

    cairn_lock();
    const int error = cairn_await_turn(self) ?: connect_stream(self, socket, name, size, timeout);
    cairn_unlock();
    return error;
}

static int stream_listen(struct socket* socket, int backlog) {
    struct cairn_socket* self = cairn_socket_of(socket->sk);

    cairn_lock();
    cairn_reconfigure_port(self->local.port);
    int error = cairn_await_turn(self);
    if (!error && socket->state != SS_UNCONNECTED)
        error = -EINVAL;
    error = error ?: cairn_call(self, CAIRN_LISTEN, backlog, NULL);
    cairn_unlock();
    return error;
}

static int take_connection(struct cairn_socket* self, struct socket* accepted, long timeout) {
    struct cairn_stream* stream = &self->stream;

    for (;;) {
        int error = cairn_check_caller(self);
        if (!error && self->sk.sk_state != TCP_LISTEN)
            error = -EINVAL;
        if (!error && !list_empty(&stream->arrivals))
            break;
        error = error ?: cairn_wait(self, &timeout);
        if (error)
            return error;
    }

    struct cairn_socket* arrival =
        list_first_entry(&stream->arrivals, struct cairn_socket, stream.arrival);
    list_del(&arrival->stream.arrival);
    self->sk.sk_ack_backlog--;
    sock_graft(&arrival->sk, accepted);
    accepted->state = SS_CONNECTED;

    // One from an earlier epoch is in no backlog.
    stream->taken += arrival->number != CAIRN_NO_NUMBER;
    cairn_flush(self);
    return 0;
}

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 10, 0)
static int stream_accept(struct socket* socket, struct socket* accepted,
                         struct proto_accept_arg* argument) {
    const int flags = argument->flags;
#else
static int stream_accept(struct socket* socket, struct socket* accepted, int flags,
                         bool is_kernel) {
#endif
    struct cairn_socket* self = cairn_socket_of(socket->sk);

    cairn_lock();
    const int error = take_connection(self, accepted, sock_rcvtimeo(&self->sk, flags & O_NONBLOCK));
    cairn_unlock();
    return error;
}

int cairn_stream_take_arrival(struct cairn_socket* listener, const struct cairn_names* event) {
    if (!cairn_is_free_number(event->record.socket))
        return -EPROTO;
    struct sock* sk = sk_clone_lock(&listener->sk, GFP_ATOMIC | __GFP_NOWARN);
    if (!sk)
        return -ENOMEM;
    bh_unlock_sock(sk);

    // A clone has two references, which go to the list of all sockets and to the listener.
    struct cairn_socket* self = cairn_socket_of(sk);
    cairn_adopt(self);
    cairn_give_number(self, event->record.socket);
    sock_reset_flag(sk, SOCK_FASYNC);
    sk->sk_state = TCP_ESTABLISHED;
    self->local = event->local;
    self->remote = event->remote;
    self->stream.segment_size = event->record.value;

    if (listener->sk.sk_state != TCP_LISTEN) {
        self->must_reset = true;
        cairn_abandon(self);
        return 0;
    }
    list_add_tail(&self->stream.arrival, &listener->stream.arrivals);
    listener->sk.sk_ack_backlog++;
    listener->sk.sk_data_ready(&listener->sk);
    return 0;
}

int cairn_stream_take_event(struct cairn_socket* self, const union cairn_event* event,
                            const u8* shared) {
    struct sock* sk = &self->sk;
    const u32 value = event->record.value;
    const u32 header = sizeof(event->record);

    // What does not fit the state is about a connection that this end has already dropped.
    switch (event->record.type) {
    case CAIRN_DATA:
        return cairn_stream_take_data(self, shared + header, event->record.size - header);
    case CAIRN_ACKNOWLEDGED: return cairn_stream_take_acknowledgement(self, value);
    case CAIRN_CONNECTED:
        if (sk->sk_state == TCP_SYN_SENT) {
            self->stream.segment_size = value;
            sk->sk_state = TCP_ESTABLISHED;
            sk->sk_state_change(sk);
            sk_wake_async(sk, SOCK_WAKE_IO, POLL_OUT);
        }
        return 0;
    case CAIRN_END_OF_STREAM:
        if (sk->sk_state == TCP_ESTABLISHED) {
            self->stream.peer_has_shut_down = true;
            sk->sk_shutdown |= RCV_SHUTDOWN;
            sk->sk_state_change(sk);
            sk_wake_async(sk, SOCK_WAKE_WAITD, POLL_IN);
        }
        return 0;
    case CAIRN_ENDED:
        if (value && !cairn_is_error(value))
            return -EPROTO;
        if (sk->sk_state == TCP_SYN_SENT || sk->sk_state == TCP_ESTABLISHED)
            cairn_stream_end(self, value);
        return 0;
    default: return -EPROTO;
    }
}

/// Grants go in quarters of the window, so that a short exchange needs none.
static u32 due_grant(const struct cairn_socket* self) {
    const struct cairn_stream* stream = &self->stream;
    const u32 used = stream->unread + stream->credit;

    if (self->sk.sk_state != TCP_ESTABLISHED || stream->peer_has_shut_down ||
        used > stream->window - stream->window / 4)
        return 0;
    return stream->window - used;
}

bool cairn_stream_flush(struct cairn_socket* self) {
    struct cairn_stream* stream = &self->stream;

    while (cairn_outbox_unannounced(&stream->outbox)) {
        u32 offset;
        if (!cairn_has_room(sizeof(struct cairn_record))) {
            cairn_defer(self);
            return false;
        }
        const u32 size = cairn_outbox_announce(&stream->outbox, &offset);
        cairn_tell(self, CAIRN_SEND, offset, size);
    }
    if (stream->must_shut_down && !cairn_tell(self, CAIRN_SHUTDOWN, 0, 0))
        return false;
    stream->must_shut_down = false;

    const u32 grant = due_grant(self);
    if (grant && !cairn_tell(self, CAIRN_GRANT, grant, 0))
        return false;
    stream->credit += grant;

    if (stream->taken && !cairn_tell(self, CAIRN_TAKE, stream->taken, 0))
        return false;
    stream->taken = 0;
    return true;
}

/// Without `splice_read`, the kernel splices by way of `recvmsg`.
const struct proto_ops cairn_stream_operations = {
    .family = PF_INET,
    .owner = THIS_MODULE,
    .release = cairn_release,
    .bind = cairn_bind,
    .connect = stream_connect,
    .socketpair = sock_no_socketpair,
    .accept = stream_accept,
    .getname = cairn_getname,
    .poll = cairn_poll,
    .ioctl = cairn_ioctl,
    .gettstamp = cairn_gettstamp,
    .listen = stream_listen,
    .shutdown = cairn_shutdown,
    .setsockopt = cairn_setsockopt,
    .getsockopt = cairn_getsockopt,
    .sendmsg = cairn_stream_sendmsg,
#ifdef MSG_SENDPAGE_NOTLAST  // Before Linux 6.5.
    .sendpage = cairn_stream_sendpage,
#else
    .splice_eof = cairn_stream_splice_eof,
#endif
    .recvmsg = cairn_stream_recvmsg,
    .mmap = sock_no_mmap,
};
