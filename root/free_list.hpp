// The free physical memory.
#pragma once

#include <cairn/address.hpp>
#include <cairn/boot_info.hpp>
#include <optional>
#include <span>

namespace cairn::root {

inline bool overlap(PhysicalRange one, PhysicalRange other) {
    return one.size && other.size &&
           (one.base - other.base < other.size || other.base - one.base < one.size);
}

inline PhysicalRange pages_around(PhysicalRange range) {
    u64 base = align_down(range.base, page_size);
    return {base, align_up(range.base + range.size, page_size) - base};
}

/// Sorted ranges of whole pages that neither overlap nor touch. When the list is full it forgets
/// memory, and never hands out any that is in use.
class FreeList {
public:
    /// Enough for a gap beside each extent of each component, each module and the firmware's map.
    static constexpr size_t capacity = 7168;

    /// Adds the pages that lie wholly within `range`.
    void add(PhysicalRange range);

    /// Removes every page that `range` touches.
    void remove(PhysicalRange range);

    /// Takes the lowest run of whole pages that holds `size` bytes.
    std::optional<PhysicalRange> take(u64 size);

    /// Takes as much of `size` as there is in one run of whole, aligned blocks. Of equal runs it
    /// takes the highest, which keeps large ones apart from those of `take`.
    std::optional<PhysicalRange> take_blocks(u64 size, u64 block_size);

    std::span<const PhysicalRange> ranges() const { return {ranges_, count_}; }
    u64 total() const;

private:
    void insert(size_t index, PhysicalRange range);
    void erase(size_t index);

    PhysicalRange ranges_[capacity] = {};
    size_t count_ = 0;
};

}  // namespace cairn::root
