// Shares out a disk's window among the requests whose data is copied.
#pragma once

#include <algorithm>
#include <bit>
#include <cairn/types.hpp>
#include <optional>

namespace cairn::vmm {

/// Hands out runs of slots, lowest first, so that a light load stays in the cache.
class WindowSlots {
public:
    static constexpr u64 slot_size = 8 * KiB;

    struct Run {
        u8 first, count;

        u64 offset() const { return first * slot_size; }
    };

    /// The window holds at least one slot.
    explicit WindowSlots(u64 window_size)
        : count_(unsigned(std::min(window_size / slot_size, max_slots))) {
        release_all();
    }

    /// The most to ask for at a time, which lets several large requests run at once.
    u64 largest() const { return std::max(count_ / 4, 1U) * slot_size; }

    /// `size` is from 1 to largest().
    std::optional<Run> find(u64 size) const {
        unsigned count = unsigned(align_up(size, slot_size) / slot_size);
        u128 starts = free_;  // Of runs of `length` free slots.
        for (unsigned length = 1; length < count;) {
            unsigned step = std::min(length, count - length);
            starts &= starts >> step;
            length += step;
        }
        if (starts == 0)
            return std::nullopt;
        int first =
            u64(starts) ? std::countr_zero(u64(starts)) : 64 + std::countr_zero(u64(starts >> 64));
        return Run{u8(first), u8(count)};
    }

    void claim(Run run) { free_ &= ~mask(run); }
    void release(Run run) { free_ |= mask(run); }
    void release_all() { free_ = ~u128{0} >> (max_slots - count_); }

private:
    static constexpr u64 max_slots = 128;

    static u128 mask(Run run) { return u128{bit(run.count) - 1} << run.first; }

    u128 free_;
    unsigned count_;
};

}  // namespace cairn::vmm
