// INT 18h and 19h: finds a disk that boots, by its first sector or as a CD.
#include "vmm/bios/disks.hpp"

#include "vmm/platform.hpp"
#include <numeric>

namespace cairn::vmm::bios {
namespace {

using namespace std::string_view_literals;
using el_torito::Header, el_torito::Image;

/// Its first sector, which has room for 62 more records than the usual two.
using Catalogue = std::array<Image, cd_sector_size / sizeof(Image)>;

/// The first image that a BIOS can start.
Result<Image, std::string_view> choose_image(const Catalogue& records) {
    auto header = std::bit_cast<Header>(records[0]);
    auto words = std::bit_cast<std::array<u16, sizeof(Header) / 2>>(header);
    if (header.kind != Header::validation || header.signature != MasterBootRecord::valid ||
        u16(std::accumulate(words.begin(), words.end(), 0)) != 0)
        return "has a damaged El Torito catalogue"sv;

    auto problem = "has no El Torito image for a BIOS; it may be for UEFI only"sv;
    unsigned entries_left = 1;
    for (const Image& record : std::span(records).subspan(1)) {
        if (record.kind == Image::extension)
            continue;
        if (entries_left == 0) {
            if (header.kind == Header::last_section ||
                (record.kind != Header::section && record.kind != Header::last_section))
                break;
            header = std::bit_cast<Header>(record);
            entries_left = header.entry_count;
            continue;
        }
        --entries_left;
        if (record.kind != Image::bootable || header.platform != Header::x86)
            continue;
        if (!(record.media & Image::emulation))
            return record;
        problem = "has an El Torito image that needs floppy or hard disk emulation, which this "
                  "BIOS lacks; make it with -no-emul-boot";
    }
    return problem;
}

}  // namespace

template <typename T>
std::optional<T> Disks::read(Call& call, const Medium& medium, u64 sector) {
    constexpr GuestPhysical buffer = rom::sector_buffer.address();
    if (transfer(call, medium, block::Operation::read, sector, 1, buffer) != Status::ok)
        return std::nullopt;
    return memory_.read<T>(buffer);
}

void Disks::boot_first(Call& call) {
    u8 count = 0;
    for (unsigned disk = 0; disk < drives_.size(); ++disk) {
        Drive& drive = *drives_[disk];
        if (!is_usable(drive)) {
            complain(
                "disk{} is left out, because its blocks have {} bytes; a boot loader needs 512",
                disk, drive.unit().block_size);
            continue;
        }
        ++count;
        auto record = read<MasterBootRecord>(call, {drive, sector_size}, 0);
        geometries_[disk] = record ? Geometry::of(*record) : Geometry{};
    }
    data::disk_count.set(memory_, count);
    boot_from(call, 0);
}

void Disks::boot_next(Call& call) {
    complain("the boot loader of disk{} has given up", booted_);
    boot_from(call, booted_ + 1);
}

void Disks::boot_from(Call& call, unsigned first) {
    cd_.reset();
    for (unsigned disk = first; disk < drives_.size(); ++disk) {
        if (!is_usable(*drives_[disk]))
            continue;
        Attempt attempt = load(call, *drives_[disk]);
        if (attempt) {
            booted_ = disk;
            call.entry = *attempt;
            return;
        }
        complain("disk{} {}", disk, attempt.error());
    }
    log("BIOS: no disk boots; install a boot loader for BIOS on one, or give the guest a kernel");
    call.ending = Ending::refused;
}

/// Many images boot both ways. A disk that can be written may have been one before a system was
/// installed over it, so its first sector has precedence.
Disks::Attempt Disks::load(Call& call, Drive& drive) {
    using el_torito::BootRecord;
    Medium cd{drive, cd_sector_size};
    auto record = read<BootRecord>(call, cd, BootRecord::sector);
    if (!record ||
        std::string_view(record->identity, BootRecord::valid.size()) != BootRecord::valid)
        return load_boot_sector(call, drive);

    if (!drive.is_read_only()) {
        if (Attempt as_disk = load_boot_sector(call, drive))
            return as_disk;
    }
    Attempt as_cd = load_cd_image(call, cd, record->catalogue);
    if (!as_cd) {
        if (Attempt as_disk = load_boot_sector(call, drive))
            return as_disk;
    }
    return as_cd;
}

Disks::Attempt Disks::load_boot_sector(Call& call, Drive& drive) {
    auto record = read<MasterBootRecord>(call, {drive, sector_size}, 0);
    if (!record)
        return "cannot be read"sv;
    if (record->signature != MasterBootRecord::valid)
        return "has no boot sector: its first sector does not end in 55 aa"sv;
    if (record->code[0] == 0 && record->code[1] == 0)
        return "has no boot sector, only a partition table; it may be for UEFI only"sv;
    Variable<MasterBootRecord>{boot_sector}.set(memory_, *record);
    return Entry{0, boot_sector, first_disk};
}

Disks::Attempt Disks::load_cd_image(Call& call, const Medium& cd, u32 catalogue) {
    auto records = read<Catalogue>(call, cd, catalogue);
    if (!records)
        return "has an El Torito catalogue that cannot be read"sv;
    Image image = TRY(choose_image(*records));

    // At the usual place it starts as a boot sector does, which is what most loaders are tried
    // with.
    Entry entry{image.segment, image.segment ? u16{0} : boot_sector, cd_drive};
    GuestPhysical address = FarPointer{entry.offset, entry.segment}.address();
    if (image.size == 0 || address < data::end ||
        !fits(address.value, image.size * u64{sector_size}, platform::legacy_hole.value))
        return "has an El Torito image that is empty, or does not fit below 640 KiB"sv;
    if (transfer(call, {cd.drive, sector_size}, block::Operation::read,
                 u64{image.sector} * (cd_sector_size / sector_size), image.size,
                 address) != Status::ok)
        return "has an El Torito image that cannot be read"sv;
    cd_ = {.drive = cd_drive,
           .sector = image.sector,
           .segment = u16(address.value / 16),
           .size = image.size};
    return entry;
}

}  // namespace cairn::vmm::bios
