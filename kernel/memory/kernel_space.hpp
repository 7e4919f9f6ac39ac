// The kernel's part of every address space. It maps the kernel's image, its pool and stacks, the
// interrupt controllers, the IOMMUs and what describes them, the UART and the screen, and no other
// memory. It changes only during the boot.
#pragma once

#include "kernel/memory/page_table.hpp"

#include <cairn/boot_info.hpp>
#include <cairn/bytes.hpp>

namespace cairn::kernel::kernel_space {

inline constexpr u64 largest_pool = 1 * GiB;

/// Builds it and switches to it. The first 4 GiB stay mapped one to one until CR3 is next written.
void start(Physical image, PhysicalRange pool);

/// Reaches those 4 GiB by a second mapping, so that what lies at address 0 is no null pointer.
inline u8* boot_data(Physical address) {
    return reinterpret_cast<u8*>(512 * GiB + address.value);
}

PagePool& pool();
const PageTable& table();
u64 image_size();

// For the boot only. These panic when the pool is too small.

/// Zeroed, page-aligned and physically contiguous.
void* allocate(u64 size);

/// Returns the top of a stack that has unmapped pages on both sides.
u64 allocate_stack(u64 pages);

volatile void* map_device(Physical address, u64 size = 1);

/// Gives no bytes for an address that the CPU does not have.
Bytes map_firmware(Physical address, u64 size);

}  // namespace cairn::kernel::kernel_space
