// The boot information of Multiboot2 (specification 2.0, section 3.6).
#pragma once

#include <cairn/bytes.hpp>

namespace cairn::multiboot2 {

inline constexpr u32 loader_magic = 0x36d7'6289;

enum class Tag : u32 {
    end = 0,
    command_line = 1,
    module = 3,
    memory_map = 6,
    framebuffer = 8,
    old_rsdp = 14,
    new_rsdp = 15,
};

struct TagHeader {
    Tag type;
    u32 size;
};

/// The start of a module tag's body. Its command line follows.
struct Module {
    u32 start, end;
};

struct MemoryRange {
    u64 base, size;
    u32 type, reserved;

    static constexpr u32 available = 1, acpi_tables = 3, acpi_storage = 4;

    bool is_ram() const { return type == available || type == acpi_tables || type == acpi_storage; }
};
static_assert(sizeof(TagHeader) == 8 && sizeof(Module) == 8 && sizeof(MemoryRange) == 24);

/// Visits the body of each tag of one type, up to the first tag that is malformed.
void for_each_tag(Bytes information, Tag type, auto visit) {
    for (u64 offset = 8; auto tag = read_at<TagHeader>(information, offset);) {
        if (tag->type == Tag::end || tag->size < 8 || !fits(offset, tag->size, information.size()))
            return;
        if (tag->type == type)
            visit(information.subspan(offset + 8, tag->size - 8));
        offset += align_up(tag->size, 8);
    }
}

void for_each_memory_range(Bytes information, auto visit) {
    for_each_tag(information, Tag::memory_map, [&](Bytes body) {
        u32 stride = read_at<u32>(body, 0).value_or(0);
        if (stride < sizeof(MemoryRange))
            return;
        for (u64 offset = 8; auto range = read_at<MemoryRange>(body, offset); offset += stride)
            visit(*range);
    });
}

}  // namespace cairn::multiboot2
