#include "root/free_list.hpp"

#include <algorithm>

namespace cairn::root {
namespace {

/// The firmware's ranges may be of any size, so this cuts them off where addresses end.
u64 end_of(PhysicalRange range) {
    return fits(range.base, range.size, physical_limit) ? range.base + range.size : physical_limit;
}

}  // namespace

void FreeList::add(PhysicalRange range) {
    u64 base = align_up(std::min(range.base, physical_limit), page_size);
    u64 end = align_down(end_of(range), page_size);
    if (base >= end)
        return;

    size_t index = 0;
    while (index < count_ && end_of(ranges_[index]) < base)
        ++index;
    while (index < count_ && ranges_[index].base <= end) {
        base = std::min(base, ranges_[index].base);
        end = std::max(end, end_of(ranges_[index]));
        erase(index);
    }
    insert(index, {base, end - base});
}

void FreeList::remove(PhysicalRange range) {
    if (range.size == 0)
        return;
    u64 base = align_down(range.base, page_size), end = align_up(end_of(range), page_size);
    for (size_t index = count_; index-- > 0;) {
        PhysicalRange old = ranges_[index];
        if (end_of(old) <= base || old.base >= end)
            continue;
        erase(index);
        if (end < end_of(old))
            insert(index, {end, end_of(old) - end});
        if (old.base < base)
            insert(index, {old.base, base - old.base});
    }
}

std::optional<PhysicalRange> FreeList::take(u64 size) {
    for (PhysicalRange range : ranges()) {
        if (range.size >= size) {
            range.size = align_up(size, page_size);
            remove(range);
            return range;
        }
    }
    return std::nullopt;
}

std::optional<PhysicalRange> FreeList::take_blocks(u64 size, u64 block_size) {
    PhysicalRange best{};
    for (PhysicalRange range : ranges()) {
        u64 base = align_up(range.base, block_size), end = align_down(end_of(range), block_size);
        u64 usable = base < end ? std::min(end - base, align_down(size, block_size)) : 0;
        if (usable >= best.size)
            best = {end - usable, usable};
    }
    remove(best);
    return best.size ? std::optional(best) : std::nullopt;
}

u64 FreeList::total() const {
    u64 sum = 0;
    for (PhysicalRange range : ranges())
        sum += range.size;
    return sum;
}

void FreeList::insert(size_t index, PhysicalRange range) {
    if (count_ == capacity)
        return;
    std::copy_backward(ranges_ + index, ranges_ + count_, ranges_ + count_ + 1);
    ranges_[index] = range;
    ++count_;
}

void FreeList::erase(size_t index) {
    std::copy(ranges_ + index + 1, ranges_ + count_, ranges_ + index);
    --count_;
}

}  // namespace cairn::root
