// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A socket, and what its files share. Unless it says otherwise, a function that takes a
// `cairn_socket` needs the lock of "channel.h", and one that takes the kernel's `socket` takes it.
//
// Only a datagram is written to the ring by its sender. For all else a socket notes what netsvc has
// yet to hear, and `cairn_flush` tells as much as fits, so closing and reading never wait for room.
#pragma once

#include <net/sock.h>
#include <net/tcp_states.h>

#include "address.h"
#include "channel.h"
#include "chunks.h"
#include "identity.h"
#include "options.h"

enum { CAIRN_NO_NUMBER = -1, CAIRN_ROUTE_COUNT = 8 };

/// Its `sk_state` is TCP_CLOSE, TCP_LISTEN, TCP_SYN_SENT or TCP_ESTABLISHED.
struct cairn_stream {
    /// Held by a sender or a reader, but not while it waits for the peer, so that the bytes of one
    /// call stay together. Taken before the channel's lock.
    struct mutex copying;

    struct cairn_outbox outbox;
    u32 segment_size;
    bool has_shut_down, must_shut_down;
    bool peer_has_shut_down;  ///< Not SOCK_DONE: `setsockopt` writes that word under another lock.

    u32 unread;     ///< In `sk_receive_queue`.
    u32 skipped;    ///< Of its first buffer, these have been read.
    u32 credit;     ///< What netsvc may still deliver.
    u32 window;     ///< What `unread` and `credit` are to add up to.
    u32 lap_bytes;  ///< Read since `lap_start`, and less than a window.
    unsigned long lap_start;

    struct list_head arrivals;  ///< A listener's connections, by `arrival`. Holds references.
    struct list_head arrival;
    u32 taken;  ///< Accepted, as netsvc has yet to hear.
};

struct cairn_datagrams {
    /// Destinations that netsvc has lately allowed. It checks each datagram all the same: these
    /// only spare the call that lets a send fail at once.
    struct cairn_route {
        struct cairn_address remote;
        u64 expiry;  ///< In jiffies.
    } routes[CAIRN_ROUTE_COUNT];
    u32 next_route;

    /// What MSG_MORE has gathered, if its size is not 0. Allocated at the first use.
    struct cairn_datagram* corked;
};

struct cairn_socket {
    /// SO_DOMAIN and SO_PROTOCOL show the kernel's own fields, and some of its code infers from
    /// those what follows a `struct sock`. It finds zeroes there.
    union {
        struct sock sk;
        struct tcp6_sock as_linux_expects;
    };

    enum cairn_kind kind;
    u32 program;
    struct cairn_address local, remote;
    int options[CAIRN_OPTION_COUNT];
    bool keeps_alive;
    struct cairn_configure configuration;  ///< As netsvc has it.
    bool may_be_misconfigured;

    /// An accepted connection has its listener's fields up to here, and zeroes from here on.
    int number;                 ///< Netsvc's, or CAIRN_NO_NUMBER.
    struct list_head link;      ///< Among all sockets. Holds a reference.
    struct list_head deferred;  ///< Among those that `cairn_resume` flushes.
    bool wants_room;            ///< A sender or a poll has found none.
    bool must_reset, has_closed;

    /// What `bind` has asked for, and whether to ask again in a new epoch. A listener asks for the
    /// port that it had.
    bool is_bound;
    struct cairn_address bound;

    /// Netsvc has one call of a socket at a time. First come those that are `owed`, which have a
    /// bit for each type and no caller, and then the one that is `wanted`.
    u32 owed;
    struct cairn_wish {
        u16 type;  ///< 0 for none.
        u32 value, process;
        struct cairn_address address;
        int* result;  ///< Null once the caller has been killed.
    } wanted;
    struct {
        u16 type;  ///< 0 for none.
        bool is_wanted;
        u32 tag, process;
        struct list_head link;
    } asked;

    /// For calls and lingering. The kernel's own queue would give epoll false edges.
    wait_queue_head_t answers;

    union {
        struct cairn_stream stream;
        struct cairn_datagrams datagrams;
    };
};

static inline struct cairn_socket* cairn_socket_of(const struct sock* sk) {
    return container_of(sk, struct cairn_socket, sk);
}

/// Every operation starts with this, and repeats it whenever it has let go of the lock.
static inline int cairn_check_caller(const struct cairn_socket* self) {
    const struct cairn_identity caller = cairn_current_identity();

    return likely(caller.process && caller.program == self->program) ? 0 : -EACCES;
}

/// Only ping insists on the scope in IPv6's names.
static inline bool cairn_is_short_for_ping(const struct cairn_socket* self, int name_size) {
    return self->kind == CAIRN_PING && self->sk.sk_family == AF_INET6 &&
           name_size < (int)sizeof(struct sockaddr_in6);
}

/// Copies what can be had without a fault. The bounds are the caller's to check.
static inline size_t cairn_copy_in(void* to, size_t size, struct iov_iter* from) {
    pagefault_disable();
    size = _copy_from_iter(to, size, from);
    pagefault_enable();
    return size;
}

// socket.c

/// Sets up a new socket's own fields, and takes over one reference.
void cairn_adopt(struct cairn_socket* self);

/// The socket has no user any more. Gives up the user's reference.
void cairn_abandon(struct cairn_socket* self);

