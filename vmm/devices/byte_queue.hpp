// A first-in, first-out queue of bytes that is plain data.
#pragma once

#include <algorithm>
#include <bit>
#include <cairn/bytes.hpp>

namespace cairn::vmm {

template <u32 capacity>
class ByteQueue {
    static_assert(std::has_single_bit(capacity));

public:
    u32 size() const { return size_; }
    u32 room() const { return capacity - size_; }
    bool empty() const { return size_ == 0; }
    void clear() { size_ = 0; }

    /// The caller has checked room().
    void push(u8 byte) { bytes_[(first_ + size_++) % capacity] = byte; }

    /// The caller has checked empty().
    u8 pop() {
        u8 byte = bytes_[first_];
        drop(1);
        return byte;
    }

    /// `index` is below size().
    u8 operator[](u32 index) const { return bytes_[(first_ + index) % capacity]; }

    /// The oldest bytes, as far as they are contiguous.
    Bytes front() const { return {bytes_ + first_, std::min(size_, capacity - first_)}; }

    /// `count` is at most size().
    void drop(u32 count) {
        first_ = (first_ + count) % capacity;
        size_ -= count;
    }

private:
    u32 first_ = 0;
    u32 size_ = 0;
    u8 bytes_[capacity]{};
};

}  // namespace cairn::vmm
