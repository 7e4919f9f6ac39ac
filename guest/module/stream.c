// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A TCP socket's bytes.
#include <linux/mm.h>

#include "state.h"

enum {
    MOST_PER_COPY = 64 * 1024,  ///< Bounds the time for which a sender holds the lock.
    WIDENING_DIVISOR = 32,      ///< Windows may grow by this fraction of the RAM, in all.
    QUICK_LAP = HZ,
    SLOW_LAP = 4 * HZ,
};

static unsigned long widened;  ///< By how many bytes all windows exceed their first size.

static void start_copying(struct cairn_socket* self) {
    mutex_lock(&self->stream.copying);
    cairn_lock();
}

static void stop_copying(struct cairn_socket* self) {
    cairn_unlock();
    mutex_unlock(&self->stream.copying);
}

/// As `cairn_wait`, and lets others copy meanwhile.
static int await_peer(struct cairn_socket* self, long* timeout) {
    mutex_unlock(&self->stream.copying);
    const int error = cairn_wait(self, timeout);
    if (!mutex_trylock(&self->stream.copying)) {
        cairn_unlock();
        start_copying(self);
    }
    return error;
}

static u32 send_room(const struct cairn_socket* self) {
    const struct cairn_outbox* outbox = &self->stream.outbox;
    const u32 room = cairn_outbox_room(outbox), size = cairn_outbox_size(outbox);
    const u32 limit = READ_ONCE(self->sk.sk_sndbuf);

    if (!(self->sk.sk_userlocks & SOCK_SNDBUF_LOCK))
        return room;
    return size < limit ? min(room, limit - size) : 0;
}

/// If not, it has bytes under way, and so their acknowledgement will come to wake it.
static bool is_writable(const struct cairn_socket* self) {
    return send_room(self) > cairn_outbox_size(&self->stream.outbox) / 2;
}

/// Returns how many bytes it took before a fault would have come.
static u32 fill_outbox(struct cairn_outbox* outbox, struct iov_iter* from, u32 size) {
    u32 done = 0;

    while (done < size) {
        u32 piece = size - done;
        void* end = cairn_outbox_end(outbox, &piece);
        const u32 copied = cairn_copy_in(end, piece, from);

        cairn_outbox_extend(outbox, end, copied);
        done += copied;
        if (copied < piece)
            break;
    }
    return done;
}

/// Whether what is unannounced waits for more, which the sender has promised: until it fills a
/// segment, or in the middle of an older kernel's splice, which goes page by page.
static bool is_corked(const struct cairn_socket* self, int flags) {
    const u32 size = cairn_outbox_unannounced(&self->stream.outbox);

#ifdef MSG_SENDPAGE_NOTLAST
    if (flags & MSG_SENDPAGE_NOTLAST)
        return size < CAIRN_MAX_SEND;
#endif
    return (flags & MSG_MORE || self->options[CAIRN_TCP_CORK]) &&
           size < self->stream.segment_size && is_writable(self);
}

static int send_stream(struct cairn_socket* self, struct msghdr* message, long timeout) {
    struct sock* sk = &self->sk;

    for (;;) {
        int error = cairn_check_caller(self);
        if (error)
            return error;
        const bool is_connecting = sk->sk_state == TCP_SYN_SENT;
        if (!is_connecting &&
            (sk->sk_state != TCP_ESTABLISHED || sk->sk_err || sk->sk_shutdown & SEND_SHUTDOWN))
            return -EPIPE;

        const u32 wanted = min_t(size_t, msg_data_left(message), MOST_PER_COPY);
        const u32 size = min(wanted, send_room(self));
        if (is_connecting || (wanted && !size)) {
            cairn_flush(self);
            cairn_want_room(self);
            error = await_peer(self, &timeout);
            if (error)
                return error;
            continue;
        }

        const u32 missing = size - fill_outbox(&self->stream.outbox, &message->msg_iter, size);
        if (is_corked(self, message->msg_flags))
            cairn_flush_later(self);
        else
            cairn_flush(self);
        if (!msg_data_left(message))
            return 0;

        // Even if nothing is missing, this lets netsvc start and others have the lock.
        if (cairn_fault_in(&message->msg_iter, missing) == missing && missing)
            return -EFAULT;
    }
}

