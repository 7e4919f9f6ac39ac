// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "channel.h"

#include <linux/interrupt.h>
#include <linux/timer.h>

static void serve(struct tasklet_struct* unused);
static void end_pause(struct timer_list* unused);

static DEFINE_SPINLOCK(lock);
static DECLARE_TASKLET(tasklet, serve);
static DEFINE_TIMER(pause, end_pause);

/// The rings are ours to use. Not so before the first new epoch, nor after netsvc garbles them.
static bool is_up;
static bool is_leaving;

static struct {
    u32 produced;
    bool has_news;  ///< Of requests that are worth a signal.
    u32 consumed;   ///< As last seen.
    bool is_urgent;

    /// The VMM may be holding our last signal back, if netsvc is still at `held_at`.
    bool is_held;
    u32 held_at;
} requests;

static u32 events_consumed;
static u32 new_work, backlog;  ///< In the batch of events at hand, and in the last that had any.

static u32 padded(u32 size) {
    return ALIGN(size, CAIRN_RECORD_ALIGNMENT);
}

/// Returns whether the watcher must be signalled. The barrier pairs with that in its `ask_to_wake`.
static bool publish(cairn_progress* progress, u32 index) {
    virt_store_release(&progress->index, index);
    virt_mb();
    return !READ_ONCE(progress->awake) && !xchg(&progress->awake, 1);
}

/// Asks for a signal at the next progress, and returns how far it has come until then.
static u32 ask_to_wake(cairn_progress* progress) {
    virt_store_mb(progress->awake, 0);
    return virt_load_acquire(&progress->index);
}

void cairn_lock(void) {
    spin_lock_bh(&lock);
}

void cairn_unlock(void) {
    struct cairn_ring* ring = &cairn_channel->requests;
    const bool is_urgent = requests.is_urgent;
    const u32 signal = is_urgent ? CAIRN_NOW : CAIRN_SOON | backlog << CAIRN_BACKLOG_SHIFT;
    bool must_signal = false;

    if (requests.has_news) {
        requests.has_news = false;
        must_signal = publish(&ring->produced, requests.produced);
    }
    if (is_urgent) {
        must_signal |= requests.is_held && READ_ONCE(ring->consumed.index) == requests.held_at;
        requests.is_held = requests.is_urgent = false;
    } else if (must_signal) {
        requests.is_held = true;
        requests.held_at = READ_ONCE(ring->consumed.index);
    }
    spin_unlock_bh(&lock);

    // Netsvc may run in this vCPU's place, so no other vCPU must be left spinning.
    if (must_signal)
        cairn_device_signal(signal);
}

static bool fits(u32 size) {
    return requests.produced - requests.consumed <= CAIRN_RING_SIZE - padded(size);
}

bool cairn_has_room(u32 size) {
    cairn_progress* consumed = &cairn_channel->requests.consumed;

    if (unlikely(!is_up))
        return false;
    if (likely(fits(size)))
        return true;
    requests.consumed = virt_load_acquire(&consumed->index);
    if (fits(size))
        return true;
    requests.has_news = requests.is_urgent = true;
    requests.consumed = ask_to_wake(consumed);
    return fits(size);
}

void* cairn_next_request(void) {
    return &cairn_channel->requests.bytes[requests.produced % CAIRN_RING_SIZE];
}

void cairn_commit_request(u32 size, enum cairn_urgency urgency) {
    requests.produced += padded(size);
    requests.has_news = true;
    requests.is_urgent |= urgency == CAIRN_NOW;
}

void cairn_commit_quietly(u32 size) {
    requests.produced += padded(size);
    virt_store_release(&cairn_channel->requests.produced.index, requests.produced);
}

void cairn_note_work(void) {
    backlog = ++new_work;
}

void cairn_resume_later(void) {
    timer_reduce(&pause, jiffies + msecs_to_jiffies(CAIRN_PAUSE_MS));
}

static void end_pause(struct timer_list* unused) {
    tasklet_schedule(&tasklet);
}

static void clear(struct cairn_ring* ring) {
    ring->produced = ring->consumed = (cairn_progress){};
}

/// Returns whether there was a new epoch, which netsvc must hear of.
static bool follow_epoch(void) {
    const u32 epoch = virt_load_acquire(&cairn_channel->epoch);

    if (likely(epoch == READ_ONCE(cairn_channel->guest_epoch)) || is_leaving)
        return false;
    clear(&cairn_channel->requests);
    clear(&cairn_channel->events);
    memset(&requests, 0, sizeof(requests));
    events_consumed = 0;
    virt_store_release(&cairn_channel->guest_epoch, epoch);
    is_up = true;
    cairn_start_epoch();
    return true;
}

/// Takes the events up to `end`. Fails with -ENOMEM, or with -EIO if there is no finding the next.
static int take_events(u32 end) {
    if (end - events_consumed > CAIRN_RING_SIZE)
        return -EIO;

    while (events_consumed != end) {
        const u8* shared = &cairn_channel->events.bytes[events_consumed % CAIRN_RING_SIZE];
        union cairn_event event;

        memcpy(&event, shared, sizeof(event));
        barrier();  // No second load after the checks.
        const u32 size = event.record.size;
        if (size < sizeof(event.record) || size > CAIRN_MAX_RECORD ||
            padded(size) > end - events_consumed)
            return -EIO;

        const int error = cairn_take_event(&event, shared);
        if (error == -ENOMEM)
            return error;
        if (error)
            pr_warn_ratelimited("cairn: ignoring netsvc's bad event of type %u for socket %u\n",
                                event.record.type, event.record.socket);
        events_consumed += padded(size);
    }
    return 0;
}

/// Takes one batch, so that the lock is held for a bounded time. Returns whether to signal.
static bool serve_events(void) {
    struct cairn_ring* ring = &cairn_channel->events;
    const u32 start = events_consumed;

    new_work = 0;
    const int error = take_events(virt_load_acquire(&ring->produced.index));
    if (error == -ENOMEM) {
        cairn_resume_later();
    } else if (error) {
        pr_err_ratelimited("cairn: netsvc has garbled its events; sockets wait for its restart\n");
        is_up = false;
    } else if (ask_to_wake(&ring->produced) != events_consumed) {
        tasklet_schedule(&tasklet);
    }
    return events_consumed != start && publish(&ring->consumed, events_consumed);
}

static void serve(struct tasklet_struct* unused) {
    cairn_lock();
    bool must_signal = follow_epoch();
    if (is_up) {
        must_signal |= serve_events();
        cairn_resume();
    }
    cairn_unlock();
    if (must_signal)
        cairn_device_signal(CAIRN_NOW);
}

void cairn_channel_init(void) {
    cairn_device_listen(&tasklet);
    tasklet_schedule(&tasklet);  // The device's reset may have been answered already.
}

void cairn_channel_exit(void) {
    cairn_device_listen(NULL);

    // The timer and the tasklet start each other, but only while the channel is up.
    cairn_lock();
    is_up = false;
    is_leaving = true;
    cairn_unlock();
    del_timer_sync(&pause);
    tasklet_kill(&tasklet);
}
