// What the boot loader says about memory, and the kernel's first choices in it. The entries of its
// map may come in any order, touch and overlap. RAM is free only where none of them forbids it.
#pragma once

#include "kernel/objects/range.hpp"

#include <cairn/boot_info.hpp>
#include <cairn/multiboot2.hpp>

namespace cairn::kernel {

/// Finds room for the pool, as high as possible and clear of the modules and of what is `in_use`.
/// Its size is 8 to 24 MiB plus 1/128 of RAM, or as much of that as there is in one piece.
std::optional<PhysicalRange> place_pool(Bytes information, std::span<const PhysicalRange> in_use);

/// A page of RAM that a start-up IPI can name. It may hold boot data.
std::optional<Physical> find_low_page(Bytes information);

std::optional<PhysicalRange> first_module(Bytes information);

/// Fills root's physical space with all that is not `reserved`.
Result<void> grant_physical_memory(RangeSpace& space, Bytes information,
                                   std::span<const PhysicalRange> reserved);

}  // namespace cairn::kernel
