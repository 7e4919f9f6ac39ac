// What a guest's vCPUs share.
#pragma once

#include "vmm/assigned/function.hpp"
#include "vmm/backend/device.hpp"
#include "vmm/bios/bios.hpp"
#include "vmm/cpu/paravirtual_clock.hpp"
#include "vmm/host.hpp"
#include "vmm/lock.hpp"
#include "vmm/serial_link.hpp"
#include "vmm/trust/device.hpp"
#include "vmm/virtio/disk.hpp"
#include "vmm/virtio/entropy.hpp"
#include "vmm/virtio/nic.hpp"

namespace cairn::vmm {

/// A process holds one at a time. Machine time, which the devices keep, is the host's TSC less its
/// value at the start.
///
/// One lock covers all of this and the log. A handler holds it from enter() to leave(), and never
/// while it sleeps. vCPU 0 gets the signals of the console, the services and root, so it answers
/// them in whatever state it is.
class Machine {
public:
    /// There is a channel for each serial port. All three arguments outlive the machine.
    Machine(const GuestStart& start, const GuestControl& control, ConsoleChannel* channels);

    /// Attaches the disks, and waits until blksvc has told of each. Returns false if any is
    /// missing, and the guest must then not run.
    [[nodiscard]] bool attach_disks(std::span<const GuestDisk> grants);

    /// In the order of the guest's disks.
    std::span<Drive* const> drives() const { return {disks_, disk_count_}; }

    /// For a guest without a kernel, once its disks are attached.
    void attach_bios(Region storage);
    bios::Bios* bios() const { return bios_; }

    void attach_nics(std::span<const GuestNic> grants);
    void attach_trust(const GuestStart& start);
    Result<void> attach_backend(const GuestBackend& grant);

    /// Returns false, and logs why, if the BARs do not fit.
    [[nodiscard]] bool attach_functions(std::span<const GuestFunction> grants);

    /// Fills the guest's address space, once all devices are attached.
    Result<void> map_memory(Region ram) const;

    bool is_shared() const { return equipment.cpu_count > 1; }

    /// A bit for each other vCPU of the guest that lives on this one's CPU.
    u64 neighbours(unsigned cpu) const;

    /// Both do nothing unless the machine is shared. leave() wakes or recalls each other vCPU that
    /// the chipset has marked as changed, and returns a bit for each.
    void enter();
    u64 leave(unsigned cpu);

    /// The host TSC value at a machine time; `never` stays `never`.
    u64 host_tsc_at(u64 time) const {
        return time < never - origin.host_tsc ? origin.host_tsc + time : never;
    }

    static u64 time();

    /// Does what a change of the chipset asks of the outside world.
    void serve() {
        if (PowerRequest request = chipset.power_request(); request != PowerRequest::none)
            stop(request == PowerRequest::reset ? Ending::reboot : Ending::powered_off);
        com1_.serve();
        if (com2_)
            com2_->serve();
        if (batch_deadline_ != never)
            advance_batches();
    }

    /// The host TSC value at which serve() is due in any case, or `never`.
    u64 deadline() const {
        return std::min({com1_.deadline(), com2_ ? com2_->deadline() : never, batch_deadline_});
    }

    /// Due with what each wait of vCPU 0 gives. The VMM's own badge stands for blksvc's and
    /// netsvc's, except where that would cost the guest an interrupt.
    void answer_signals(u64 badges);

    /// Leaves badges for the next answer_signals(). Only vCPU 0 calls either, so this needs no
    /// lock.
    void defer_signals(u64 badges) { deferred_badges_ |= badges; }

    /// Due when a vCPU halts, before serve().
    void note_halt() {
        for_each_sender([](auto& sender) { sender.note_halt(); });
    }

    /// Passes on the serial ports' output without waiting for more.
    void flush();

    /// While this holds, no vCPU may run. All are marked as changed when it begins or ends.
    bool is_paused() const { return ending_ || chipset.serial_output_full(); }

    /// Pauses the guest for good. The first reason counts.
    void stop(Ending ending);

    /// Ends a stopped guest, if its last words have reached the console.
    void end_if_due();

    /// A kick ends a vCPU's halt, or else its next one. There may be no such vCPU.
    void kick(u64 cpu);
    bool take_kick(unsigned cpu) { return std::exchange(kicked_, kicked_ & ~bit(cpu)) & bit(cpu); }

    const platform::Equipment equipment;
    GuestMemory memory;
    const TimeOrigin origin;
    Chipset chipset;
    ParavirtualClock clock;

private:
    /// The devices that batch what the guest sends to a service.
    void for_each_sender(auto visit) {
        for (virtio::Disk* disk : std::span(virtio_disks_, virtio_disk_count_))
            visit(*disk);
        for (virtio::Nic* nic : std::span(nics_, nic_count_))
            visit(*nic);
        if (trust_)
            visit(*trust_);
    }

    void advance_batches();

    SerialLink com1_;
    std::optional<SerialLink> com2_;
    const GuestControl& control_;
    std::span<const u16> hosts_;
    u64 button_presses_ = 0;
    u64 kicked_ = 0;
    u64 deferred_badges_ = 0;
    u64 batch_deadline_ = never;  ///< No later than any sender's.
    std::optional<Ending> ending_;
    Lock<host::LockSemaphore> lock_;
    unsigned disk_count_ = 0, virtio_disk_count_ = 0, nic_count_ = 0, function_count_ = 0;

    /// Each lives in its grant's storage.
    Drive* disks_[max_guest_disks] = {};
    virtio::Disk* virtio_disks_[max_guest_disks] = {};
    virtio::Nic* nics_[max_guest_nics] = {};
    assigned::Function* functions_[max_guest_functions] = {};
    trust::Device* trust_ = nullptr;
    bios::Bios* bios_ = nullptr;
    Backend* backend_ = nullptr;
    virtio::Entropy entropy_{memory};
};

}  // namespace cairn::vmm
