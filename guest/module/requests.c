// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Tells netsvc what the sockets have noted, and takes its replies.
#include <linux/delay.h>

#include "state.h"

static LIST_HEAD(deferred);  ///< Waiting for room.
static LIST_HEAD(paused);    ///< Until `pause_end`, with a call to repeat or with corked bytes.
static unsigned long pause_end;
static LIST_HEAD(asking);  ///< Waiting for a reply, the oldest first.
static u32 last_tag;

void cairn_defer(struct cairn_socket* self) {
    list_move_tail(&self->deferred, &deferred);
}

void cairn_flush_later(struct cairn_socket* self) {
    if (!list_empty(&self->deferred))
        return;
    if (list_empty(&paused)) {
        pause_end = jiffies + msecs_to_jiffies(CAIRN_PAUSE_MS) / 2;
        cairn_resume_later();
    }
    list_add_tail(&self->deferred, &paused);
}

/// Netsvc needs to hear of accepted connections only before the backlog seems full to it.
static bool can_wait(const struct cairn_socket* self, const struct cairn_record* record) {
    return record->type == CAIRN_TAKE &&
           self->sk.sk_ack_backlog + record->value < self->sk.sk_max_ack_backlog / 2;
}

/// Fills in the rest of the header.
static bool post(struct cairn_socket* self, struct cairn_record* record, u32 size,
                 enum cairn_urgency urgency) {
    if (!cairn_has_room(size)) {
        cairn_defer(self);
        return false;
    }
    record->size = size;
    record->socket = record->type == CAIRN_OPEN ? 0 : self->number;
    memcpy(cairn_next_request(), record, size);
    if (can_wait(self, record))
        cairn_commit_quietly(size);
    else
        cairn_commit_request(size, urgency);
    return true;
}

bool cairn_tell(struct cairn_socket* self, u16 type, u32 value, u32 extra) {
    struct cairn_record record = {.type = type, .value = value, .extra = extra};

    return post(self, &record, sizeof(record), CAIRN_SOON);
}

static bool configure(struct cairn_socket* self) {
    if (likely(!self->may_be_misconfigured))
        return true;

    const struct cairn_configure wanted = cairn_configuration(self);
    if (memcmp(&wanted, &self->configuration, sizeof(wanted))) {
        struct cairn_configure request = wanted;
        request.record.type = CAIRN_CONFIGURE;
        if (!post(self, &request.record, sizeof(request), CAIRN_SOON))
            return false;
        self->configuration = wanted;
    }
    self->may_be_misconfigured = false;
    return true;
}

/// The next call is OPEN if netsvc does not know the socket, and else the first that is owed: the
/// types' order is the one in which a socket is set up.
static void ask(struct cairn_socket* self) {
    const struct cairn_wish* wanted = &self->wanted;
    struct cairn_call call = {.tag = ++last_tag};
    struct cairn_record* record = &call.record;

    if (self->number == CAIRN_NO_NUMBER) {
        record->type = CAIRN_OPEN;
        record->value = self->kind;
        record->extra = self->sk.sk_family == AF_INET ? 4 : 6;
    } else if (self->owed) {
        record->type = __ffs(self->owed);
        if (record->type == CAIRN_LISTEN)
            record->value = self->sk.sk_max_ack_backlog;
        else if (record->type == CAIRN_BIND)
            call.address = self->is_bound ? self->bound : self->local;
        else if (record->type == CAIRN_CONNECT)
            call.address = self->remote;
    } else {
        record->type = wanted->type;
        record->value = wanted->value;
        call.address = wanted->address;
    }

    const bool is_wanted = !self->owed && record->type == wanted->type;
    const bool has_caller = is_wanted && wanted->result;
    call.process = has_caller ? wanted->process : cairn_any_process_of(self->program);
    if (!post(self, record, sizeof(call), CAIRN_NOW))
        return;
    self->asked.type = record->type;
    self->asked.is_wanted = is_wanted;
    self->asked.tag = call.tag;
    self->asked.process = call.process;
    list_add_tail(&self->asked.link, &asking);
}

void cairn_flush(struct cairn_socket* self) {
    const bool is_known = self->number != CAIRN_NO_NUMBER;

    if (is_known && (self->has_closed || !configure(self)))
        return;
    if (self->kind == CAIRN_TCP && is_known && !cairn_stream_flush(self))
        return;
    if (self->kind != CAIRN_TCP)
        cairn_datagram_flush(self);
    if (self->asked.type)
        return;

    if (self->owed || self->wanted.type)
        ask(self);
    else if (sock_flag(&self->sk, SOCK_DEAD) && is_known)
        self->has_closed = cairn_tell(self, CAIRN_CLOSE, self->must_reset, 0);
    else if (sock_flag(&self->sk, SOCK_DEAD))
        cairn_unregister(self);
}

void cairn_reconfigure(struct cairn_socket* self) {
    self->may_be_misconfigured = true;
    cairn_flush(self);
}

void cairn_resume(void) {
    LIST_HEAD(due);

    list_splice_init(&deferred, &due);
    if (!list_empty(&paused)) {
        if (time_after_eq(jiffies, pause_end))
            list_splice_tail_init(&paused, &due);
        else
            cairn_resume_later();
    }
    while (!list_empty(&due)) {
        struct cairn_socket* self = list_first_entry(&due, struct cairn_socket, deferred);
        list_del_init(&self->deferred);
        cairn_flush(self);
    }
}

