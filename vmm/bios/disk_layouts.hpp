// What the BIOS reads on disks, and the packets of INT 13h.
#pragma once

#include "vmm/bios/low_memory.hpp"

namespace cairn::vmm::bios {

inline constexpr u32 sector_size = 512, cd_sector_size = 2048;

/// As in DH, CL and CH.
struct Chs {
    u8 head, sector_and_more, low_cylinder;

    static constexpr Chs of(unsigned cylinder, unsigned head, unsigned sector) {
        return {u8(head), u8(sector | cylinder >> 8 << 6), u8(cylinder)};
    }
    constexpr unsigned cylinder() const { return sector_and_more >> 6 << 8 | low_cylinder; }
    constexpr unsigned sector() const { return sector_and_more & 63; }  ///< From 1.
};

struct [[gnu::packed]] MasterBootRecord {
    static constexpr u16 valid = 0xaa55;

    struct [[gnu::packed]] Partition {
        u8 status;
        Chs first;
        u8 type;
        Chs last;
        u32 start, size;
    };

    u8 code[446];
    Partition partitions[4];
    u16 signature;
};
static_assert(sizeof(MasterBootRecord) == sector_size);

/// BIOS Enhanced Disk Drive Services 3.0.
namespace edd {

inline constexpr u8 version = 0x30;
inline constexpr u16 question = 0x55aa, answer = 0xaa55, has_packet_functions = 1;

struct AddressPacket {
    u8 size, reserved;
    u16 count;
    FarPointer buffer;  ///< All ones if a 64-bit address follows the packet.
    u64 sector;
};

struct [[gnu::packed]] Parameters {
    static constexpr u16 crosses_64_kib = 1, has_geometry = 2, removable = 4;
    static constexpr u16 least_size = 26;

    u16 size, flags;
    u32 cylinders, heads, sectors_per_track;
    u64 sectors;
    u16 sector_size;
    u32 ata_parameters = ~0U;  ///< None.
};

static_assert(sizeof(AddressPacket) == 16 && sizeof(Parameters) == 30);

}  // namespace edd

/// The "El Torito" Bootable CD-ROM Format Specification 1.0.
namespace el_torito {

struct [[gnu::packed]] BootRecord {
    static constexpr u32 sector = 17;
    static constexpr std::string_view valid{"\0CD001\1EL TORITO SPECIFICATION", 30};

    char identity[71];
    u32 catalogue;
};

/// The catalogue's first record, and each that begins a section.
struct Header {
    static constexpr u8 validation = 0x01, section = 0x90, last_section = 0x91;
    static constexpr u8 x86 = 0;

    u8 kind, platform;
    u16 entry_count;  ///< Of a section.
    u8 name[26];
    u16 signature;  ///< Of the validation record, as in an MBR.
};

struct Image {
    static constexpr u8 bootable = 0x88, extension = 0x44;
    static constexpr u8 emulation = 0x0f;  ///< In `media`: of a floppy or a hard disk, unless 0.

    u8 kind, media;
    u16 segment;  ///< 0 for that of a boot sector.
    u8 system, unused;
    u16 size;  ///< In units of 512 bytes.
    u32 sector;
    u8 criteria[20];
};

/// What a loader can ask about the image that it came from.
struct [[gnu::packed]] Specification {
    u8 packet_size = 19;
    u8 media, drive, controller;
    u32 sector;
    u16 device, buffer_segment, segment, size;
    Chs geometry;
};

static_assert(sizeof(Header) == 32 && sizeof(Image) == 32 && sizeof(Specification) == 19);

}  // namespace el_torito

}  // namespace cairn::vmm::bios