/// Lets go of the lock until something happens to the socket. Fails as a socket call does when its
/// time is up or it has a signal. The caller then checks everything again, itself first.
int cairn_wait(struct cairn_socket* self, long* timeout);

/// Lets go of the lock to bring the next bytes into memory. Returns how many cannot be had.
size_t cairn_fault_in(const struct iov_iter* from, size_t size);

/// A copy of `size` bytes, with room for `capacity` if it is small. Null if memory is short.
struct sk_buff* cairn_make_buffer(const u8* bytes, u32 size, u32 capacity);

/// Has `cairn_offer_room` wake those who wait to send.
void cairn_want_room(struct cairn_socket* self);
void cairn_offer_room(struct cairn_socket* self);

int cairn_release(struct socket* socket);
int cairn_bind(struct socket* socket, struct sockaddr* name, int size);
int cairn_getname(struct socket* socket, struct sockaddr* name, int peer);
int cairn_shutdown(struct socket* socket, int how);
__poll_t cairn_poll(struct file* file, struct socket* socket, poll_table* table);
int cairn_ioctl(struct socket* socket, unsigned int command, unsigned long argument);
int cairn_gettstamp(struct socket* socket, void __user* to, bool is_timeval, bool is_time32);

// requests.c

/// Tells netsvc what it has yet to hear, or leaves that to `cairn_resume`. May drop the last
/// reference to a socket that has been abandoned.
void cairn_flush(struct cairn_socket* self);
void cairn_defer(struct cairn_socket* self);

/// Leaves the flush to the end of a pause, unless one is due anyway.
void cairn_flush_later(struct cairn_socket* self);

/// As `cairn_flush`, when the options may have changed. The kernel sets its own without a word.
void cairn_reconfigure(struct cairn_socket* self);

/// Writes a request that is all header. Fails, and defers the socket, if there is no room.
bool cairn_tell(struct cairn_socket* self, u16 type, u32 value, u32 extra);

/// Waits until no other thread has a call under way, and checks the caller. The state that it then
/// finds is the one that its own call meets.
int cairn_await_turn(struct cairn_socket* self);

/// Makes a call and waits for the reply, without the lock. `address` may be null.
int cairn_call(struct cairn_socket* self, u16 type, u32 value, const struct cairn_address* address);

int cairn_take_reply(const struct cairn_names* reply);

// events.c

int cairn_events_init(void);
void cairn_events_exit(void);
void cairn_register(struct cairn_socket* self);
void cairn_unregister(struct cairn_socket* self);
bool cairn_is_free_number(u32 number);
void cairn_give_number(struct cairn_socket* self, u32 number);

/// Tells netsvc the options of all that have the port, before it decides who may share that.
void cairn_reconfigure_port(u16 port);

/// Whether netsvc may report this. The codes above are the kernel's own, such as for restarts.
static inline bool cairn_is_error(u32 value) {
    return value && value <= EHWPOISON;
}

// connection.c

extern const struct proto_ops cairn_stream_operations;

/// Forgets the connection or the listener's queue, without telling netsvc.
void cairn_stream_reset(struct cairn_socket* self);
void cairn_stream_end(struct cairn_socket* self, int error);
int cairn_stream_disconnect(struct cairn_socket* self);

/// Returns whether everything fitted.
bool cairn_stream_flush(struct cairn_socket* self);
int cairn_stream_take_event(struct cairn_socket* self, const union cairn_event* event,
                            const u8* shared);
int cairn_stream_take_arrival(struct cairn_socket* listener, const struct cairn_names* event);

// stream.c

int cairn_stream_sendmsg(struct socket* socket, struct msghdr* message, size_t size);
ssize_t cairn_stream_sendpage(struct socket* socket, struct page* page, int offset, size_t size,
                              int flags);
void cairn_stream_splice_eof(struct socket* socket);
int cairn_stream_recvmsg(struct socket* socket, struct msghdr* message, size_t size, int flags);
__poll_t cairn_stream_readiness(struct cairn_socket* self);
int cairn_stream_take_data(struct cairn_socket* self, const u8* bytes, u32 size);
int cairn_stream_take_acknowledgement(struct cairn_socket* self, u32 size);
void cairn_stream_drop_unread(struct cairn_socket* self);

// datagram.c

extern const struct proto_ops cairn_datagram_operations;

void cairn_remember_route(struct cairn_socket* self, const struct cairn_address* remote);
void cairn_forget_routes(struct cairn_socket* self);
__poll_t cairn_datagram_readiness(struct cairn_socket* self);
void cairn_datagram_flush(struct cairn_socket* self);
int cairn_datagram_take_event(struct cairn_socket* self, const union cairn_event* event,
                              const u8* shared);

// ancillary.c, which needs no lock

/// Finds the source address that a message asks for, if any.
int cairn_read_ancillary(const struct cairn_socket* self, struct msghdr* message,
                         struct cairn_address* source);
void cairn_write_ancillary(const struct cairn_socket* self, struct msghdr* message,
                           const struct cairn_datagram* datagram);

/// Returns whether the socket's options ask for errors to be queued. Does so if memory allows.
bool cairn_queue_error(struct cairn_socket* self, const struct cairn_datagram* event);
int cairn_receive_error(struct cairn_socket* self, struct msghdr* message);
