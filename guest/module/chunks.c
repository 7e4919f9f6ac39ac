// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One chunk is set aside for each socket, so every stream moves whatever the others do. The rest
// are shared, and a stream gets a fraction of what the others have left: stalled ones take ever
// less. It gets neighbours where it can, since netsvc hands what lies together to a NIC at once.
#include "chunks.h"

#include <linux/bitmap.h>
#include <linux/slab.h>

#include "device.h"

enum { SHARE_DIVISOR = 16, SMALL_SHARE = 16 };

static u16* next;  ///< For each chunk, the one after it in its outbox.
static DECLARE_BITMAP(in_use, CAIRN_MAX_SOCKETS* CAIRN_CHUNKS_PER_SOCKET);
static u32 total, shared_free;

int cairn_chunks_init(void) {
    BUILD_BUG_ON(CAIRN_MAX_SOCKETS * CAIRN_CHUNKS_PER_SOCKET > U16_MAX);
    total = cairn_socket_limit * CAIRN_CHUNKS_PER_SOCKET;
    shared_free = total - cairn_socket_limit;
    next = kvcalloc(total, sizeof(*next), GFP_KERNEL);
    return next ? 0 : -ENOMEM;
}

void cairn_chunks_exit(void) {
    kvfree(next);
}

static u32 chunk_count(const struct cairn_outbox* outbox) {
    return DIV_ROUND_UP(outbox->written, CAIRN_CHUNK_SIZE);
}

u32 cairn_outbox_room(const struct cairn_outbox* outbox) {
    const u32 count = chunk_count(outbox);
    const u32 available = shared_free + (count ? count - 1 : 0);
    const u32 share = max(available / SHARE_DIVISOR, min_t(u32, available / 2, SMALL_SHARE));

    return max(count, 1 + share) * CAIRN_CHUNK_SIZE - outbox->written;
}

static u8* chunks(void) {
    return (u8*)(cairn_channel + 1);
}

static u32 choose_chunk(const struct cairn_outbox* outbox) {
    const u32 neighbour = outbox->last + 1;

    if (outbox->written && neighbour < total && !test_bit(neighbour, in_use))
        return neighbour;
    return find_first_zero_bit(in_use, total);
}

void* cairn_outbox_end(const struct cairn_outbox* outbox, u32* size) {
    const u32 used = outbox->written % CAIRN_CHUNK_SIZE;
    const u32 chunk = used ? outbox->last : choose_chunk(outbox);
    const u32 start = chunk * CAIRN_CHUNK_SIZE + used;

    if (used + *size > CAIRN_CHUNK_SIZE) {
        const u32 limit = min_t(u32, DIV_ROUND_UP(start + *size, CAIRN_CHUNK_SIZE), total);
        const u32 end = find_next_bit(in_use, limit, chunk + 1);
        *size = min(*size, end * CAIRN_CHUNK_SIZE - start);
    }
    return chunks() + start;
}

static void append_chunk(struct cairn_outbox* outbox, u16 chunk) {
    __set_bit(chunk, in_use);
    if (outbox->written) {
        next[outbox->last] = chunk;
        shared_free--;
    } else {
        outbox->first = chunk;
    }
    outbox->last = chunk;
    if (outbox->announced == outbox->written)
        outbox->unannounced = chunk;
}

void cairn_outbox_extend(struct cairn_outbox* outbox, const void* end, u32 size) {
    for (u32 chunk = ((const u8*)end - chunks()) / CAIRN_CHUNK_SIZE; size; chunk++) {
        const u32 used = outbox->written % CAIRN_CHUNK_SIZE;
        const u32 step = min(size, CAIRN_CHUNK_SIZE - used);

        if (!used)
            append_chunk(outbox, chunk);
        outbox->written += step;
        size -= step;
    }
}

u32 cairn_outbox_announce(struct cairn_outbox* outbox, u32* offset) {
    const u32 start = outbox->announced % CAIRN_CHUNK_SIZE;
    const u32 most = min_t(u32, cairn_outbox_unannounced(outbox), CAIRN_MAX_SEND);
    u32 chunk = outbox->unannounced, size = CAIRN_CHUNK_SIZE - start;

    *offset = chunk * CAIRN_CHUNK_SIZE + start;
    for (; size < most && next[chunk] == chunk + 1; chunk++)
        size += CAIRN_CHUNK_SIZE;
    outbox->unannounced = size <= most ? next[chunk] : chunk;
    size = min(size, most);
    outbox->announced += size;
    return size;
}

static void free_first_chunk(struct cairn_outbox* outbox) {
    const u16 chunk = outbox->first;

    shared_free += chunk != outbox->last;
    outbox->first = next[chunk];
    __clear_bit(chunk, in_use);
}

bool cairn_outbox_acknowledge(struct cairn_outbox* outbox, u32 size) {
    if (size > outbox->announced - outbox->acknowledged)
        return false;
    outbox->acknowledged += size;
    if (!cairn_outbox_size(outbox))
        cairn_outbox_clear(outbox);

    while (outbox->acknowledged >= CAIRN_CHUNK_SIZE) {
        free_first_chunk(outbox);
        outbox->acknowledged -= CAIRN_CHUNK_SIZE;
        outbox->announced -= CAIRN_CHUNK_SIZE;
        outbox->written -= CAIRN_CHUNK_SIZE;
    }
    return true;
}

void cairn_outbox_clear(struct cairn_outbox* outbox) {
    for (u32 count = chunk_count(outbox); count; count--)
        free_first_chunk(outbox);
    *outbox = (struct cairn_outbox){};
}
