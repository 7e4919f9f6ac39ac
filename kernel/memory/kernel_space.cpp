#include "kernel/memory/kernel_space.hpp"

#include "kernel/x86/constants.h"
#include "kernel/x86/features.hpp"
#include "kernel/x86/instructions.hpp"

// From kernel.ld and start.S.
extern "C" const char text_end[], rodata_end[], image_end[];
extern "C" cairn::u64 boot_pml4[], boot_pool_directory[];

namespace cairn::kernel::kernel_space {
namespace {

constexpr u64 pool_base = KERNEL_BASE - largest_pool;
constexpr u64 window_base = KERNEL_BASE + large_page_size;
constexpr u64 window_end = KERNEL_BASE + 1 * GiB;
constexpr Rights read_write = Rights::read | Rights::write;
constexpr const char* pool_too_small = "the machine has too little memory; add some";

constinit PagePool the_pool;
PageTable* the_table;
u64 window_top = window_base;

void map(u64 address, Physical frame, u64 size, Rights rights, bool uncached = false) {
    Mapping rest{address / page_size, frame.page(), size / page_size, rights, uncached};
    while (rest.count) {
        Mapping run = rest;
        run.count = the_table->run_length(rest);
        if (!the_table->map(run))
            panic(pool_too_small);
        rest.page += run.count;
        rest.frame += run.count;
        rest.count -= run.count;
    }
}

/// Leaves a guard page below each mapping.
u64 map_in_window(Physical start, u64 size, Rights rights, bool uncached = false) {
    u64 address = window_top + page_size;
    size = align_up(start.page_offset() + size, page_size);
    ASSERT(fits(address, size, window_end));
    window_top = address + size;
    map(address, start, size, rights, uncached);
    return address + start.page_offset();
}

}  // namespace

void start(Physical image, PhysicalRange pool) {
    constexpr u64 writable_large_page = 0x83;
    for (u64 offset = 0; offset < pool.size; offset += large_page_size)
        boot_pool_directory[offset / large_page_size] = (pool.base + offset) | writable_large_page;
    write_cr<3>(read_cr<3>());
    the_pool = PagePool(reinterpret_cast<void*>(pool_base), {pool.base}, pool.size / page_size);

    auto* quota = new (allocate(sizeof(Quota))) Quota(the_pool, the_pool.free_pages());
    the_table = new (allocate(sizeof(PageTable))) PageTable(*quota, PageFormat::supervisor());
    auto map_image = [&](u64 from, u64 to, Rights rights) {
        map(from, image + (from - KERNEL_BASE), to - from, rights);
    };
    map_image(KERNEL_BASE, u64(text_end), Rights::read | Rights::execute);
    map_image(u64(text_end), u64(rodata_end), Rights::read);
    map_image(u64(rodata_end), u64(image_end), read_write);
    map(pool_base, {pool.base}, pool.size, read_write);

    constexpr unsigned top = 511;
    boot_pml4[top] = static_cast<u64*>(the_pool.pointer(the_table->root()))[top];
    write_cr<3>(read_cr<3>());
}

PagePool& pool() {
    return the_pool;
}

const PageTable& table() {
    return *the_table;
}

u64 image_size() {
    return u64(image_end) - KERNEL_BASE;
}

void* allocate(u64 size) {
    void* memory = the_pool.allocate_run(align_up(size, page_size) / page_size);
    if (!memory)
        panic(pool_too_small);
    return memory;
}

u64 allocate_stack(u64 pages) {
    u64 size = pages * page_size;
    return map_in_window(the_pool.physical(allocate(size)), size, read_write) + size;
}

volatile void* map_device(Physical address, u64 size) {
    return reinterpret_cast<volatile void*>(map_in_window(address, size, read_write, true));
}

Bytes map_firmware(Physical address, u64 size) {
    if (!fits(address.value, size, bit(features.physical_bits)))
        return {};
    return {reinterpret_cast<const u8*>(map_in_window(address, size, Rights::read)), size};
}

}  // namespace cairn::kernel::kernel_space
