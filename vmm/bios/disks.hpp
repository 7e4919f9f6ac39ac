// INT 13h, and the search for something to boot.
#pragma once

#include "vmm/bios/call.hpp"
#include "vmm/bios/disk_layouts.hpp"
#include "vmm/disk/drive.hpp"

namespace cairn::vmm::bios {

/// The disk that has booted is drive 0x80, and the others follow in their order. If it has booted
/// as a CD, it is drive 0xe0 as well. Disks whose blocks are not 512 bytes long get no number:
/// their partition tables count in those blocks, and boot loaders count in sectors.
class Disks {
public:
    Disks(GuestMemory& memory, std::span<Drive* const> drives) : memory_(memory), drives_(drives) {}

    void serve(Call& call);

    /// Both give the call an entry, or else an ending.
    void boot_first(Call& call);
    void boot_next(Call& call);

private:
    static constexpr u8 first_disk = 0x80, cd_drive = 0xe0;

    enum class Status : u8 {
        ok = 0x00,
        invalid = 0x01,
        write_protected = 0x03,
        no_such_sector = 0x04,
        controller_failed = 0x20,
    };

    struct Geometry {
        unsigned heads = 255, sectors = 63;

        /// The largest one in which the partitions' two kinds of address agree.
        static Geometry of(const MasterBootRecord& record);
        std::optional<u64> locate(Chs place) const;
    };

    /// What a drive's number stands for.
    struct Medium {
        Drive& drive;
        u32 sector_size;
        Geometry geometry;

        bool is_cd() const { return sector_size == cd_sector_size; }
        u64 sectors() const { return drive.unit().size / sector_size; }
        unsigned cylinders() const;
    };

    static bool is_usable(const Drive& drive) { return drive.unit().block_size == sector_size; }

    // The services, in disks.cpp.
    std::optional<Medium> find(u8 number) const;
    Status perform(Call& call, const Medium& medium);
    Status transfer_by_chs(Call& call, const Medium& medium);
    Status transfer_by_packet(Call& call, const Medium& medium);
    Status describe(Call& call, const Medium& medium);
    Status transfer(Call& call, const Medium& medium, std::optional<block::Operation> operation,
                    u64 sector, u16 count, GuestPhysical buffer);

    // Booting, in bootstrap.cpp. An attempt that fails says why.
    using Attempt = Result<Entry, std::string_view>;
    template <typename T>
    std::optional<T> read(Call& call, const Medium& medium, u64 sector);
    void boot_from(Call& call, unsigned first);
    Attempt load(Call& call, Drive& drive);
    Attempt load_boot_sector(Call& call, Drive& drive);
    Attempt load_cd_image(Call& call, const Medium& cd, u32 catalogue);

    GuestMemory& memory_;
    const std::span<Drive* const> drives_;
    unsigned booted_ = 0;
    std::optional<el_torito::Specification> cd_;
    Geometry geometries_[max_guest_disks];
    Complaints complain{"BIOS"};
};

}  // namespace cairn::vmm::bios
