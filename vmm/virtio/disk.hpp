// virtio-blk (Virtio 1.2, section 5.2).
#pragma once

#include "vmm/batching.hpp"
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
    Disk(GuestMemory& memory, const GuestDisk& grant, unsigned number, u64 tsc_hz);

    Presence connect() override;
    bool is_idle() const override { return Drive::is_idle(); }

    /// The host TSC value at which advance() is due, or `never`. When it moves forward, the disk
    /// wakes vCPU 0.
    u64 deadline() const { return batching_.deadline(); }
    void advance(u64 now);

    /// A guest that halts may be waiting for what it has asked for.
    void note_halt() {
        if (batching_.is_on())
            return end_stream();
        batching_.note_halt(0);
    }

private:
    friend JobRunner;
    using Device::memory_;
    using JobRunner::advance;

    u64 read_device_configuration(u32 offset, unsigned size) override;
    void serve(unsigned queue) override;
    void abandon() override;
    u32 gather();
    void end_stream();
    void resume_notifications();

    u8 next_job();
    bool decode(DiskRequest& job);
    bool decode_range(DiskRequest& job, Operation operation);
    void conclude(u8 number);
    void show_results() { publish(0); }

    /// A driver that cannot flush relies on each write being stable (section 5.2.6.2).
    bool writes_through() const { return !has_accepted(disk::feature::flush); }

    char serial_[disk::serial_size] = {};
    Stack unused_;
    Batching batching_;
    u32 taken_ = 0;  ///< Chains, since polling began or last looked.
};

static_assert(sizeof(Disk) <= GuestDisk::storage_size);

}  // namespace cairn::vmm::virtio
