// Small kernels in each format, put together byte by byte from the specifications.
#pragma once

#include <cairn/bytes.hpp>
#include <cstring>
#include <string_view>
#include <vector>

namespace cairn::test {

struct Image : std::vector<u8> {
    using std::vector<u8>::vector;

    template <typename T>
    Image& put(size_t offset, std::initializer_list<std::type_identity_t<T>> values) {
        resize(std::max(size(), offset + values.size() * sizeof(T)));
        std::memcpy(data() + offset, values.begin(), values.size() * sizeof(T));
        return *this;
    }

    Image& put(size_t offset, std::string_view text) {
        for (char character : text)
            put<u8>(offset++, {u8(character)});
        return *this;
    }
};

/// Every image has this payload at this offset, and ends with it.
inline constexpr u32 payload_offset = 0x400, payload_size = 0x200, bss_size = 0x100;
inline constexpr u32 header_offset = 0x200;  ///< Of a Multiboot header or of the ELF notes.
inline constexpr u32 entry_offset = 0x10;    ///< Within the payload.

inline u8 payload_byte(size_t index) {
    return u8(index * 7 + 1);
}

inline Image payload() {
    Image image(payload_offset);
    for (size_t index = 0; index < payload_size; ++index)
        image.push_back(payload_byte(index));
    return image;
}

/// Runs at 16 MiB, where it needs 4 MiB.
inline Image bzimage() {
    Image image = payload();
    image.put<u8>(0x1f1, {1})
        .put<u32>(0x1f4, {payload_size / 16})
        .put(0x1fe, "\x55\xaa\xeb\x6aHdrS");
    image.put<u16>(0x206, {0x20f}).put<u8>(0x211, {1}).put<u32>(0x22c, {0x7fff'ffff, 2 * MiB});
    image.put<u8>(0x234, {1}).put<u32>(0x238, {2047}).put<u64>(0x258, {16 * MiB});
    return image.put<u32>(0x260, {4 * MiB});
}

/// Linked in the higher half, with the payload at `address` and an empty segment of notes.
inline Image elf32(u32 address = 2 * MiB, u32 notes_size = 0) {
    constexpr u32 linked = 0xc000'0000;
    Image image = payload();
    image.put(0, "\177ELF\1\1\1").put<u16>(16, {2, 3}).put<u32>(24, {linked + entry_offset, 52});
    image.put<u16>(40, {52, 32, 2});
    image.put<u32>(52, {1, payload_offset, linked, address, payload_size, payload_size + bss_size});
    return image.put<u32>(84, {4, header_offset, 0, 0, notes_size, notes_size, 0, 4});
}

inline Image elf64(u64 address = 2 * MiB, u64 notes_size = 0) {
    constexpr u64 linked = 0xffff'ffff'8000'0000;
    Image image = payload();
    image.put(0, "\177ELF\2\1\1").put<u16>(16, {2, 62}).put<u64>(24, {linked + entry_offset, 64});
    image.put<u16>(52, {64, 56, 2});
    image.put<u64>(64, {1, payload_offset, linked, address, payload_size, payload_size + bss_size});
    return image.put<u64>(120, {4, header_offset, 0, 0, notes_size, notes_size, 4});
}

inline constexpr u32 pvh_notes_size = 44;

inline Image with_pvh_notes(Image image, std::string_view system = "other") {
    image.put<u32>(header_offset, {4, 6, 6}).put(header_offset + 12, "Xen");
    image.put(header_offset + 16, system);
    image.put<u32>(header_offset + 24, {4, 4, 18}).put(header_offset + 36, "Xen");
    return image.put<u32>(header_offset + 40, {2 * MiB + entry_offset});
}

inline Image with_multiboot1(Image image, u32 flags = 3) {
    return image.put<u32>(header_offset, {0x1bad'b002, flags, -(0x1bad'b002 + flags)});
}

/// `tags` are whole words, each tag padded to 8 bytes.
inline Image with_multiboot2(Image image, std::initializer_list<u32> tags = {}) {
    u32 length = u32(16 + 4 * tags.size() + 8);
    image.put<u32>(header_offset, {0xe852'50d6, 0, length, -(0xe852'50d6 + length)});
    size_t offset = header_offset + 16;
    for (u32 word : tags)
        image.put<u32>(std::exchange(offset, offset + 4), {word});
    return image.put<u32>(offset, {0, 8});
}

/// Flat images load from their header on, such that the payload lands at 2 MiB.
inline constexpr u32 flat_start = 2 * MiB - (payload_offset - header_offset);
inline constexpr u32 flat_end = 2 * MiB + payload_size;

inline Image flat_multiboot1() {
    return with_multiboot1(payload(), 0x1'0003)
        .put<u32>(header_offset + 12,
                  {flat_start, flat_start, flat_end, flat_end + bss_size, 2 * MiB + entry_offset});
}

inline Image flat_multiboot2() {
    return with_multiboot2(payload(), {2, 24, flat_start, flat_start, flat_end, flat_end + bss_size,
                                       3, 12, 2 * MiB + entry_offset, 0});
}

inline std::vector<Image> every_format() {
    return {bzimage(),
            with_pvh_notes(elf32(2 * MiB, pvh_notes_size)),
            with_pvh_notes(elf64(2 * MiB, pvh_notes_size)),
            with_multiboot1(elf32()),
            with_multiboot1(elf64()),
            flat_multiboot1(),
            with_multiboot2(elf32()),
            with_multiboot2(elf64(), {10, 24, 4 * MiB, 8 * MiB, 4096, 0, 1, 16, 1, 6}),
            flat_multiboot2()};
}

}  // namespace cairn::test
