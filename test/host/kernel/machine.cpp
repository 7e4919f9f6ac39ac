#include "test/host/kernel/machine.hpp"

#include "kernel/iommu/iommus.hpp"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <doctest/doctest.h>

namespace cairn::kernel {
namespace {

test::Machine* current;

}  // namespace

void panic(const char* reason) {
    std::fprintf(stderr, "kernel panic: %s\n", reason);
    std::abort();
}

void shootdown::request(const CpuSet& cpus, Scope scope) {
    cpus.for_each(max_cpus, [&](unsigned cpu) {
        current->host_flushes.insert(cpu);
        if (scope == Scope::guests)
            current->guest_flushes.insert(cpu);
    });
}

void shootdown::finish() {
    if (iommu::iommus)
        iommu::iommus->flush_stale_spaces();
    current->before_reclaim();
    current->host_flushes.clear();
    current->guest_flushes.clear();
    current->pool.reclaim();
}

namespace test {
namespace {

constexpr u64 frame_bits = 0x000f'ffff'ffff'f000;

/// Whether an entry for a table leaves all decisions to the entries below it.
bool is_transparent(u64 entry, Paging paging) {
    u64 flags = entry & ~frame_bits;
    if (paging == Paging::extended)
        return flags == 7;
    return (flags & ~bit(5)) == (paging == Paging::user ? 7 : 3);
}

Translations::Leaf decode(u64 entry, u64 pages, Paging paging) {
    Translations::Leaf leaf{(entry & frame_bits) / page_size, pages, Rights::read, false};
    bool is_valid = leaf.frame % pages == 0;
    if (entry & bit(1))
        leaf.rights |= Rights::write;
    if (paging == Paging::extended ? entry & bit(2) : ~entry & bit(63))
        leaf.rights |= Rights::execute;

    if (paging == Paging::extended) {
        leaf.uncached = bits(entry, 5, 3) == 0;
        is_valid &= leaf.uncached || bits(entry, 5, 3) == 6;
    } else {
        bool is_user = entry & bit(2), is_global = entry & bit(8);
        leaf.uncached = bits(entry, 4, 3) == 3;
        is_valid &= leaf.uncached || bits(entry, 4, 3) == 0;
        is_valid &= is_user == (paging == Paging::user) && is_global != is_user;
    }
    if (!is_valid)
        FAIL("malformed leaf ", entry);
    return leaf;
}

}  // namespace

std::optional<Translations::Leaf> Translations::at(u64 page) const {
    auto next = leaves.upper_bound(page);
    if (next == leaves.begin())
        return std::nullopt;
    auto [first, leaf] = *std::prev(next);
    if (page - first >= leaf.pages)
        return std::nullopt;
    return Leaf{leaf.frame + page - first, 1, leaf.rights, leaf.uncached};
}

Machine::Machine(u64 pages) : quota(pool, pages), memory_(new Frame[pages]) {
    std::memset(memory_.get(), 0xa5, pages * page_size);
    pool = PagePool(memory_.get(), Physical{5 * GiB}, pages);
    current = this;
}

Machine::~Machine() {
    current = nullptr;
}

bool Machine::is_pristine() {
    shootdown::finish();
    return quota.used() == 0 && pool.free_pages() == quota.limit();
}

Translations Machine::walk(Physical root, Paging paging) const {
    Translations found;
    walk(found, root.value, 3, 0, paging);
    return found;
}

void Machine::walk(Translations& found, u64 table, unsigned level, u64 page, Paging paging) const {
    const auto* entries = static_cast<const u64*>(pool.pointer({table}));
    u64 pages = bit(9 * level);
    for (u64 index = 0; index < 512; ++index, page += pages) {
        u64 entry = entries[index];
        if (!entry)
            continue;
        if (!(entry & 1))
            FAIL("an entry that is not present holds ", entry);
        if (level == 0 || (level < 3 && (entry & bit(7)))) {
            found.leaves[page] = decode(entry, pages, paging);
            continue;
        }
        if (!is_transparent(entry, paging) || !found.tables.insert(entry & frame_bits).second)
            FAIL("malformed or repeated table entry ", entry);
        walk(found, entry & frame_bits, level - 1, page, paging);
    }
}

}  // namespace test
}  // namespace cairn::kernel
