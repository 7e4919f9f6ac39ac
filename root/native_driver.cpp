#include "root/native_driver.hpp"

namespace cairn::root {
namespace {

// The driver's memory space.
constexpr u64 dma_address = 0x5000'0000, bar_area = u64{1} << 40;

}  // namespace

Result<void, Refusal> NativeDriver::open(bool allows_no_iommu, u64 table_pages) {
    allows_no_iommu_ = allows_no_iommu;
    TRY(holding_.claim(allows_no_iommu));
    if (auto created = create_lasting_parts(table_pages); !created)
        return Refusal("device {}: {}", pci_name(function().entry.device),
                       explain(created.error()));
    if (function().control.message_count())
        message_ =
            TRY(holding_.route(function(), service_.process(), service_.wakeup(), interrupt_badge));
    return {};
}

Result<void> NativeDriver::create_lasting_parts(u64 table_pages) {
    dma_ = TRY(memory_.take(DriverStart::dma_size));
    TRY(holding_.confine(table_pages));
    TRY(allow(dma_));
    if (auto address = function().control.table_address()) {
        table_ =
            reinterpret_cast<volatile u32*>(map_registers({*address, sizeof(pci::msix::Entry)}));
        if (!table_)
            return Error::no_memory;
    }
    return {};
}

Result<void> NativeDriver::serve(const DriverClient& client) {
    return allow(module_.serves == Protocol::net ? client.channel : client.windows);
}

Result<void> NativeDriver::allow(PhysicalRange pages) const {
    return allow({Space::physical, pages.base / page_size, pages.size / page_size}, pages);
}

Result<void> NativeDriver::allow(Range source, PhysicalRange pages) const {
    service_.process().audit("dma", pages.base, pages.size, read_write);
    return holding_.allow(source, pages.base);
}

Result<void> NativeDriver::furnish(ServiceStart common, const std::optional<DriverClient>& client) {
    Process& process = service_.process();
    const pci::Entry& entry = function().entry;
    DriverStart& start = *TRY(process.map_start_info<DriverStart>());
    start = {.service = common,
             .device = entry.device,
             .vendor_id = entry.vendor_id,
             .device_id = entry.device_id,
             .vectors = message_.has_value(),
             .was_reset = holding_.was_reset(),
             .allows_no_iommu = allows_no_iommu_,
             .dma = {{dma_address, dma_.size}, dma_.base}};
    TRY(process.map_shared(dma_address, dma_, read_write));
    TRY(map_bars(process, function().bars, bar_area, start.bars));
    if (module_.serves == Protocol::net)
        start.channel_device_address = client->channel.base;

    function().control.start(message_, table_);
    for (size_t offset = 0; offset < sizeof(start.configuration); offset += sizeof(u32))
        std::ranges::copy(
            std::bit_cast<std::array<u8, 4>>(holding_.space().read32(entry.device, u16(offset))),
            start.configuration + offset);
    return {};
}

}  // namespace cairn::root
