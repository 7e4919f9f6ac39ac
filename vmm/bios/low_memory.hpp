// What the BIOS keeps in the guest's first MiB, where programs expect to find it.
#pragma once

#include "vmm/memory/guest_memory.hpp"

namespace cairn::vmm::bios {

/// A variable at a fixed address. Every guest has RAM there, and may have changed it.
template <typename T>
struct Variable {
    GuestPhysical address;

    T get(const GuestMemory& memory) const { return memory.read<T>(address).value_or(T{}); }
    void set(GuestMemory& memory, const T& value) const { (void)memory.write(address, value); }

    /// As in an array.
    constexpr Variable operator[](u64 index) const { return {address + index * sizeof(T)}; }
};

struct FarPointer {
    u16 offset, segment;

    constexpr GuestPhysical address() const { return {segment * u64{16} + offset}; }
};

struct Position {
    u8 column, row;
};

inline constexpr Variable<FarPointer> interrupt_vectors{0};

/// The BIOS data area.
namespace data {
inline constexpr GuestPhysical base{0x400}, end{0x500};
inline constexpr Variable<u16> serial_ports{0x400}, equipment{0x410}, memory_kib{0x413};

inline constexpr Variable<u16> first_key{0x41a}, next_key{0x41c};  ///< Offsets from `base`.
inline constexpr Variable<u16> keys_start{0x480}, keys_end{0x482};
inline constexpr u16 keys_offset = 0x1e, keys_size = 32;

inline constexpr Variable<u8> video_mode{0x449}, last_row{0x484};
inline constexpr Variable<u16> columns{0x44a}, video_page_size{0x44c}, cursor_shape{0x460},
    video_port{0x463}, character_height{0x485};
inline constexpr Variable<Position> cursor{0x450};

inline constexpr Variable<u32> ticks{0x46c};
inline constexpr Variable<u8> past_midnight{0x470};
inline constexpr Variable<u8> disk_status{0x474}, disk_count{0x475};
}  // namespace data

inline constexpr u16 boot_sector = 0x7c00;  ///< A loader's first stack ends here, too.
inline constexpr GuestPhysical text_buffer{0xb'8000};

/// From 0xf0000, where a PC has its ROM.
namespace rom {
inline constexpr u16 segment = 0xf000;
inline constexpr FarPointer smbios{0, segment}, reset{0xfff0, segment};

/// For the sectors that the BIOS itself wants to see: drives can only read into the guest's RAM.
inline constexpr FarPointer sector_buffer{0xd000, segment};

inline constexpr u16 stub_size = 16, stub_count = 256;
constexpr FarPointer stub(u8 vector) {
    return {u16(0xe000 + vector * stub_size), segment};
}
}  // namespace rom

}  // namespace cairn::vmm::bios
