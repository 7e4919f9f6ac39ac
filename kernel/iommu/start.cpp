// Finding the IOMMUs and turning them on.
#include "kernel/base/log.hpp"
#include "kernel/iommu/iommus.hpp"
#include "kernel/memory/kernel_space.hpp"

#include <algorithm>
#include <bit>
#include <cairn/multiboot2.hpp>

namespace cairn::kernel::iommu {

void Iommus::create_units(Bytes mcfg) {
    for (unsigned index = 0; index < topology_.units.count; ++index) {
        const Topology::Unit& description = topology_.units.items[index];
        Unit* sibling = nullptr;
        for (unsigned other = 0; other < index && !sibling; ++other)
            if (topology_.units.items[other].function >> 16 == description.function >> 16)
                sibling = units_[other];
        Unit* unit = kind_ == Iommu::vt_d ? create_vt_d(description, sibling)
                                          : create_amd_vi(topology_, index, sibling, mcfg);
        registers_[index] = {description.registers.value, unit->abilities().register_size};
        found_[index] = unit;
        units_[index] = unit->abilities().usable ? unit : nullptr;
    }
}

/// What all units can do.
void Iommus::choose_format() {
    format_ = kind_ == Iommu::vt_d ? PageFormat::vt_d() : PageFormat::amd_vi();
    for (const Unit* unit : units_) {
        if (!unit)
            continue;
        const Unit::Abilities& can = unit->abilities();
        format_.largest_level = std::min(format_.largest_level, can.largest_level);
        format_.top_level = can.four_levels ? format_.top_level : 2;
        format_.write_back = can.forces_snooping ? format_.write_back : 0;
        format_.publish = can.snoops_tables ? format_.publish : write_back;
        page_limit_ = std::min(page_limit_, bit(can.address_bits) / page_size);
        tag_count_ = std::min(tag_count_, can.tag_count);
        misses_new_entries_ |= can.misses_new_entries;
        remaps_interrupts_ &= can.remaps_interrupts;
    }
}

void Iommus::build_homes(Bytes information) {
    for (Topology::Region& region : std::span(topology_.regions.items, topology_.regions.count)) {
        u64 base = region.first_page * page_size, end = region.end_page * page_size;
        bool is_sound = region.end_page <= page_limit_;
        multiboot2::for_each_memory_range(information, [&](const multiboot2::MemoryRange& ram) {
            is_sound &= ram.type != ram.available || ram.base >= end || ram.base + ram.size <= base;
        });
        if (!is_sound) {
            log("ignoring the firmware's DMA region at ", Hex{base},
                ", which is free RAM or out of reach; update the firmware");
            region.devices = {1, 0};
        }
    }

    PagePool& pool = kernel_space::pool();
    auto* quota = new (kernel_space::allocate(sizeof(Quota))) Quota(pool, pool.free_pages());
    for (const Topology::Region& region : topology_.regions) {
        for (u64 device = region.devices.first; device <= region.devices.last; ++device) {
            Source source = source_of(Device(device));
            if (!source.unit)
                continue;
            u64 regions = regions_of(Device(device));
            DmaSpace* home = home_for(regions);
            if (!home) {
                home = new (kernel_space::allocate(sizeof(DmaSpace))) DmaSpace(*quota, this);
                home->home_of_ = regions;
                if (!furnish(*home, regions))
                    panic("the firmware's DMA regions need more than the IOMMU or the pool has");
            }
            move(source, nullptr, home);
        }
    }
}

bool Iommus::discover(const Firmware& firmware) {
    if (firmware.dmar.empty() && firmware.ivrs.empty())
        return false;
    kind_ = firmware.dmar.empty() ? Iommu::amd_vi : Iommu::vt_d;
    if (kind_ == Iommu::vt_d ? !topology_.read_dmar(firmware.dmar, firmware.mcfg)
                             : !topology_.read_ivrs(firmware.ivrs)) {
        for (unsigned index = 0; const Topology::Unit& unit : topology_.units)
            registers_[index++] = {unit.registers.value, unit.size};
        log("the firmware's table of IOMMUs is damaged or too long; update the firmware");
        return false;
    }

    // An I/O APIC that the table leaves out would have all its interrupts blocked.
    remaps_interrupts_ = topology_.allows_remapping && topology_.units.count;
    for (u8 id : firmware.io_apic_ids)
        remaps_interrupts_ &= std::ranges::count(topology_.io_apics, id, &Topology::IoApic::id) > 0;
    if (!remaps_interrupts_ && topology_.allows_remapping)
        log("the firmware's table of IOMMUs misses or misnames an I/O APIC; update the firmware");
    create_units(firmware.mcfg);
    choose_format();
    build_homes(firmware.information);
    auto serves_x2apic = [](const Unit* unit) { return unit && unit->abilities().serves_x2apic; };
    return remaps_interrupts_ && topology_.allows_x2apic &&
           std::all_of(units_, units_ + topology_.units.count, serves_x2apic);
}

Iommu Iommus::start(u64 tsc_hz, bool x2apic, InterruptMessage on_fault) {
    constexpr u64 patience_in_seconds = 2;
    Unit::Setup setup{patience_in_seconds * tsc_hz, remaps_interrupts_, x2apic, on_fault};
    const char* name = kind_ == Iommu::vt_d ? "VT-d" : "AMD-Vi";
    Iommu found = Iommu::absent;
    for (unsigned index = 0; index < topology_.units.count; ++index) {
        Hex address{registers_[index].base};
        if (!found_[index] || !found_[index]->start(setup)) {
            log(name, " at ", address, units_[index] ? " does not answer" : " cannot be used",
                ", so its devices are not confined");
            units_[index] = nullptr;
            continue;
        }
        found = kind_;
        log(name, " at ", address, ": ", u64(std::countr_zero(page_limit_ * page_size)),
            "-bit addresses, interrupts ", remaps_interrupts_ ? "remapped" : "not remapped");
    }
    if (found == Iommu::absent) {
        log("no IOMMU, so devices are not confined");
        remaps_interrupts_ = false;
    }
    return found;
}

}  // namespace cairn::kernel::iommu
