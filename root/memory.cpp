#include "root/memory.hpp"

#include <cairn/multiboot2.hpp>

namespace cairn::root {
namespace {

/// Calls `visit(PhysicalRange, command line)`.
void for_each_module(auto visit) {
    multiboot2::for_each_tag(multiboot_information(), multiboot2::Tag::module, [&](Bytes body) {
        auto module = read_at<multiboot2::Module>(body, 0);
        if (!module)
            return;
        Bytes rest = body.subspan(sizeof(*module));
        std::string_view line(reinterpret_cast<const char*>(rest.data()), rest.size());
        u64 size = module->start <= module->end ? module->end - module->start : 0;
        visit(PhysicalRange{module->start, size}, line.substr(0, line.find('\0')));
    });
}

/// A large range keeps its offset within a large page.
u8* map_for_good(PhysicalRange range, Rights rights) {
    static u64 next = firmware_window;
    if (!fits(range.base, range.size, physical_limit) || !fits(next, range.size, staging_window))
        return nullptr;
    PhysicalRange pages = pages_around(range);
    if (pages.size >= large_page_size)
        next = align_up(next, large_page_size) + pages.base % large_page_size;
    u64 start = std::exchange(next, next + pages.size);
    if (!map(machine_domain, start, pages, rights))
        return nullptr;
    return reinterpret_cast<u8*>(start + range.base % page_size);
}

}  // namespace

Result<void> map(Domain domain, u64 address, PhysicalRange pages, Rights rights) {
    return domain.receive({Space::physical, pages.base / page_size, pages.size / page_size},
                          Space::memory, address / page_size, rights);
}

Bytes map_firmware(Physical address, u64 size) {
    const u8* start = map_for_good({address.value, size}, Rights::read);
    return {start, start ? size : 0};
}

u8* map_registers(PhysicalRange range) {
    return map_for_good(range, read_write);
}

bool is_ram(PhysicalRange range) {
    using multiboot2::MemoryRange;
    bool found = false;
    multiboot2::for_each_memory_range(multiboot_information(), [&](MemoryRange other) {
        found |= other.is_ram() && overlap(range, {other.base, other.size});
    });
    return found;
}

ModuleList Memory::discover() {
    map_ram();

    size_t count = 0;
    for_each_module([&](PhysicalRange range, std::string_view) {
        if (count < max_modules)
            modules_[count++] = is_mapped(range) ? range : PhysicalRange{};
    });
    set_modules_aside();

    PhysicalRange room = must(take(count * sizeof(Module)), "list the modules");
    ModuleList list({&view_as<Module>(room), count});
    for_each_module([&](PhysicalRange, std::string_view line) {
        size_t index = list.modules().size();
        list.add(index < count ? modules_[index].size : 0, line);
    });
    list.finish();
    share_equal_images(list);
    set_modules_aside();  // One may share a page with a spare copy.
    return list;
}

void Memory::set_modules_aside() {
    // Firmware is known to write to the first MiB, whatever its map says.
    free_.remove({0, 1 * MiB});
    for (PhysicalRange range : modules_)
        free_.remove(range);
}

/// Where entries of the memory map overlap, the one that forbids wins.
void Memory::map_ram() {
    using multiboot2::MemoryRange;
    multiboot2::for_each_memory_range(multiboot_information(), [&](MemoryRange range) {
        if (range.type == MemoryRange::available)
            free_.add({range.base, range.size});
    });
    multiboot2::for_each_memory_range(multiboot_information(), [&](MemoryRange range) {
        if (range.type != MemoryRange::available)
            free_.remove({range.base, range.size});
    });
    for (PhysicalRange range : std::span(boot_info().reserved, boot_info().reserved_count))
        free_.remove(range);
    // A framebuffer in RAM can be in the map as free.
    free_.remove({boot_info().console.screen.address, boot_info().console.screen.size()});
    free_.remove({ram_window_size, ~u64{0}});

    for (PhysicalRange range : free_.ranges()) {
        must(map(machine_domain, ram_window + range.base, range, read_write),
             "map the machine's memory");
    }
}

/// The boot loader loads the VMM once for each guest. The spare copies become free memory.
void Memory::share_equal_images(const ModuleList& list) {
    std::span<const Module> modules = list.modules();
    for (size_t index = 0; index < modules.size(); ++index) {
        for (size_t earlier = 0; earlier < index && modules[index].role == Role::guest; ++earlier) {
            if (modules[earlier].role == Role::guest &&
                std::ranges::equal(view(modules_[earlier]), view(modules_[index]))) {
                free_.add(pages_around(std::exchange(modules_[index], modules_[earlier])));
                break;
            }
        }
    }
}

bool Memory::is_mapped(PhysicalRange range) const {
    return std::ranges::any_of(free_.ranges(), [&](PhysicalRange ram) {
        return range.base >= ram.base && fits(range.base - ram.base, range.size, ram.size);
    });
}

Result<PhysicalRange> Memory::take(u64 size) {
    auto range = free_.take(size);
    if (!range)
        return Error::no_memory;
    __builtin_memset(view(*range).data(), 0, range->size);
    return *range;
}

Result<PhysicalRange> Memory::take_dirty_blocks(u64 size, u64 block_size) {
    if (auto range = free_.take_blocks(size, block_size))
        return *range;
    return Error::no_memory;
}

}  // namespace cairn::root
