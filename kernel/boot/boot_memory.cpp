#include "kernel/boot/boot_memory.hpp"

#include "kernel/memory/kernel_space.hpp"

#include <algorithm>

namespace cairn::kernel {
namespace {

using multiboot2::MemoryRange;

enum class Use { other, firmware_ram, free_ram, taken };

void for_each_module(Bytes information, auto visit) {
    multiboot2::for_each_tag(information, multiboot2::Tag::module, [&](Bytes body) {
        if (auto module = read_at<multiboot2::Module>(body, 0))
            visit(
                PhysicalRange{module->start, std::max(module->start, module->end) - module->start});
    });
}

/// Sweeps upward to `limit`, from each edge of a range to the next, and calls `visit(base, end,
/// use)` for each longest run of pages with one use. The ranges `taken` come before the map's.
void for_each_run(Bytes information, u64 limit, auto for_each_taken, auto visit) {
    u64 start = 0;
    Use last{};
    for (u64 here = 0, next = limit; here < limit; here = std::exchange(next, limit)) {
        auto covers = [&](u64 base, u64 size, bool whole_pages_only = false) {
            u64 end = fits(base, size, limit) ? base + size : limit;
            u64 slack = whole_pages_only ? page_size - 1 : 0;
            base = align_down(std::min(base, limit) + slack, page_size);
            end = size ? align_down(end + (page_size - 1 - slack), page_size) : base;
            for (u64 edge : {base, end})
                next = edge > here ? std::min(next, edge) : next;
            return base <= here && here < end;
        };

        bool is_taken = false, is_ram = false, is_forbidden = false;
        for_each_taken([&](PhysicalRange range) { is_taken |= covers(range.base, range.size); });
        multiboot2::for_each_memory_range(information, [&](const MemoryRange& range) {
            bool is_available = range.type == MemoryRange::available;
            if (covers(range.base, range.size, is_available)) {
                is_ram |= range.is_ram();
                is_forbidden |= !is_available;
            }
        });
        Use use = is_taken       ? Use::taken
                  : !is_ram      ? Use::other
                  : is_forbidden ? Use::firmware_ram
                                 : Use::free_ram;
        if (here && use != last)
            visit(std::exchange(start, here), here, last);
        last = use;
    }
    visit(start, limit, last);
}

constexpr auto nothing = [](auto) {};

}  // namespace

std::optional<PhysicalRange> place_pool(Bytes information, std::span<const PhysicalRange> in_use) {
    u64 ram = 0;
    for_each_run(information, physical_limit, nothing,
                 [&](u64 base, u64 end, Use use) { ram += use == Use::free_ram ? end - base : 0; });
    // Page tables grow with the RAM. The middle part is for the objects of many small guests.
    u64 wanted = 8 * MiB + std::min(ram / 32, 16 * MiB) + ram / 128;
    wanted = std::min(align_up(wanted, large_page_size), kernel_space::largest_pool);

    auto boot_data = [&](auto avoid) {
        avoid({0, 1 * MiB});  // Other CPUs start there.
        std::ranges::for_each(in_use, avoid);
        for_each_module(information, avoid);
    };
    PhysicalRange best{};
    for_each_run(information, physical_limit, boot_data, [&](u64 base, u64 end, Use use) {
        base = align_up(base, large_page_size);
        end = align_down(end, large_page_size);
        if (u64 size = std::min(end - base, wanted);
            use == Use::free_ram && base < end && size >= best.size)
            best = {end - size, size};
    });
    return best.size ? std::optional(best) : std::nullopt;
}

std::optional<Physical> find_low_page(Bytes information) {
    constexpr u64 end_of_conventional_memory = 0xa'0000;
    std::optional<Physical> highest;
    for_each_run(information, end_of_conventional_memory, nothing, [&](u64, u64 end, Use use) {
        if (use == Use::free_ram)
            highest = Physical{end - page_size};
    });
    return highest;
}

std::optional<PhysicalRange> first_module(Bytes information) {
    std::optional<PhysicalRange> first;
    for_each_module(information, [&](PhysicalRange module) { first = first.value_or(module); });
    return first;
}

Result<void> grant_physical_memory(RangeSpace& space, Bytes information,
                                   std::span<const PhysicalRange> reserved) {
    bool has_fitted = true;
    auto grant = [&](u64 base, u64 end, Use use) {
        Resource pages{.first = base / page_size,
                       .rights = Rights::read | Rights::write | Rights::execute,
                       .uncached = use == Use::other};
        has_fitted &= use == Use::taken || space.add(pages.first, (end - base) / page_size, pages);
    };
    auto kernels_own = [&](auto avoid) { std::ranges::for_each(reserved, avoid); };
    for_each_run(information, space.limit() * page_size, kernels_own, grant);
    return has_fitted ? Result<void>() : Error::no_memory;
}

}  // namespace cairn::kernel
