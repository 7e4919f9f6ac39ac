// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The guest's end of the rings in <cairn/sockets.h>.
//
// One lock covers the rings, the chunks and every socket, since netsvc takes requests one at a time
// anyway. Nobody sleeps or faults while holding it, and the wait queues' locks nest inside it.
#pragma once

#include "device.h"

void cairn_channel_init(void);
void cairn_channel_exit(void);

void cairn_lock(void);

/// Also shows netsvc the new requests, and signals if it sleeps.
void cairn_unlock(void);

/// Whether requests of `size` bytes fit. If not, `cairn_resume` runs when that may have changed.
bool cairn_has_room(u32 size);

/// Where the next request goes, given room. Netsvc can write there, so keep nothing in it.
void* cairn_next_request(void);
void cairn_commit_request(u32 size, enum cairn_urgency urgency);

/// For one that is worth no signal. Netsvc finds it in its next turn, whatever causes that.
void cairn_commit_quietly(u32 size);

/// The event at hand gives a program something to answer. The VMM sizes its batches by that.
void cairn_note_work(void);

/// Has `cairn_resume` run again after a pause.
void cairn_resume_later(void);

enum { CAIRN_PAUSE_MS = 100 };

/// A copy of an event's start. Only its size is checked, and only against the ring.
union cairn_event {
    struct cairn_record record;
    struct cairn_names names;
    struct cairn_datagram datagram;
};

// The channel calls these with the lock held, in a tasklet.

/// `shared` is the whole event in the ring. After -ENOMEM it is offered again, and any other error
/// says that netsvc has broken the protocol.
int cairn_take_event(const union cairn_event* event, const u8* shared);

/// Netsvc has forgotten every socket, and the rings are empty.
void cairn_start_epoch(void);

void cairn_resume(void);
