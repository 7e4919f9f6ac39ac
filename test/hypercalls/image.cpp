#include "test/hypercalls/image.hpp"

#include <cairn/multiboot2.hpp>
#include <cairn/uart.hpp>

extern "C" const char image_text[], image_constants[], image_data[], image_end[];

namespace cairn::test {
namespace {

Bytes multiboot_information() {
    const auto* start = reinterpret_cast<const u8*>(boot_info().multiboot_address);
    return {start, *read_at<u32>({start, 4}, 0)};
}

bool is_unreserved(u64 base, u64 size) {
    return std::ranges::none_of(std::span(boot_info().reserved, boot_info().reserved_count),
                                [&](PhysicalRange each) {
                                    return each.base < base + size && base < each.base + each.size;
                                });
}

/// Modules are fair game: the kernel runs root from pages that are reserved.
u64 find_ram(u64 size) {
    u64 found = 0;
    multiboot2::for_each_memory_range(multiboot_information(), [&](multiboot2::MemoryRange range) {
        for (u64 base = align_up(range.base + 1, large_page_size);
             range.type == range.available && base + size <= range.base + range.size && !found;
             base += large_page_size)
            found = is_unreserved(base, size) ? base : 0;
    });
    if (!found)
        panic("no {} bytes of RAM are free", size);
    return found;
}

}  // namespace

const BootInfo& boot_info() {
    return *reinterpret_cast<const BootInfo*>(boot_info_address);
}

std::string_view command_line() {
    std::optional<std::string_view> first;
    multiboot2::for_each_tag(multiboot_information(), multiboot2::Tag::module, [&](Bytes body) {
        if (!first)
            first = reinterpret_cast<const char*>(body.data() + sizeof(multiboot2::Module));
    });
    return first.value_or("");
}

void print_line(std::string_view line) {
    Uart().send_polled(bytes_of(line));
    Uart().send_polled(bytes_of("\r\n"));
}

void halt(Selector unused) {
    must(must(Semaphore::create(unused, root), "create a semaphore").down(), "wait");
    panic("a semaphore went up by itself");
}

Range image_pages() {
    u64 start = address_of(image_text);
    return {Space::memory, start / page_size, (address_of(image_end) - start) / page_size};
}

ImageCopy::ImageCopy()
    : first_frame_(find_ram((spare_pages + image_pages().count) * page_size) / page_size) {
    Range image = image_pages();
    must(root.receive({Space::physical, first_frame_ + spare_pages, image.count}, Space::memory,
                      image.base + view_offset / page_size, Rights::all),
         "map RAM");
    __builtin_memcpy(reinterpret_cast<void*>(image.base * page_size + view_offset),
                     reinterpret_cast<void*>(image.base * page_size), image.count * page_size);
}

void ImageCopy::map_into(Domain domain) const {
    share_image(domain, Space::memory, view_offset);
}

void share_image(Domain domain, Space space, u64 view_offset) {
    auto share = [&](const char* from, const char* to, Rights rights) {
        u64 first = address_of(from) / page_size, end = address_of(to) / page_size;
        must(domain.receive({Space::memory, first + view_offset / page_size, end - first}, space,
                            first, rights),
             "share the image");
    };
    share(image_text, image_constants, Rights::read | Rights::execute);
    share(image_constants, image_data, Rights::read);
    share(image_data, image_end, read_write);
}

}  // namespace cairn::test
