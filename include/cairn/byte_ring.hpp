// A page that carries bytes one way between two components that distrust each other.
#pragma once

#include <algorithm>
#include <atomic>
#include <cairn/bytes.hpp>

namespace cairn {

/// All zeroes is an empty ring. All state lives here, so either end can be restarted. Each index
/// is loaded once and checked: a peer that scribbles can garble or stall this ring, and no more.
///
/// An end that finds nothing to do clears its `awake` flag and looks again; its peer moves an index
/// and then tests that flag. All four accesses are sequentially consistent, so one of the two sees
/// the other and no wake-up is lost.
struct alignas(page_size) ByteRing {
    static constexpr u32 slots = page_size - 128;
    static constexpr u32 capacity = slots - 1;

    alignas(64) std::atomic<u32> write_index;
    std::atomic<u32> writer_awake;

    /// The upper half counts discards, which can bring the index back to where a `peek` found it.
    alignas(64) std::atomic<u64> read_index;
    std::atomic<u32> reader_awake;
    alignas(64) u8 data[slots];

    struct Extent {
        u32 start, size;
        u32 discards;  ///< Of a filled one.
    };

    Extent filled() const {
        u64 both = read_index;
        u32 read = u32(both), write = write_index;
        return read < slots && write < slots
                   ? Extent{read, (write + slots - read) % slots, u32(both >> 32)}
                   : Extent{};
    }

    Extent vacant() const {
        u32 read = u32(read_index), write = write_index;
        return read < slots && write < slots ? Extent{write, (read + capacity - write) % slots}
                                             : Extent{};
    }

    /// Undoes what a dead end's scribbles would do to its successor.
    void recover() {
        if (u32(read_index) >= slots || write_index >= slots) {
            write_index = slots;  // The other end sees no bytes until both are zero.
            read_index = 0;
            write_index = 0;
        }
        reader_awake = 0;
        writer_awake = 0;
    }
};
static_assert(sizeof(ByteRing) == page_size && offsetof(ByteRing, data) == 128);

/// The writing end. `Signal::up()` wakes the reader; components use a Semaphore.
template <typename Signal>
class RingWriter {
public:
    constexpr RingWriter() = default;
    constexpr RingWriter(ByteRing& ring, Signal reader) : ring_(&ring), reader_(reader) {}

    /// How many bytes fit. If that is less than `wanted`, the reader signals when it has read.
    size_t space(size_t wanted = 1) { return vacant(wanted).size; }

    /// Writes what fits and returns the count. After a short write the reader signals, as above.
    size_t write(Bytes bytes) {
        auto [start, room, unused] = vacant(bytes.size());
        size_t count = std::min<size_t>(room, bytes.size());
        if (count == 0)
            return 0;
        size_t first = std::min<size_t>(count, ByteRing::slots - start);
        __builtin_memcpy(ring_->data + start, bytes.data(), first);
        __builtin_memcpy(ring_->data, bytes.data() + first, count - first);
        ring_->write_index = u32((start + count) % ByteRing::slots);
        if (!ring_->reader_awake.exchange(1))
            (void)reader_.up();
        return count;
    }

    /// Takes back all that has not been read.
    void discard() {
        ring_->read_index = ((ring_->read_index >> 32) + 1) << 32 | ring_->write_index;
    }

private:
    ByteRing::Extent vacant(size_t wanted) {
        if (auto extent = ring_->vacant(); extent.size >= wanted)
            return extent;
        ring_->writer_awake = 0;
        return ring_->vacant();
    }

    ByteRing* ring_ = nullptr;
    Signal reader_{};
};

/// The reading end. `Signal::up()` wakes the writer.
template <typename Signal>
class RingReader {
public:
    constexpr RingReader() = default;
    constexpr RingReader(ByteRing& ring, Signal writer) : ring_(&ring), writer_(writer) {}

    /// How many bytes wait. If there are none, the writer signals when it has written.
    size_t available() { return filled(1).size; }

    /// Copies bytes and returns the count. If they do not fill `buffer`, the writer signals.
    size_t peek(std::span<u8> buffer) {
        auto [start, waiting, discards] = filled(buffer.size());
        size_t count = std::min<size_t>(waiting, buffer.size());
        if (count == 0)
            return 0;
        size_t first = std::min<size_t>(count, ByteRing::slots - start);
        __builtin_memcpy(buffer.data(), ring_->data + start, first);
        __builtin_memcpy(buffer.data() + first, ring_->data, count - first);
        peeked_ = u64{discards} << 32 | start;
        return count;
    }

    /// Removes the first `count` bytes of the last `peek`, unless the writer has discarded them.
    void consume(size_t count) {
        if (count == 0)
            return;
        u64 next = peeked_ >> 32 << 32 | (u32(peeked_) + count) % ByteRing::slots;
        ring_->read_index.compare_exchange_strong(peeked_, next);
        if (!ring_->writer_awake.exchange(1))
            (void)writer_.up();
    }

    size_t read(std::span<u8> buffer) {
        size_t count = peek(buffer);
        consume(count);
        return count;
    }

private:
    ByteRing::Extent filled(size_t wanted) {
        if (auto extent = ring_->filled(); extent.size >= wanted)
            return extent;
        ring_->reader_awake = 0;
        return ring_->filled();
    }

    ByteRing* ring_ = nullptr;
    Signal writer_{};
    u64 peeked_ = 0;
};

}  // namespace cairn
