#include "root/devices.hpp"

namespace cairn::root {
namespace {

constexpr u64 fault_interval_ms = 5000, storm_pause_ms = 100;
constexpr unsigned faults_per_interval = 10, faults_per_round = 64;

std::optional<DeviceSource> source_of(Device device) {
    auto source = machine_domain.query_device(device);
    return source ? std::optional(*source) : std::nullopt;
}

/// Scans the buses once, since each probe of an empty slot is slow, and grows the list as it goes.
std::span<pci::Entry> list_functions(Memory& memory, pci::ConfigSpace& space) {
    PhysicalRange room{};
    std::span<pci::Entry> entries;
    pci::for_each_function(space, [&](const pci::Function& function) {
        // One for which the firmware has reserved memory is meant to go on using that.
        if (auto source = source_of(function.device); !source || !source->regions)
            pci::stop_firmware_dma(space, function);
        if (entries.size_bytes() + sizeof(pci::Entry) > room.size) {
            PhysicalRange larger = must(memory.take(2 * room.size + 1), "list the devices");
            std::ranges::copy(Memory::view(room), Memory::view(larger).begin());
            memory.give_back(std::exchange(room, larger));
        }
        entries = {&view_as<pci::Entry>(room), entries.size() + 1};
        entries.back() = {function};
    });
    return entries;
}

std::string_view describe_request(DeviceFault::Kind kind) {
    switch (kind) {
    case DeviceFault::Kind::read: return "DMA read";
    case DeviceFault::Kind::write: return "DMA write";
    case DeviceFault::Kind::interrupt: return "interrupt";
    case DeviceFault::Kind::other: break;
    }
    return "request";
}

}  // namespace

Devices::Devices(Memory& memory)
    : inventory_(access_,
                 {has_iommu(), boot_info().remaps_interrupts != 0, access_.has_ecam(), source_of,
                  boot_info().console.uart, boot_info().console.screen},
                 list_functions(memory, access_)) {
    if (has_iommu())
        must(events.bind_interrupt(machine_domain, fault_interrupt, 0, {}), "hear of DMA faults");
}

void Devices::describe(SystemStatus& status) const {
    status.device_count = u32(inventory_.all().size());
    for (size_t index = 0; index < std::min(inventory_.all().size(), max_listed_devices); ++index) {
        const pci::Entry& entry = inventory_.all()[index];
        status.devices[index] = {entry.device,
                                 entry.vendor_id,
                                 entry.device_id,
                                 entry.class_code,
                                 entry.group,
                                 u8(entry.owner ? entry.owner->component : 0),
                                 inventory_.obstacle(entry)};
    }
}

u64 Devices::report_faults() {
    if (!has_iommu())
        return never;
    if (now_ms() < next_read_)
        return next_read_;
    if (now_ms() >= quiet_until_) {
        faults_logged_ = 0;
        if (u64 hidden = std::exchange(faults_hidden_, 0))
            log("the IOMMU has blocked at least {} more requests", hidden);
    }
    for (unsigned count = 0; count < faults_per_round; ++count) {
        auto fault = machine_domain.read_fault();
        if (!fault)
            return faults_hidden_ ? quiet_until_ : never;
        if (faults_logged_ == 0)
            quiet_until_ = now_ms() + fault_interval_ms;
        faults_hidden_ += fault->what.missed + (faults_logged_ == faults_per_interval);
        if (faults_logged_ == faults_per_interval) {
            next_read_ = now_ms() + storm_pause_ms;  // Unread, the IOMMU does not wake root again.
            continue;
        }
        ++faults_logged_;
        Device device = fault->what.device;
        auto sender = std::ranges::find_if(inventory_.all(), [&](const pci::Entry& entry) {
            return entry.owner && (entry.device == device || entry.requester == device);
        });
        log("device {} ({}): blocked {} at {:#x} (reason {})", pci_name(device),
            sender == inventory_.all().end() ? "no driver" : sender->owner->title().view(),
            describe_request(fault->what.kind), fault->address, fault->what.reason);
    }
    return next_read_;
}

}  // namespace cairn::root