int cairn_stream_sendmsg(struct socket* socket, struct msghdr* message, size_t size) {
    struct sock* sk = socket->sk;
    struct cairn_socket* self = cairn_socket_of(sk);
    const int flags = message->msg_flags;

    if (unlikely(flags & (MSG_OOB | MSG_FASTOPEN)))
        return -EOPNOTSUPP;
    if (unlikely(flags & MSG_ZEROCOPY) && sock_flag(sk, SOCK_ZEROCOPY))
        return -ENOBUFS;  // Its sender would wait for a notice for ever.

    size = msg_data_left(message);
    start_copying(self);
    const int error = send_stream(self, message, sock_sndtimeo(sk, flags & MSG_DONTWAIT));
    stop_copying(self);

    // That turns EPIPE into the pending error, or else into SIGPIPE.
    return size - msg_data_left(message) ?: sk_stream_error(sk, flags, error);
}

#ifdef MSG_SENDPAGE_NOTLAST
/// As for Linux's TCP, the security modules are not asked again for each page of a splice.
ssize_t cairn_stream_sendpage(struct socket* socket, struct page* page, int offset, size_t size,
                              int flags) {
    const struct kvec bytes = {page_address(page) + offset, size};
    struct msghdr message = {.msg_flags = flags};

    iov_iter_kvec(&message.msg_iter, WRITE, &bytes, 1, size);
    return cairn_stream_sendmsg(socket, &message, size);
}
#else
/// A splice has promised more than its file had.
void cairn_stream_splice_eof(struct socket* socket) {
    struct cairn_socket* self = cairn_socket_of(socket->sk);

    cairn_lock();
    if (!is_corked(self, 0))
        cairn_flush(self);
    cairn_unlock();
}
#endif

int cairn_stream_take_acknowledgement(struct cairn_socket* self, u32 size) {
    if (!cairn_outbox_acknowledge(&self->stream.outbox, size))
        return -EPROTO;
    if (self->wants_room && is_writable(self))
        cairn_offer_room(self);
    return 0;
}

static void set_window(struct cairn_stream* stream, u32 window) {
    widened += window;
    widened -= stream->window ?: CAIRN_FIRST_WINDOW;
    stream->window = window;
}

/// Doubles a window that its reader empties quickly, and halves one that is hardly used.
static void finish_lap(struct cairn_socket* self) {
    struct cairn_stream* stream = &self->stream;
    const unsigned long time = jiffies - stream->lap_start;
    const bool is_limited = self->sk.sk_userlocks & SOCK_RCVBUF_LOCK;
    const u32 most = min_t(u32, is_limited ? self->sk.sk_rcvbuf : U32_MAX, CAIRN_MAX_WINDOW);
    u32 window = stream->window;

    if (time > SLOW_LAP)
        window /= 2;
    else if (time < QUICK_LAP && stream->unread < window / 2 &&
             widened + window <= totalram_pages() / WIDENING_DIVISOR * PAGE_SIZE)
        window *= 2;
    set_window(stream, max_t(u32, min(window, most), CAIRN_FIRST_WINDOW));
    stream->lap_bytes = 0;
    stream->lap_start = jiffies;
}

void cairn_stream_drop_unread(struct cairn_socket* self) {
    struct cairn_stream* stream = &self->stream;

    __skb_queue_purge(&self->sk.sk_receive_queue);
    stream->unread = stream->skipped = stream->lap_bytes = 0;
    stream->lap_start = jiffies;
    stream->credit = CAIRN_FIRST_WINDOW;
    set_window(stream, CAIRN_FIRST_WINDOW);
}

int cairn_stream_take_data(struct cairn_socket* self, const u8* bytes, u32 size) {
    struct sock* sk = &self->sk;
    struct cairn_stream* stream = &self->stream;

    if (sk->sk_state != TCP_ESTABLISHED)
        return 0;
    if (!size || size > stream->credit || stream->peer_has_shut_down)
        return -EPROTO;
    if (stream->has_shut_down && sk->sk_shutdown & RCV_SHUTDOWN) {
        // Nobody will read this: RFC 1122, section 4.2.2.13.
        cairn_stream_end(self, ECONNRESET);
        self->owed |= BIT(CAIRN_DISCONNECT);
        cairn_flush(self);
        return 0;
    }

    // Small pieces share buffers, so a window takes little more memory than its size.
    struct sk_buff* last = skb_peek_tail(&sk->sk_receive_queue);
    if (last && size <= skb_tailroom(last)) {
        skb_put_data(last, bytes, size);
    } else {
        last = cairn_make_buffer(bytes, size, last ? SKB_MAX_HEAD(0) : 0);
        if (!last)
            return -ENOMEM;
        __skb_queue_tail(&sk->sk_receive_queue, last);
    }
    if (!stream->unread)
        cairn_note_work();
    stream->credit -= size;
    stream->unread += size;
    sk->sk_data_ready(sk);
    return 0;
}

