#include "guest/agent/disk.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <optional>
#include <sys/ioctl.h>

namespace cairn::agent {
namespace {

using block::Operation;
using block::Status;

/// Sizes in sysfs are in these, whatever the disk's blocks are.
constexpr u64 sector_size = 512;

/// Linux splits larger ranges too, but one request should not take a slow disk long.
constexpr u64 max_write_zeroes = 32 * MiB, max_discard = 1 * GiB;

/// FNV-1a.
u64 hash(std::string_view text) {
    u64 value = 0xcbf2'9ce4'8422'2325;
    for (char character : text)
        value = (value ^ u8(character)) * 0x100'0000'01b3;
    return value;
}

/// The name that its maker gave a disk, wherever its kind of driver shows that.
std::string own_name(const std::string& folder) {
    for (const char* file : {"/wwid", "/device/wwid", "/serial", "/device/serial"})
        if (std::string name = read_text(folder + file); !name.empty())
            return name;
    return "";
}

std::optional<Disk> open_disk(const std::string& name, const std::string& folder,
                              const std::string& node) {
    auto number = [&](const char* file) { return read_number(folder + file); };
    u64 size = number("/size") * sector_size, block_size = number("/queue/logical_block_size");
    if (size == 0 || number("/hidden"))
        return std::nullopt;  // A drive without a medium, or one path to a disk.
    if (!std::has_single_bit(block_size) || block_size < sector_size || block_size > page_size) {
        log("{} is left out: its blocks have {} bytes; format it with 512 to 4096", name,
            block_size);
        return std::nullopt;
    }

    // With O_DIRECT, what a write has finished is in the device, and a VM that ends loses nothing.
    bool is_read_only = number("/ro");
    File file(open(node.c_str(), O_DIRECT | (is_read_only ? O_RDONLY : O_RDWR)));
    if (file < 0) {
        log("{} is left out: {}", name, strerror(errno));
        return std::nullopt;
    }
    block::Unit unit{
        .size = align_down(size, block_size),
        .block_size = u32(block_size),
        .flags = is_read_only ? block::Unit::read_only : 0,
        .max_transfer = Disk::max_transfer,
        .max_write_zeroes = number("/queue/write_zeroes_max_bytes") ? max_write_zeroes : 0,
        .max_discard = number("/queue/discard_max_bytes") ? max_discard : 0,
    };
    return Disk{name, folder, std::move(file), unit};
}

Status status_of(ssize_t result, u64 expected) {
    if (result >= 0)
        return u64(result) == expected ? Status::ok : Status::io_error;
    switch (errno) {
    case EPERM:
    case EROFS: return Status::read_only;
    case EOPNOTSUPP: return Status::unsupported;
    default: return Status::io_error;
    }
}

}  // namespace

Status Disk::execute(const block::Command& command, u8* data) const {
    u64 size = command.size, range[] = {command.offset, size};
    auto offset = off_t(command.offset);
    switch (command.operation) {
    case Operation::read: return status_of(pread(file, data, size, offset), size);
    case Operation::write: return status_of(pwrite(file, data, size, offset), size);
    case Operation::flush: return status_of(fdatasync(file), 0);
    case Operation::write_zeroes:
        return status_of(
            fallocate(file, FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE, offset, off_t(size)), 0);
    case Operation::discard: return status_of(ioctl(file, BLKDISCARD, range), 0);
    }
    return Status::unsupported;
}

bool Disk::is_lost() const {
    std::string state = read_text(folder + "/device/state");  // SCSI and NVMe have this.
    return read_number(folder + "/size") == 0 || state.ends_with("offline") || state == "dead";
}

std::vector<Disk> find_disks(const std::string& folder, const std::string& nodes) {
    std::vector<Disk> disks;
    std::vector<std::string> own_names;
    for (const std::string& name : names_in(folder)) {
        if (auto disk = open_disk(name, std::string(folder).append("/").append(name),
                                  std::string(nodes).append("/").append(name))) {
            own_names.push_back(own_name(disk->folder));
            disks.push_back(std::move(*disk));
        }
    }

    // A disk without a name of its own is known by where it is plugged in.
    for (size_t index = 0; index < disks.size(); ++index) {
        std::string name = own_names[index];
        if (name.empty() || std::ranges::count(own_names, name) > 1)
            name += resolved(disks[index].folder + "/device");
        disks[index].unit.identity = hash(name);
    }
    std::ranges::sort(disks, {}, [](const Disk& disk) { return disk.unit.identity; });

    for (; disks.size() > block::max_units; disks.pop_back())
        log("{} is left out: only {} disks are served", disks.back().name, block::max_units);
    return disks;
}

}  // namespace cairn::agent
