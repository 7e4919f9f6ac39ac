// virtio-blk (Virtio 1.2, section 5.2).
#pragma once

#include "vmm/disk/runner.hpp"
#include "vmm/virtio/device.hpp"
#include "vmm/virtio/disk_layouts.hpp"

namespace cairn::vmm::virtio {

struct DiskRequest : DiskJob {
    u32 filled;  ///< How many bytes of data the guest gets if all goes well.
    Chain data;
};

/// One more than can be under way, to take the next chain into.
inline constexpr u8 disk_job_count = max_queue_size + 1;

/// Each of the guest's requests is one job.
class Disk final : public Device, public JobRunner<Disk, DiskRequest, disk_job_count> {
public:
    /// `number` counts the guest's disks.
    Disk(GuestMemory& memory, const GuestDisk& grant, unsigned number);

    Presence connect() override;
    bool is_idle() const override { return Drive::is_idle(); }

private:
    friend JobRunner;
    using Device::memory_;

    u64 read_device_configuration(u32 offset, unsigned size) override;
    void serve(unsigned queue) override;
    void abandon() override;

    u8 next_job();
    bool decode(DiskRequest& job);
    bool decode_range(DiskRequest& job, Operation operation);
    void conclude(u8 number);
    void show_results() { publish(0); }

    /// A driver that cannot flush relies on each write being stable (section 5.2.6.2).
    bool writes_through() const { return !has_accepted(disk::feature::flush); }

    char serial_[disk::serial_size] = {};
    Stack unused_;
};

static_assert(sizeof(Disk) <= GuestDisk::storage_size);

}  // namespace cairn::vmm::virtio
