#include "vmm/machine.hpp"

#include "lib/log.hpp"
#include "vmm/ahci/controller.hpp"
#include <new>

namespace cairn::vmm {
namespace {

static_assert(platform::max_cpus == max_vcpus);
static_assert(platform::slot::disks + max_guest_disks <= platform::slot::nics &&
              platform::slot::nics + max_guest_nics <= platform::slot::trust &&
              platform::slot::assigned + max_guest_functions <= pci::slot_count);

u64 tsc_at_start, latest_tsc;

TimeOrigin start_time(const GuestStart& start) {
    latest_tsc = tsc_at_start = host::now();
    u64 cycles = tsc_at_start - start.unix_tsc;
    u64 seconds = start.unix_seconds + cycles / start.tsc_hz;
    u64 nanoseconds = cycles % start.tsc_hz * nanoseconds_per_second / start.tsc_hz;
    return {start.tsc_hz, tsc_at_start, seconds, u32(nanoseconds)};
}

}  // namespace

Machine::Machine(const GuestStart& start, const GuestControl& control, ConsoleChannel* channels)
    : equipment{start.cpu_count, start.manages != 0, assigned::high_window(start)},
      memory(start.ram.bytes(), platform::device_hole), origin(start_time(start)),
      chipset({time, start.tsc_hz}, origin.unix_seconds, equipment),
      clock(memory, origin, equipment.cpu_count),
      com1_(chipset, Com::first, start.backend.is_present() ? channels[0].log : channels[0].output,
            channels[0].input, start.tsc_hz),
      control_(control), hosts_(start.host_cpu, start.cpu_count) {
    if (equipment.has_com2)
        com2_.emplace(chipset, Com::second, channels[1].output, channels[1].input, start.tsc_hz);
    if (start.has_seed)
        chipset.pci().attach(platform::slot::entropy, entropy_);
}

bool Machine::attach_disks(std::span<const GuestDisk> grants) {
    ahci::Controller* controller = nullptr;
    for (const GuestDisk& grant : grants) {
        unsigned number = disk_count_++;
        if (grant.bus == DiskBus::ahci) {
            if (!controller)
                controller = &ahci::Controller::create_beside_port(grant);
            disks_[number] = &controller->add_port(memory, grant, number);
        } else {
            auto* disk = new (grant.storage.bytes().data())
                virtio::Disk(memory, grant, number, origin.tsc_hz);
            chipset.pci().attach(platform::slot::disks + number, *disk);
            disks_[number] = virtio_disks_[virtio_disk_count_++] = disk;
        }
    }
    if (controller)
        chipset.pci().attach(platform::slot::ahci, *controller);

    bool has_all = true;
    for (Drive* drive : drives()) {
        Drive::Presence presence;
        while ((presence = drive->connect()) == Drive::Presence::awaited)
            host::wait(0, never);
        has_all &= presence == Drive::Presence::present;
    }
    return has_all;
}

void Machine::attach_bios(Region storage) {
    bios_ = new (storage.bytes().data())
        bios::Bios(memory, chipset, com1_, drives(), equipment, origin.tsc_hz);
}

void Machine::attach_nics(std::span<const GuestNic> grants) {
    for (const GuestNic& grant : grants) {
        auto* nic = new (grant.storage.bytes().data())
            virtio::Nic(memory, grant, nic_count_, origin.tsc_hz);
        chipset.pci().attach(platform::slot::nics + nic_count_, *nic);
        nics_[nic_count_++] = nic;
    }
}

void Machine::attach_trust(const GuestStart& start) {
    trust_ = new (start.trust.storage.bytes().data()) trust::Device(memory, start);
    chipset.pci().attach(platform::slot::trust, *trust_);
}

Result<void> Machine::attach_backend(const GuestBackend& grant) {
    backend_ = new (grant.storage.bytes().data()) Backend(*this, grant);
    chipset.pci().attach(platform::slot::backend, *backend_);
    return backend_->map_memory();
}

bool Machine::attach_functions(std::span<const GuestFunction> grants) {
    for (const GuestFunction& grant : grants) {
        auto* function =
            new (grant.storage.bytes().data()) assigned::Function(grant, function_count_);
        if (!chipset.pci().attach(platform::slot::assigned + function_count_, *function)) {
            log("the BARs of assigned function {} do not fit below 4 GiB; give the guest fewer "
                "functions",
                function_count_);
            return false;
        }
        functions_[function_count_++] = function;
    }
    return true;
}

Result<void> Machine::map_memory(Region ram) const {
    if (trust_)
        return trust_->map_memory();
    constexpr Rights all = Rights::read | Rights::write | Rights::execute;
    TRY(host::map({ram.address, memory.low_size()}, {0}, all));
    return host::map({ram.address + memory.low_size(), memory.high_size()}, GuestMemory::high_start,
                     all);
}

u64 Machine::neighbours(unsigned cpu) const {
    u64 found = 0;
    for (unsigned other = 0; other < hosts_.size(); ++other)
        found |= other != cpu && hosts_[other] == hosts_[cpu] ? bit(other) : 0;
    return found;
}

void Machine::enter() {
    if (is_shared())
        lock_.lock();
}

u64 Machine::leave(unsigned cpu) {
    if (!is_shared())
        return 0;
    u64 changed = chipset.take_changed() & ~bit(cpu);
    lock_.unlock();
    for_each_bit(changed, host::wake);
    return changed;
}

/// RDTSC is not ordered by the lock, and two CPUs' counters may differ by a few cycles.
u64 Machine::time() {
    latest_tsc = std::max(latest_tsc, host::now());
    return latest_tsc - tsc_at_start;
}

void Machine::answer_signals(u64 badges) {
    badges |= std::exchange(deferred_badges_, 0);
    if (backend_ && (badges & (bit(root_badge) | bit(block_badge) | bit(net_badge))))
        backend_->answer_signal();
    if (badges & (bit(host::own_badge) | bit(block_badge))) {
        for (Drive* drive : drives())
            drive->answer_signal();
    }
    if (badges & (bit(host::own_badge) | bit(net_badge))) {
        for (virtio::Nic* nic : std::span(nics_, nic_count_))
            nic->answer_signal();
        if (trust_ && (badges & bit(net_badge)))
            trust_->answer_signal();
        for_each_sender(
            [&](auto& sender) { batch_deadline_ = std::min(batch_deadline_, sender.deadline()); });
    }
    badges &= ~(bit(host::own_badge) | bit(block_badge) | bit(net_badge));
    if (!badges)
        return;
    for (assigned::Function* function : std::span(functions_, function_count_))
        function->answer_signals(badges);
    if (badges % bit(first_function_badge) == 0)
        return;
    com1_.exchange();
    if (com2_)
        com2_->exchange();
    if (u64 presses = control_.button_presses; std::exchange(button_presses_, presses) != presses)
        chipset.press_power_button();
}

[[gnu::noinline]] void Machine::advance_batches() {
    u64 now = host::now();
    batch_deadline_ = never;
    for_each_sender([&](auto& sender) {
        sender.advance(now);
        batch_deadline_ = std::min(batch_deadline_, sender.deadline());
    });
}

void Machine::flush() {
    com1_.flush();
    if (com2_)
        com2_->flush();
}

[[gnu::cold, gnu::noinline]] void Machine::stop(Ending ending) {
    if (ending_)
        return;
    ending_ = ending;
    chipset.mark_all();
}

/// COM2 is not waited for: the console may be busy with a command that waits for this very end.
void Machine::end_if_due() {
    if (ending_ && !com1_.has_source() && chipset.serial_output(Com::first).empty())
        host::end(*ending_);
}

void Machine::kick(u64 cpu) {
    if (cpu >= equipment.cpu_count)
        return;
    kicked_ |= bit(cpu);
    chipset.mark(unsigned(cpu));
}

}  // namespace cairn::vmm
