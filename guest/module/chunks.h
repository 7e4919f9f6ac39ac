// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a stream has yet to deliver, in the channel's chunks. All of this needs the lock.
#pragma once

#include <linux/types.h>

/// A chain of chunks. The offsets count from the start of the first, and zeroes are an empty one.
struct cairn_outbox {
    u32 acknowledged, announced, written;
    u16 first, last;
    u16 unannounced;  ///< The chunk that holds the byte at `announced`, if there is one.
};

int cairn_chunks_init(void);
void cairn_chunks_exit(void);

static inline u32 cairn_outbox_size(const struct cairn_outbox* outbox) {
    return outbox->written - outbox->acknowledged;
}

static inline u32 cairn_outbox_unannounced(const struct cairn_outbox* outbox) {
    return outbox->written - outbox->announced;
}

/// How many more bytes it may take. An empty outbox may always take a chunk.
u32 cairn_outbox_room(const struct cairn_outbox* outbox);

/// Where the next bytes go, given room. Cuts `size` down to what is contiguous.
void* cairn_outbox_end(const struct cairn_outbox* outbox, u32* size);
void cairn_outbox_extend(struct cairn_outbox* outbox, const void* end, u32 size);

/// Returns the size of the next unannounced piece, and gives its offset among the chunks.
u32 cairn_outbox_announce(struct cairn_outbox* outbox, u32* offset);

/// Fails if that is more than was announced.
bool cairn_outbox_acknowledge(struct cairn_outbox* outbox, u32 size);

void cairn_outbox_clear(struct cairn_outbox* outbox);
