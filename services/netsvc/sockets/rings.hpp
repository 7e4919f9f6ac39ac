// Netsvc's ends of a channel's two rings. The guest may write anything there at any time, so each
// end keeps its own index, and no access depends on a value that is read twice.
#pragma once

#include <cairn/bytes.hpp>
#include <cairn/sockets.h>

namespace cairn::netsvc::sockets {

constexpr u32 padded(size_t record_size) {
    return u32(align_up(record_size, CAIRN_RECORD_ALIGNMENT));
}

struct Request {
    cairn_record record;  ///< A copy, whose size has been checked.
    Bytes bytes;          ///< All of it, in the ring.

    /// A copy of it as a T, whose own `record` is not to be used.
    template <typename T>
    std::optional<T> as() const {
        auto copy = read_at<T>(bytes, 0);
        std::atomic_signal_fence(std::memory_order_seq_cst);  // No second load after checks.
        return copy;
    }
};

class Requests {
public:
    explicit Requests(cairn_ring& ring) : ring_(&ring) {}

    /// Whether there is no request, and the next one will be signalled.
    bool is_undisturbed() const { return !ring_->produced.awake && is_empty(); }

    bool is_empty() const { return ring_->produced.index == next_; }

    /// For a ring that is not empty. Nothing if it is garbled.
    std::optional<Request> peek() const {
        u32 waiting = ring_->produced.index - next_;
        Bytes most(ring_->bytes + next_ % CAIRN_RING_SIZE, CAIRN_MAX_RECORD);
        auto record = *Request{{}, most}.as<cairn_record>();
        if (waiting > CAIRN_RING_SIZE || record.size < sizeof(record) ||
            record.size > most.size() || padded(record.size) > waiting) [[unlikely]]
            return std::nullopt;
        return Request{record, most.first(record.size)};
    }

    void pop(const Request& request) { next_ += padded(request.record.size); }

    /// Hands back the room of what was popped. Returns whether the guest must be signalled.
    [[nodiscard]] bool release() {
        return std::exchange(released_, next_) != next_ && ring_->consumed.publish(next_);
    }

    /// Asks for a signal with the next request. Returns false if there is one already.
    [[nodiscard]] bool may_sleep() {
        ring_->produced.awake = 0;
        return is_empty();
    }

private:
    cairn_ring* ring_;
    u32 next_ = 0, released_ = 0;
};

/// Datagrams from outside cannot wait for room, and all else can. So that neither starves the
/// other, streams leave them some room, and they overtake what waits only by that much.
class Events {
public:
    static constexpr u32 datagram_share = 32 * KiB;

    explicit Events(cairn_ring& ring) : ring_(&ring) {}

    /// For what can wait. After a refusal, a turn follows when the guest has made room.
    [[nodiscard]] bool await_room(u32 size) {
        if (!has_room(size)) [[unlikely]] {
            is_awaited_ = true;
            return false;
        }
        overtaken_ = 0;
        return true;
    }

    /// For what is lost if it is refused.
    [[nodiscard]] bool snatch_room(u32 size) {
        if (overtaken_ >= datagram_share || !has_room(size))
            return false;
        if (is_awaited_)
            overtaken_ += size;
        return true;
    }

    /// Where the data of the next event go, if that starts with a `Header`.
    template <typename Header>
    u8* data() const {
        return next() + sizeof(Header);
    }

    /// Room has been found for it.
    template <typename Header>
    void push(const Header& header, u32 data_size = 0) {
        u32 size = sizeof(header) + data_size;
        __builtin_memcpy(next(), &header, sizeof(header));
        __builtin_memcpy(next() + offsetof(cairn_record, size), &size, sizeof(size));
        next_ += padded(size);
        growing_.size = 0;
    }

    /// Room has been found for an event with these bytes of a stream. They join the last event if
    /// they can, so that the guest pays once for a run of segments.
    void push_data(u16 socket, Bytes data) {
        if (growing_.size != 0 && growing_.socket == socket &&
            growing_.size + data.size() <= CAIRN_MAX_RECORD)
            next_ -= padded(growing_.size);
        else
            growing_ = {sizeof(growing_), CAIRN_DATA, socket, 0, 0};
        __builtin_memcpy(next() + growing_.size, data.data(), data.size());
        growing_.size += u32(data.size());
        __builtin_memcpy(next(), &growing_, sizeof(growing_));
        next_ += padded(growing_.size);
    }

    /// Returns whether the guest must be signalled.
    [[nodiscard]] bool publish() {
        growing_.size = 0;
        return std::exchange(published_, next_) != next_ && ring_->produced.publish(next_);
    }

    /// Whatever still waits asks again in each turn.
    void start_turn() {
        if (!std::exchange(is_awaited_, false))
            overtaken_ = 0;
    }

    /// Asks for a signal if anything waits for room. Returns false if more has been made already.
    [[nodiscard]] bool may_sleep() {
        if (!is_awaited_)
            return true;
        ring_->consumed.awake = 0;
        return ring_->consumed.index == consumed_;
    }

    bool is_garbled() const { return is_garbled_; }

private:
    u8* next() const { return ring_->bytes + next_ % CAIRN_RING_SIZE; }
    bool fits(u32 size) const { return next_ - consumed_ + padded(size) <= CAIRN_RING_SIZE; }

    bool has_room(u32 size) {
        if (fits(size)) [[likely]]
            return true;
        u32 consumed = ring_->consumed.index;
        if (consumed - consumed_ > published_ - consumed_)
            is_garbled_ = true;
        else
            consumed_ = consumed;
        return fits(size);
    }

    cairn_ring* ring_;
    u32 next_ = 0, published_ = 0, consumed_ = 0;
    u32 overtaken_ = 0;
    cairn_record growing_{};  ///< The last event's header, if that is unpublished and has data.
    bool is_awaited_ = false, is_garbled_ = false;
};

}  // namespace cairn::netsvc::sockets