/// Drops bytes from the first buffer.
static void consume(struct cairn_socket* self, u32 size) {
    struct cairn_stream* stream = &self->stream;
    struct sk_buff_head* queue = &self->sk.sk_receive_queue;

    stream->unread -= size;
    stream->skipped += size;
    if (stream->skipped == skb_peek(queue)->len) {
        consume_skb(__skb_dequeue(queue));
        stream->skipped = 0;
    }
    stream->lap_bytes += size;
    if (stream->lap_bytes >= stream->window)
        finish_lap(self);
    cairn_flush(self);
}

/// Copies from one buffer, from `offset` bytes into what is unread, without the lock. Returns how
/// many bytes that were.
static int copy_out(struct cairn_socket* self, struct msghdr* message, u32 offset, size_t size,
                    int flags) {
    struct sk_buff* buffer = skb_peek(&self->sk.sk_receive_queue);

    for (offset += self->stream.skipped; offset >= buffer->len; buffer = buffer->next)
        offset -= buffer->len;
    size = min_t(size_t, size, buffer->len - offset);
    if (flags & MSG_TRUNC)
        return size;

    skb_get(buffer);
    cairn_unlock();
    const int error = skb_copy_datagram_msg(buffer, offset, message, size);
    cairn_lock();
    const bool has_disconnected = !buffer->next;  // Nothing else takes it out of the queue.
    consume_skb(buffer);
    return has_disconnected ? -ECONNRESET : error ?: size;
}

/// Adds to `done`, and returns what to report if that stays 0.
static int receive_stream(struct cairn_socket* self, struct msghdr* message, size_t size, int flags,
                          size_t* done) {
    struct sock* sk = &self->sk;
    struct cairn_stream* stream = &self->stream;
    const size_t enough = sock_rcvlowat(sk, flags & MSG_WAITALL, size);
    long timeout = sock_rcvtimeo(sk, flags & MSG_DONTWAIT);

    for (;;) {
        int result = cairn_check_caller(self);
        if (result)
            return result;

        const size_t offset = flags & MSG_PEEK ? *done : 0;
        if (offset < stream->unread) {
            result = copy_out(self, message, offset, size - *done, flags);
            if (result <= 0)
                return result;
            if (!(flags & MSG_PEEK))
                consume(self, result);
            *done += result;
            if (*done == size)
                return 0;
            continue;
        }

        if (*done >= enough || stream->peer_has_shut_down)
            return 0;
        if (sk->sk_state == TCP_LISTEN)
            return -ENOTCONN;
        if (sk->sk_err)
            return *done ? 0 : sock_error(sk);
        if (sk->sk_shutdown & RCV_SHUTDOWN)
            return 0;
        result = sk->sk_state == TCP_CLOSE ? -ENOTCONN : await_peer(self, &timeout);
        if (result)
            return result;
    }
}

int cairn_stream_recvmsg(struct socket* socket, struct msghdr* message, size_t size, int flags) {
    struct cairn_socket* self = cairn_socket_of(socket->sk);
    size_t done = 0;

    if (unlikely(flags & (MSG_ERRQUEUE | MSG_OOB)))
        return flags & MSG_ERRQUEUE ? -EAGAIN : -EINVAL;
    message->msg_namelen = 0;
    start_copying(self);
    const int error = receive_stream(self, message, size, flags, &done);
    stop_copying(self);
    return done ?: error;
}

__poll_t cairn_stream_readiness(struct cairn_socket* self) {
    const struct sock* sk = &self->sk;
    const struct cairn_stream* stream = &self->stream;
    __poll_t mask = sk->sk_err ? EPOLLERR : 0;

    if (sk->sk_state == TCP_LISTEN)
        return list_empty(&stream->arrivals) ? 0 : EPOLLIN | EPOLLRDNORM;
    if (sk->sk_state == TCP_CLOSE || sk->sk_shutdown == SHUTDOWN_MASK)
        mask |= EPOLLHUP;
    if (sk->sk_shutdown & RCV_SHUTDOWN)
        mask |= EPOLLIN | EPOLLRDNORM | EPOLLRDHUP;
    if (sk->sk_state == TCP_SYN_SENT)
        return mask;

    // A mark that the window cannot reach would stop the stream.
    if (stream->unread >= sock_rcvlowat(sk, false, stream->window - stream->window / 4))
        mask |= EPOLLIN | EPOLLRDNORM;
    if (sk->sk_shutdown & SEND_SHUTDOWN || is_writable(self))
        mask |= EPOLLOUT | EPOLLWRNORM;
    else
        cairn_want_room(self);
    return mask;
}