/// Netsvc answers without waiting for the network, so only death cuts this short.
static int await_answer(struct cairn_socket* self) {
    DEFINE_WAIT(entry);

    if (fatal_signal_pending(current))
        return -EINTR;

    // The signal in cairn_unlock often brings the reply, and then this task never leaves its CPU.
    prepare_to_wait(&self->answers, &entry, TASK_KILLABLE);
    cairn_unlock();
    schedule();
    finish_wait(&self->answers, &entry);
    cairn_lock();
    return 0;
}

int cairn_await_turn(struct cairn_socket* self) {
    int error = cairn_check_caller(self);

    while (!error && self->wanted.type)
        error = await_answer(self) ?: cairn_check_caller(self);
    return error;
}

static int call_once(struct cairn_socket* self, struct cairn_wish wish) {
    enum { UNANSWERED = 1 };
    int result = UNANSWERED;

    cairn_resume();  // A close that has waited for room may free this call's port.
    wish.process = cairn_current_identity().process;
    wish.result = &result;
    self->wanted = wish;
    cairn_reconfigure(self);
    while (result == UNANSWERED) {
        if (await_answer(self)) {
            self->wanted.result = NULL;
            return -EINTR;
        }
    }
    return cairn_check_caller(self) ?: result;
}

int cairn_call(struct cairn_socket* self, u16 type, u32 value,
               const struct cairn_address* address) {
    struct cairn_wish wish = {.type = type, .value = value};

    if (address)
        wish.address = *address;
    for (;;) {
        const int error = cairn_await_turn(self) ?: call_once(self, wish);
        if (error != -EAGAIN)
            return error;
        cairn_unlock();
        msleep_interruptible(CAIRN_PAUSE_MS);
        cairn_lock();
        if (signal_pending(current))
            return -ERESTARTSYS;
    }
}

/// Changes the state here and not in the caller, since the next event may depend on it.
static void carry_out_wish(struct cairn_socket* self) {
    const struct cairn_wish* wish = &self->wanted;
    struct sock* sk = &self->sk;

    switch (wish->type) {
    case CAIRN_BIND:
        self->is_bound = true;
        self->bound = wish->address;
        if (!cairn_is_ipv4(&self->bound) && !cairn_is_unspecified(&self->bound))
            self->options[CAIRN_IPV6_V6ONLY] = true;
        break;
    case CAIRN_LISTEN:
        self->is_bound = false;
        sk->sk_max_ack_backlog = wish->value;
        sk->sk_state = TCP_LISTEN;
        break;
    case CAIRN_CONNECT:
        if (self->kind == CAIRN_TCP) {
            self->is_bound = false;
            sk->sk_err = 0;
            sk->sk_state = TCP_SYN_SENT;
            sk->sk_socket->state = SS_CONNECTING;
            break;
        }
        sk->sk_state = TCP_ESTABLISHED;
        cairn_forget_routes(self);
        if (self->remote.port)
            cairn_remember_route(self, &self->remote);
        break;
    case CAIRN_DISCONNECT:
        if (self->kind != CAIRN_TCP) {
            sk->sk_state = TCP_CLOSE;
            cairn_forget_routes(self);
        }
        break;
    case CAIRN_ROUTE: cairn_remember_route(self, &wish->address); break;
    }
}

static void answer_wish(struct cairn_socket* self, u32 error) {
    if (!self->wanted.type)
        return;
    if (!error)
        carry_out_wish(self);
    if (self->wanted.result)
        *self->wanted.result = -error;
    self->wanted.type = 0;
    wake_up(&self->answers);
}

/// The socket cannot be what it was in the last epoch.
static void give_up(struct cairn_socket* self, u32 error) {
    struct sock* sk = &self->sk;

    self->owed = 0;
    self->is_bound = false;
    if (self->kind == CAIRN_TCP)
        cairn_stream_reset(self);
    sk->sk_state = TCP_CLOSE;
    sk->sk_err = error;
    sk_error_report(sk);
    sk->sk_state_change(sk);
}

static struct cairn_socket* find_asker(u32 tag) {
    struct cairn_socket* self;

    list_for_each_entry (self, &asking, asked.link) {
        if (self->asked.tag == tag)
            return self;
    }
    return NULL;
}

/// A call without a caller is made in the name of any process, which may have ended meanwhile.
static bool has_another_sponsor(const struct cairn_socket* self) {
    return !(self->asked.is_wanted && self->wanted.result) &&
           self->asked.process != cairn_any_process_of(self->program);
}

int cairn_take_reply(const struct cairn_names* reply) {
    struct cairn_socket* self = find_asker(reply->record.extra);
    const u32 error = reply->record.value;
    if (!self || (error && !cairn_is_error(error)))
        return -EPROTO;

    const u16 type = self->asked.type;
    if (type == CAIRN_OPEN && !error) {
        if (!cairn_is_free_number(reply->record.socket))
            return -EPROTO;
        cairn_give_number(self, reply->record.socket);
    }
    self->asked.type = 0;
    list_del_init(&self->asked.link);

    if (error == EACCES && has_another_sponsor(self)) {
        cairn_flush(self);
        return 0;
    }
    if (!self->asked.is_wanted && self->owed) {
        if (error == EAGAIN) {
            cairn_flush_later(self);
            return 0;
        }
        self->owed &= ~BIT(type);
        if (error && type != CAIRN_DISCONNECT)
            give_up(self, error);
    }

    // A socket keeps its names while it is being set up again, and when it has reset its peer.
    const bool has_reset_peer = type == CAIRN_DISCONNECT && !self->asked.is_wanted;
    if (!self->owed && !has_reset_peer && self->number != CAIRN_NO_NUMBER) {
        self->local = reply->local;
        self->remote = reply->remote;
    }
    if (self->asked.is_wanted || self->number == CAIRN_NO_NUMBER)
        answer_wish(self, error);
    cairn_flush(self);
    return 0;
}
