#pragma once

#include "kernel/iommu/dma_space.hpp"
#include "kernel/iommu/unit.hpp"

#include <cairn/boot_info.hpp>

namespace cairn::kernel::iommu {

/// All of the machine's IOMMUs, and which device addresses which space. They share one format of
/// page tables, so that a space can serve devices behind several. Needs the kernel lock.
///
/// A device that is not assigned reaches nothing but its reserved regions, through a space of the
/// kernel's: its home.
class Iommus {
public:
    struct Firmware {
        Bytes dmar, ivrs, mcfg;
        Bytes information;  ///< The boot loader's, for its map of the RAM.
        std::span<const u8> io_apic_ids;
    };

    /// Finds the units and builds their tables. Says whether x2APIC mode suits the machine.
    bool discover(const Firmware& firmware);

    /// Takes over all units that can be used, and logs them. Says of what kind they are.
    Iommu start(u64 tsc_hz, bool x2apic, InterruptMessage on_fault);

    /// Also of the units that are not used.
    std::span<const PhysicalRange> registers() const { return {registers_, topology_.units.count}; }
    bool remaps_interrupts() const { return remaps_interrupts_; }

    const auto& regions() const { return topology_.regions; }
    u64 regions_of(Device device) const;
    Source source_of(Device device) const;

    /// With no target the device goes home.
    Result<void> assign(Device device, DmaSpace* target);

    /// The IOMMUs' part of a shootdown.
    void flush_stale_spaces();

    /// These have a unit only if that remaps interrupts.
    Source source_of_messages(Device device) const;
    Source source_of_io_apic(u8 id) const;

    Result<Fault> take_fault();

private:
    friend DmaSpace;

    struct Assignment : List<Assignment>::Link {
        Assignment(Device which, Source from, DmaSpace& to)
            : device(which), source(from), space(to) {}

        Device device;
        Source source;
        DmaSpace& space;
    };

    void create_units(Bytes mcfg);
    void choose_format();
    void build_homes(Bytes information);

    DmaSpace* home_for(u64 regions) const;
    Assignment* find(auto matches) const;
    Result<void> furnish(DmaSpace& space, u64 regions);
    void tidy(DmaSpace& space);
    static void move(Source source, const DmaSpace* from, DmaSpace* to);

    Iommu kind_ = Iommu::absent;
    Topology topology_;
    Unit* found_[Topology::max_units] = {};
    Unit* units_[Topology::max_units] = {};  ///< Null for those that are not used.
    PhysicalRange registers_[Topology::max_units] = {};
    PageFormat format_{};
    u64 page_limit_ = bit(36);
    bool remaps_interrupts_ = false, misses_new_entries_ = false, has_stale_spaces_ = false;

    DmaSpace* tagged_[256] = {};  ///< Tag 0 is the hardware's own in caching mode.
    u32 tag_count_ = std::size(tagged_);
    List<Assignment> assignments_;
    unsigned last_to_fault_ = 0;
};

/// Null if the machine has none that works.
inline constinit Iommus* iommus = nullptr;

}  // namespace cairn::kernel::iommu
