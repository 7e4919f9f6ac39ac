// The parts of ELF that loading needs (System V gABI, chapters 4 and 5).
#pragma once

#include <cairn/bytes.hpp>

namespace cairn::elf {

inline constexpr u32 magic = 0x464c'457f;
inline constexpr u8 class_32 = 1, class_64 = 2;
inline constexpr u16 executable = 2;
inline constexpr u16 machine_386 = 3, machine_x86_64 = 62;
inline constexpr u32 load = 1, note = 4;
inline constexpr u32 may_execute = 1, may_write = 2;

template <typename Word>
struct Header {
    u32 magic;
    u8 word_class, byte_order, identification[10];
    u16 type, machine;
    u32 version;
    Word entry, segments_offset, sections_offset;
    u32 flags;
    u16 header_size, segment_size, segment_count, section_size, section_count, names_section;
};

struct Segment64 {
    u32 type, flags;
    u64 offset, address, physical_address, file_size, memory_size, alignment;
};
static_assert(sizeof(Header<u32>) == 52 && sizeof(Header<u64>) == 64 && sizeof(Segment64) == 56);

/// A component's image: a static x86-64 executable whose segments share no page, lie between the
/// null page and a limit, and are never both writable and executable.
class Program {
public:
    static std::optional<Program> parse(Bytes file, u64 limit) {
        auto header = read_at<Header<u64>>(file, 0);
        if (!header || header->magic != magic || header->word_class != class_64 ||
            header->type != executable || header->machine != machine_x86_64 ||
            header->segment_size != sizeof(Segment64) || header->entry < page_size ||
            header->entry >= limit ||
            !fits(header->segments_offset, header->segment_count * sizeof(Segment64), file.size()))
            return std::nullopt;

        Program program(file, *header);
        bool valid = true;
        u64 end = page_size;
        program.for_each_segment([&](const Segment64& segment) {
            valid &= fits(segment.offset, segment.file_size, file.size()) &&
                     fits(segment.address, segment.memory_size, limit) &&
                     segment.file_size <= segment.memory_size && segment.address >= end &&
                     !((segment.flags & may_write) && (segment.flags & may_execute));
            end = align_up(segment.address + segment.memory_size, page_size);
        });
        return valid ? std::optional(program) : std::nullopt;
    }

    u64 entry() const { return header_.entry; }

    void for_each_segment(auto visit) const {
        for (u64 index = 0; index < header_.segment_count; ++index) {
            u64 offset = header_.segments_offset + index * sizeof(Segment64);
            auto segment = *read_at<Segment64>(file_, offset);
            if (segment.type == load && segment.memory_size != 0)
                visit(segment);
        }
    }

private:
    Program(Bytes file, const Header<u64>& header) : file_(file), header_(header) {}

    Bytes file_;
    Header<u64> header_;
};

}  // namespace cairn::elf
