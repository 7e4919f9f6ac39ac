// What streams have yet to deliver. The bytes stay in the guest's chunks, and only their order is
// kept here.
#pragma once

#include "services/netsvc/sockets/arena.hpp"
#include <algorithm>
#include <cairn/sockets.h>

namespace cairn::netsvc::sockets {

class Chunks {
public:
    /// One stream's bytes: first those that have been taken, and then the `fresh` ones.
    struct Queue {
        u32 size = 0, fresh = 0;
        u16 first = 0, last = 0;  ///< Chunks, unless it is empty.
        u32 cursor = 0;           ///< The offset of the first fresh byte, if there is one.
    };

    Chunks(Bytes memory, Arena& arena)
        : memory_(memory),
          spans_(reinterpret_cast<Span*>(
              arena.set_aside(memory.size() / CAIRN_CHUNK_SIZE * sizeof(Span)).data())) {}

    /// The bytes in all queues.
    u64 used() const { return used_; }

    /// Whether one request may name these bytes.
    bool has(u32 offset, u32 size) const {
        return size != 0 && size <= CAIRN_MAX_SEND && fits(offset, size, memory_.size());
    }

    /// Fails at a chunk that is in use, unless the bytes go on there where the queue ends.
    [[nodiscard]] bool append(Queue& queue, u32 offset, u32 size) {
        if (queue.fresh == 0)
            queue.cursor = offset;
        u16 chunk = u16(offset / CAIRN_CHUNK_SIZE), start = offset % CAIRN_CHUNK_SIZE;
        for (; size != 0; ++chunk, start = 0) {
            Span& span = spans_[chunk];
            if (span.size == 0) {
                span.start = start;
                (queue.size == 0 ? queue.first : spans_[queue.last].next) = chunk;
                queue.last = chunk;
            } else if (queue.size == 0 || queue.last != chunk || span.end() != start) {
                return false;
            }
            u16 step = u16(std::min<u32>(size, CAIRN_CHUNK_SIZE - start));
            span.size += step;
            queue.size += step;
            queue.fresh += step;
            used_ += step;
            size -= step;
        }
        return true;
    }

    /// The first of the fresh bytes, as far as they lie together. There are at least `most`. The
    /// guest can still change them.
    Bytes peek(const Queue& queue, u32 most) const {
        u32 chunk = queue.cursor / CAIRN_CHUNK_SIZE;
        while (end_of(chunk) < queue.cursor + most && spans_[chunk].end() == CAIRN_CHUNK_SIZE &&
               spans_[chunk].next == chunk + 1 && spans_[chunk + 1].start == 0)
            ++chunk;
        return memory_.subspan(queue.cursor, std::min(most, end_of(chunk) - queue.cursor));
    }

    /// Some of what `peek` gives.
    void take(Queue& queue, u32 size) const {
        queue.fresh -= size;
        queue.cursor += size;
        if (u32 last = (queue.cursor - 1) / CAIRN_CHUNK_SIZE; queue.cursor == end_of(last)) {
            u16 next = spans_[last].next;
            queue.cursor = next * CAIRN_CHUNK_SIZE + spans_[next].start;
        }
    }

    /// Takes and copies as many fresh bytes as `to` holds.
    void read(Queue& queue, std::span<u8> to) const {
        while (!to.empty()) {
            Bytes piece = peek(queue, u32(to.size()));
            std::ranges::copy(piece, to.data());
            take(queue, u32(piece.size()));
            to = to.subspan(piece.size());
        }
    }

    /// Forgets the first bytes: some that have been taken, or all.
    void drop(Queue& queue, u32 size) {
        queue.size -= size;
        queue.fresh = std::min(queue.fresh, queue.size);
        used_ -= size;
        while (size != 0) {
            Span& span = spans_[queue.first];
            u16 step = u16(std::min<u32>(size, span.size));
            span.start += step;
            span.size -= step;
            size -= step;
            if (span.size == 0)
                queue.first = span.next;
        }
    }

private:
    /// The part of a chunk that is in a queue.
    struct Span {
        u16 start, size;
        u16 next;

        u32 end() const { return start + size; }
    };
    static_assert(CAIRN_MAX_SOCKETS * CAIRN_CHUNKS_PER_SOCKET <= 0x10000);

    u32 end_of(u32 chunk) const { return chunk * CAIRN_CHUNK_SIZE + spans_[chunk].end(); }

    const Bytes memory_;
    Span* const spans_;
    u64 used_ = 0;
};

}  // namespace cairn::netsvc::sockets
