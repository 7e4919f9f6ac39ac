#include "vmm/bios/disks.hpp"

namespace cairn::vmm::bios {
namespace {

using block::Operation;

constexpr unsigned max_cylinders = 1024;

enum Function : u8 {
    reset = 0x00,
    get_status = 0x01,
    read_sectors = 0x02,
    write_sectors = 0x03,
    verify_sectors = 0x04,
    get_geometry = 0x08,
    initialize = 0x09,
    seek = 0x0c,
    reset_hard_disk = 0x0d,
    test_ready = 0x10,
    recalibrate = 0x11,
    get_type = 0x15,
    check_extensions = 0x41,
    extended_read = 0x42,
    extended_write = 0x43,
    extended_verify = 0x44,
    extended_seek = 0x47,
    get_parameters = 0x48,
    get_emulation = 0x4b,
};

/// The others only check that the sectors exist.
std::optional<Operation> operation_of(u8 function) {
    if (function == read_sectors || function == extended_read)
        return Operation::read;
    if (function == write_sectors || function == extended_write)
        return Operation::write;
    return std::nullopt;
}

}  // namespace

Disks::Geometry Disks::Geometry::of(const MasterBootRecord& record) {
    // The last cylinder also stands for all that lie beyond it.
    auto agrees = [](Geometry geometry, Chs place, u64 sector) {
        return place.cylinder() == max_cylinders - 1 || geometry.locate(place) == sector;
    };
    for (unsigned heads = 255; heads != 0 && record.signature == record.valid; --heads) {
        for (unsigned sectors = 63; sectors != 0; --sectors) {
            Geometry geometry{heads, sectors};
            if (std::ranges::all_of(record.partitions, [&](const auto& each) {
                    return each.type == 0 ||
                           (agrees(geometry, each.first, each.start) &&
                            agrees(geometry, each.last, u64{each.start} + each.size - 1));
                }))
                return geometry;
        }
    }
    return {};
}

std::optional<u64> Disks::Geometry::locate(Chs place) const {
    if (place.head >= heads || place.sector() == 0 || place.sector() > sectors)
        return std::nullopt;
    return (place.cylinder() * heads + place.head) * sectors + place.sector() - 1;
}

unsigned Disks::Medium::cylinders() const {
    return std::clamp<u64>(sectors() / (geometry.heads * geometry.sectors), 1, max_cylinders);
}

std::optional<Disks::Medium> Disks::find(u8 number) const {
    if (number == cd_drive && cd_)
        return Medium{*drives_[booted_], cd_sector_size};
    unsigned next = first_disk;
    for (bool has_booted : {true, false}) {
        for (unsigned disk = 0; disk < drives_.size(); ++disk) {
            if ((disk == booted_) == has_booted && is_usable(*drives_[disk]) && next++ == number)
                return Medium{*drives_[disk], sector_size, geometries_[disk]};
        }
    }
    return std::nullopt;
}

void Disks::serve(Call& call) {
    constexpr u8 no_drive = 0, hard_disk = 3;
    u8 function = call.ah;
    if (function == get_status)
        return call.answer(data::disk_status.get(memory_));

    auto medium = find(call.dl);
    Status status = medium ? perform(call, *medium) : Status::invalid;
    data::disk_status.set(memory_, std::to_underlying(status));
    call.answer(std::to_underlying(status));

    // These two answer with something else than a status.
    if (function == check_extensions && status == Status::ok)
        call.ah = edd::version;
    if (function == get_type) {
        call.answer(0);
        call.ah = status == Status::ok ? hard_disk : no_drive;
    }
}

Disks::Status Disks::perform(Call& call, const Medium& medium) {
    if (medium.is_cd() && call.ah > reset && call.ah < check_extensions)
        return Status::invalid;
    auto [heads, sectors] = medium.geometry;
    switch (call.ah) {
    case reset:
    case initialize:
    case seek:
    case reset_hard_disk:
    case test_ready:
    case recalibrate: return Status::ok;
    case read_sectors:
    case write_sectors:
    case verify_sectors: return transfer_by_chs(call, medium);
    case get_geometry: {
        Chs last = Chs::of(medium.cylinders() - 1, heads - 1, sectors);
        call.al = 0;
        call.cx = last.low_cylinder << 8 | last.sector_and_more;
        call.dx = last.head << 8 | data::disk_count.get(memory_);
        return Status::ok;
    }
    case get_type: {
        u64 count = std::min<u64>(medium.sectors(), ~0U);
        call.cx = count >> 16;
        call.dx = count;
        return Status::ok;
    }
    case check_extensions:
        if (call.bx != edd::question)
            return Status::invalid;
        call.bx = edd::answer;
        call.cx = edd::has_packet_functions;
        return Status::ok;
    case extended_read:
    case extended_write:
    case extended_verify:
    case extended_seek: return transfer_by_packet(call, medium);
    case get_parameters: return describe(call, medium);
    case get_emulation:
        return medium.is_cd() && memory_.write(call.address(ds, call.si), *cd_) ? Status::ok
                                                                                : Status::invalid;
    default: return Status::invalid;
    }
}

Disks::Status Disks::transfer_by_chs(Call& call, const Medium& medium) {
    u8 count = call.al;
    call.al = 0;
    auto sector = medium.geometry.locate({call.dh, call.cl, call.ch});
    if (!sector || count == 0)
        return Status::invalid;
    Status status =
        transfer(call, medium, operation_of(call.ah), *sector, count, call.address(es, call.bx));
    if (status == Status::ok)
        call.al = count;
    return status;
}

Disks::Status Disks::transfer_by_packet(Call& call, const Medium& medium) {
    GuestPhysical address = call.address(ds, call.si);
    auto packet = memory_.read<edd::AddressPacket>(address);
    if (!packet || packet->size < sizeof(*packet))
        return Status::invalid;
    std::optional buffer = packet->buffer.address().value;
    if (std::bit_cast<u32>(packet->buffer) == ~0U && packet->size >= sizeof(*packet) + sizeof(u64))
        buffer = memory_.read<u64>(address + sizeof(*packet));

    Status status = Status::invalid;
    if (buffer)
        status =
            transfer(call, medium, operation_of(call.ah), packet->sector, packet->count, {*buffer});
    if (status != Status::ok)  // The count of sectors that are sure to have moved.
        (void)memory_.write(address + offsetof(edd::AddressPacket, count), u16{0});
    return status;
}

Disks::Status Disks::describe(Call& call, const Medium& medium) {
    using edd::Parameters;
    GuestPhysical address = call.address(ds, call.si);
    u16 room = memory_.read<u16>(address).value_or(0);
    if (room < Parameters::least_size)
        return Status::invalid;

    u16 size = room < sizeof(Parameters) ? Parameters::least_size : sizeof(Parameters);
    Parameters parameters{.size = size,
                          .flags = Parameters::crosses_64_kib,
                          .sectors = medium.sectors(),
                          .sector_size = u16(medium.sector_size)};
    if (medium.is_cd()) {
        parameters.flags |= Parameters::removable;
    } else {
        parameters.cylinders = medium.cylinders();
        parameters.heads = medium.geometry.heads;
        parameters.sectors_per_track = medium.geometry.sectors;
        if (medium.cylinders() < max_cylinders)
            parameters.flags |= Parameters::has_geometry;
    }
    return memory_.write_bytes(address, {reinterpret_cast<const u8*>(&parameters), size})
               ? Status::ok
               : Status::invalid;
}

Disks::Status Disks::transfer(Call& call, const Medium& medium, std::optional<Operation> operation,
                              u64 sector, u16 count, GuestPhysical buffer) {
    if (!fits(sector, count, medium.sectors()))
        return Status::no_such_sector;
    if (!operation)
        return Status::ok;
    if (operation == Operation::write && (medium.is_cd() || medium.drive.is_read_only()))
        return Status::write_protected;
    u32 blocks_per_sector = medium.sector_size / sector_size, blocks = count * blocks_per_sector;
    if (!std::in_range<u16>(blocks) || !memory_.contains(buffer, blocks * u64{sector_size}) ||
        !medium.drive.begin({*operation, sector * blocks_per_sector, u16(blocks), buffer}))
        return Status::invalid;
    while (!medium.drive.outcome())
        call.caller.rest(never);
    return medium.drive.outcome() == block::Status::ok ? Status::ok : Status::controller_failed;
}

}  // namespace cairn::vmm::bios
