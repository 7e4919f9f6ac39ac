// Assigning devices to spaces.
#include "kernel/iommu/iommus.hpp"

#include <algorithm>
#include <bit>

namespace cairn::kernel::iommu {

DmaSpace::DmaSpace(Quota& quota, Iommus* owner)
    : MappedSpace(quota, owner ? owner->page_limit_ : guest_limit / page_size,
                  owner ? owner->format_ : PageFormat{}),
      owner_(owner) {}

Result<u64> DmaSpace::admit(u64 base, u64 count, const Resource& resource) const {
    return owner_ ? MappedSpace::admit(base, count, resource) : Error::unsupported;
}

void DmaSpace::note_change(bool only_added) {
    if (tag_ && (!only_added || owner_->misses_new_entries_))
        is_stale_ = owner_->has_stale_spaces_ = true;
}

Iommus::Assignment* Iommus::find(auto matches) const {
    Assignment* found = nullptr;
    assignments_.for_each([&](Assignment& any) { found = matches(any) ? &any : found; });
    return found;
}

void DmaSpace::close() {
    is_closed_ = true;
    while (tag_) {
        auto* assignment = owner_->find([&](auto& any) { return &any.space == this; });
        ASSERT(owner_->assign(assignment->device, nullptr));
    }
}

void Iommus::flush_stale_spaces() {
    if (!std::exchange(has_stale_spaces_, false))
        return;
    assignments_.for_each([](Assignment& any) {
        if (any.space.is_stale_)
            any.source.unit->flush(any.space.tag_);
    });
    assignments_.for_each([](Assignment& any) { any.space.is_stale_ = false; });
}

Source Iommus::source_of(Device device) const {
    Source source;
    for (const Topology::Scope& scope : topology_.scopes)
        if (scope.devices.contains(device))
            source = {units_[scope.unit], scope.alias.value_or(device)};
    return source;
}

Source Iommus::source_of_messages(Device device) const {
    return remaps_interrupts_ ? source_of(device) : Source{};
}

Source Iommus::source_of_io_apic(u8 id) const {
    for (const Topology::IoApic& io_apic : topology_.io_apics)
        if (io_apic.id == id && remaps_interrupts_)
            return {units_[io_apic.unit], io_apic.requester};
    return {};
}

/// Devices with one requester ID have one space, and so they all have each other's regions.
u64 Iommus::regions_of(Device device) const {
    Device requester = source_of(device).requester;
    u64 regions = 0;
    for (unsigned index = 0; index < topology_.regions.count; ++index) {
        Devices users = topology_.regions.items[index].devices;
        auto has_twin = [&](const Topology::Scope& scope) {
            return scope.alias == requester && std::max(users.first, scope.devices.first) <=
                                                   std::min(users.last, scope.devices.last);
        };
        if (users.contains(device) || users.contains(requester) ||
            std::ranges::any_of(topology_.scopes, has_twin))
            regions |= bit(index);
    }
    return regions;
}

DmaSpace* Iommus::home_for(u64 regions) const {
    for (DmaSpace* space : tagged_)
        if (regions && space && space->home_of_ == regions)
            return space;
    return nullptr;
}

/// Gives a space what a device needs: top tables, a tag and reserved regions.
Result<void> Iommus::furnish(DmaSpace& space, u64 regions) {
    TRY(space.table().prepare());
    if (format_.top_level == 2 && !space.fourth_level_) {
        space.fourth_level_ = TRY(Page<PageTable::Table>::allocate(space.quota()));
        space.fourth_level_->entries[0] = space.table().root().value | format_.table;
        write_back(&*space.fourth_level_, page_size);
    }
    if (!space.tag_) {
        DmaSpace** unused = std::find(tagged_ + 1, tagged_ + tag_count_, nullptr);
        if (unused == tagged_ + tag_count_)
            return Error::no_memory;
        *unused = &space;
        space.tag_ = u16(unused - tagged_);
    }

    for (; regions; regions &= regions - 1) {
        const Topology::Region& region = topology_.regions.items[std::countr_zero(regions)];
        for (u64 page = region.first_page; page < region.end_page;) {
            Range* range = space.first(page, region.end_page);
            if (range && !range->resource().pinned)
                return Error::occupied;
            if (u64 end = range ? range->base() : region.end_page; end > page)
                range = TRY(space.add(page, end - page,
                                      {.first = page, .rights = region.rights, .pinned = true}));
            page = range->limit();
        }
    }
    return {};
}

/// Takes from a space what none of its devices needs.
void Iommus::tidy(DmaSpace& space) {
    u64 needed = 0;
    assignments_.for_each(
        [&](Assignment& any) { needed |= &any.space == &space ? regions_of(any.device) : 0; });
    auto is_needed = [&](const Range& range) {
        for (u64 rest = needed; rest; rest &= rest - 1) {
            const Topology::Region& region = topology_.regions.items[std::countr_zero(rest)];
            if (range.base() < region.end_page && region.first_page < range.limit())
                return true;
        }
        return false;
    };
    for (const Topology::Region& region : topology_.regions) {
        for (u64 page = region.first_page; page < region.end_page;) {
            Range* range = space.first(page, region.end_page);
            page = range ? range->limit() : region.end_page;
            if (range && range->resource().pinned && !is_needed(*range))
                range->dismantle();
        }
    }
    if (!find([&](Assignment& any) { return &any.space == &space; }))
        tagged_[std::exchange(space.tag_, 0)] = nullptr;
}

/// A unit forgets a tag whenever a device leaves it, so a tag with no devices is cached nowhere.
void Iommus::move(Source source, const DmaSpace* from, DmaSpace* to) {
    Context context{};
    if (to) {
        Physical root = to->table().root();
        context = {root, to->fourth_level_ ? to->fourth_level_.physical() : root, to->tag_};
    }
    source.unit->attach(u16(source.requester), to ? &context : nullptr);
    source.unit->flush(from ? from->tag_ : 0);
    if (to)
        source.unit->flush(to->tag_);
}

Result<void> Iommus::assign(Device device, DmaSpace* target) {
    Source source = source_of(device);
    if (!source.unit)
        return Error::unsupported;
    if (target && target->is_closed_)
        return Error::bad_capability;
    Assignment* old = find([&](auto& any) { return any.device == device; });

    // The unit cannot tell devices with one requester ID apart, so the last to leave takes it home.
    Assignment* twin =
        find([&](auto& any) { return &any != old && any.source.requester == source.requester; });
    if (twin && target && target != &twin->space)
        return Error::occupied;

    u64 regions = regions_of(device);
    if (target) {
        auto furnished = furnish(*target, regions);
        auto fresh = furnished ? target->quota().create<Assignment>(device, source, *target)
                               : furnished.error();
        if (!fresh) {
            tidy(*target);
            return fresh.error();
        }
        assignments_.push_back(**fresh);
    }
    DmaSpace* home = home_for(regions);
    if (!twin)
        move(source, old ? &old->space : home, target ? target : home);
    if (old) {
        DmaSpace& left = old->space;
        old->unlink();
        left.quota().destroy(old);
        tidy(left);
    }
    return {};
}

// The units take turns, so that a storm behind one hides nothing behind another.
Result<Fault> Iommus::take_fault() {
    for (unsigned step = 0; step < topology_.units.count; ++step) {
        last_to_fault_ = (last_to_fault_ + 1) % topology_.units.count;
        if (Unit* unit = units_[last_to_fault_])
            if (auto fault = unit->take_fault())
                return *fault;
    }
    return Error::not_found;
}

}  // namespace cairn::kernel::iommu
