// The IOMMUs' drivers against models that have what QEMU's lack.
#include "kernel/iommu/iommus.hpp"
#include "test/host/kernel/firmware.hpp"
#include "test/host/kernel/iommu_models.hpp"
#include "test/host/kernel/world.hpp"

#include <doctest/doctest.h>

namespace cairn::kernel::test {
namespace {

using iommu::Route;
using Delivery = IommuModel::Delivery;

constexpr u64 base = 0xfed9'0000, other_base = 0xfeda'0000, reserved = 0x7000'0000;
constexpr u16 disk = 0x0100, usb = 0x00d0, other_usb = 0x00d1, io_apic_name = 0x00a0;
constexpr u8 io_apic_ids[] = {7};
constexpr u64 plain_vt_d = VtDModel::four_levels | VtDModel::large_pages,
              plain_extended = VtDModel::snoops | VtDModel::queue | VtDModel::remaps;

struct Rig : World {
    Rig() : World(1024) {}
    ~Rig() {
        revoke(root->capabilities(), 0, selector_count, true);
        iommu::iommus = nullptr;
    }

    template <typename Model>
    Model& add(u64 address, u64 first, auto second) {
        models.push_back(std::make_unique<Model>(board, address, first, second));
        return static_cast<Model&>(*models.back());
    }

    Iommu start(const Blob& firmware, bool is_dmar = true) {
        Blob one_gigabyte(u32{48}, u32{0}, u32{6}, u32{40}, u32{24}, u32{0}, u64{0}, 1 * GiB,
                          u64{1});
        x2apic = iommus.discover({is_dmar ? firmware : Bytes{},
                                  is_dmar ? Bytes{} : firmware,
                                  {},
                                  one_gigabyte,
                                  io_apic_ids});
        formats.iommus = iommu::iommus = &iommus;
        return iommus.start(1000, x2apic, iommu::InterruptMessage::plain(0x20, 0xef));
    }

    IommuModel& start_vt_d(u64 capability, u64 extended) {
        add<VtDModel>(base, capability, extended);
        REQUIRE(start(usual_dmar()) == Iommu::vt_d);
        return *models[0];
    }

    IommuModel& start_amd_vi(u64 features, bool caches_absence) {
        using namespace ivrs;
        add<AmdViModel>(base, features, caches_absence);
        Blob entries(entry(all, 0), aliases(0x300, 0x3ff, 0x200), entry(one, 0xf8, 0xd7),
                     io_apic(7, io_apic_name));
        REQUIRE(start(table(0, unit(0x11, base, 0, entries),
                            region(0x22, 7, usb, other_usb, reserved, 2 * page_size)),
                      false) == Iommu::amd_vi);
        return *models[0];
    }

    static Blob usual_dmar() {
        using namespace dmar;
        return table(remaps, unit(base, takes_the_rest, 0, scope(io_apic, 0, {io_apic_name}, 7)),
                     region(reserved, 2 * page_size, scope(endpoint, 0, {usb}),
                            scope(endpoint, 0, {other_usb})));
    }

    IommuModel& start_each_kind() {
        SUBCASE("VT-d") {
            start_vt_d(plain_vt_d | bit(35), plain_extended | VtDModel::wide);
        }
        SUBCASE("VT-d with three levels, small pages and no snooping") {
            start_vt_d(VtDModel::three_levels, plain_extended & ~VtDModel::snoops);
        }
        SUBCASE("VT-d with a write buffer") {
            start_vt_d(plain_vt_d | VtDModel::buffers_writes, plain_extended & ~VtDModel::snoops);
        }
        SUBCASE("VT-d in caching mode") {
            start_vt_d(plain_vt_d | VtDModel::caching_mode, plain_extended);
        }
        SUBCASE("AMD-Vi") {
            start_amd_vi(AmdViModel::invalidates_all | AmdViModel::long_entries | AmdViModel::wide,
                         false);
        }
        SUBCASE("AMD-Vi that caches absent entries") {
            start_amd_vi(AmdViModel::invalidates_all, true);
        }
        return *models[0];
    }

    Domain& make_domain(u64 pages = 16) {
        return *create_domain(*root, next_selector++, *root, pages).value();
    }

    Error assign(Device device, Domain* domain) {
        Error error = status(iommus.assign(device, domain ? &domain->dma() : nullptr));
        shootdown::finish();
        return error;
    }

    void give(Domain& domain, u64 from, u64 to, u64 size, Rights rights = Rights::all) {
        for (u64 done = 0; done < size / page_size;)
            done += physical
                        .delegate(from / page_size + done, domain.dma(), to / page_size + done,
                                  size / page_size - done, rights, 0)
                        .value();
        shootdown::finish();
    }

    std::vector<iommu::Fault> faults() {
        std::vector<iommu::Fault> all;
        while (auto fault = iommus.take_fault())
            all.push_back(*fault);
        return all;
    }

    Board board{&machine.pool};
    std::vector<std::unique_ptr<IommuModel>> models;
    iommu::Iommus iommus;
    RangeSpace& physical = space_of(root, Space::physical);
    Selector next_selector = 0;
    bool x2apic = false;
};

void check_delegation(Rig& rig, IommuModel& unit) {
    Domain& domain = rig.make_domain();
    CHECK(!unit.dma(disk, 4 * GiB));
    REQUIRE(rig.assign(disk, &domain) == Error{});
    CHECK(!unit.dma(disk, 4 * GiB));

    constexpr u64 size = 2 * large_page_size + page_size;
    rig.give(domain, 8 * GiB, 4 * GiB, size);
    rig.give(domain, 9 * GiB, 0, page_size, Rights::read);
    for (u64 offset : {u64{0}, large_page_size + 0x1234, size - 1})
        CHECK(unit.dma(disk, 4 * GiB + offset, true) == 8 * GiB + offset);
    CHECK(!unit.dma(disk, 4 * GiB + size));
    CHECK(unit.dma(disk, 5) == 9 * GiB + 5);
    CHECK(!unit.dma(disk, 5, true));
    CHECK(!unit.dma(disk + 1, 5));

    REQUIRE(domain.dma().restrict(4 * GiB / page_size, Rights::read));
    shootdown::finish();
    CHECK((!unit.dma(disk, 4 * GiB, true) && unit.dma(disk, 4 * GiB)));
    revoke(rig.physical, 0, World::physical_pages, false);
    CHECK((!unit.dma(disk, 4 * GiB) && !unit.dma(disk, 5)));
}

/// Nothing that the unit has cached may be handed out again.
void check_flush_before_reuse(Rig& rig, IommuModel& unit) {
    Domain& domain = rig.make_domain();
    REQUIRE(rig.assign(disk, &domain) == Error{});
    for (bool destroy : {false, true}) {
        rig.give(domain, 8 * GiB, 4 * GiB, page_size);
        REQUIRE((unit.dma(disk, 4 * GiB) && unit.has_cached(8 * GiB)));
        u64 top_table = domain.dma().table().root().value, free = rig.machine.pool.free_pages();
        unsigned reclaims = 0;
        rig.machine.before_reclaim = [&] {
            ++reclaims;
            CHECK((!unit.has_cached(8 * GiB) && !unit.has_cached(top_table)));
            CHECK(rig.machine.pool.free_pages() >= free);
        };
        if (destroy)
            revoke(rig.root->capabilities(), rig.next_selector - 1, rig.next_selector, true);
        else
            revoke(rig.physical, 0, World::physical_pages, false);
        rig.machine.before_reclaim = [] {};
        CHECK((reclaims > 0 && rig.machine.pool.free_pages() > free));
        CHECK(!unit.dma(disk, 4 * GiB));
    }
}

void check_reserved_regions(Rig& rig, IommuModel& unit) {
    auto reaches = [&](u16 device) {
        return unit.dma(device, reserved + page_size, true) == reserved + page_size;
    };
    CHECK((reaches(usb) && reaches(other_usb) && !reaches(disk)));
    CHECK(!unit.dma(usb, reserved + 2 * page_size));

    Domain &domain = rig.make_domain(), &cluttered = rig.make_domain();
    rig.give(cluttered, 8 * GiB, reserved + page_size, page_size);
    CHECK(rig.assign(usb, &cluttered) == Error::occupied);
    CHECK(rig.assign(usb, &rig.make_domain(3)) == Error::no_memory);
    CHECK((reaches(usb) && cluttered.dma().first()->base() == reserved / page_size + 1));

    for (u16 device : {usb, other_usb, disk})
        REQUIRE(rig.assign(device, &domain) == Error{});
    revoke(domain.dma(), 0, domain.dma().limit(), true);
    CHECK((reaches(usb) && reaches(disk)));
    REQUIRE(rig.assign(usb, nullptr) == Error{});
    CHECK((reaches(usb) && reaches(other_usb)));
    REQUIRE(rig.assign(other_usb, nullptr) == Error{});
    CHECK(!reaches(disk));

    REQUIRE(rig.assign(usb, &domain) == Error{});
    revoke(rig.root->capabilities(), 0, selector_count, true);
    CHECK((reaches(usb) && reaches(other_usb)));
}

void check_interrupts(Rig& rig, IommuModel& unit) {
    rig.faults();
    u32 apic_id = rig.x2apic ? 0x1234'5678 : 0x78;
    Route route{rig.iommus.source_of_messages(disk), apic_id, 0x41, false};
    iommu::Unit& driver = *route.source.unit;
    CHECK(driver.can_address(0x100) == rig.x2apic);
    auto message = driver.route(route, Route::State::open).value();
    CHECK(unit.interrupt(disk, message) == Delivery{0x41, apic_id});

    REQUIRE(driver.route(route, Route::State::muted));
    CHECK((!unit.interrupt(disk, message) && rig.faults().empty()));
    REQUIRE(driver.route(route, Route::State::open));
    CHECK(unit.interrupt(disk, message));

    CHECK(!unit.interrupt(usb, message));
    auto faults = rig.faults();
    REQUIRE(faults.size() == 1);
    CHECK((faults[0].what.device == usb && faults[0].what.kind == DeviceFault::Kind::interrupt));
    CHECK(!unit.interrupt(disk, iommu::InterruptMessage::plain(0, 0xf0)));
    REQUIRE(driver.route(route, Route::State::closed));
    CHECK(!unit.interrupt(disk, message));
    CHECK(rig.iommus.source_of_io_apic(7).requester == io_apic_name);
}

void check_fault_storm(Rig& rig, IommuModel& unit) {
    rig.faults();
    unit.fault_interrupts = 0;
    for (unsigned round = 1; round <= 2; ++round) {
        for (u64 page = 0; page < 300; ++page)
            unit.dma(0x0900, page * page_size, page % 2);
        CHECK(unit.fault_interrupts == 2 * round - 1);
        auto faults = rig.faults();
        REQUIRE(faults.size() >= 2);
        CHECK((faults[0].what.kind == DeviceFault::Kind::read && faults[0].address == 0));
        CHECK((faults[1].what.kind == DeviceFault::Kind::write && faults[1].address == page_size));
        CHECK(faults[1].what.device == 0x0900);

        unit.dma(0x0900, 0);
        CHECK(unit.fault_interrupts == 2 * round);
        CHECK(faults[0].what.missed + rig.faults().at(0).what.missed == 1);
    }
}

TEST_CASE_FIXTURE(Rig, "each kind of unit confines DMA and interrupts") {
    IommuModel& unit = start_each_kind();
    check_delegation(*this, unit);
    check_flush_before_reuse(*this, unit);
    check_reserved_regions(*this, unit);
    check_interrupts(*this, unit);
    check_fault_storm(*this, unit);
}

TEST_CASE_FIXTURE(Rig, "units of three and of four levels share a space, and both are flushed") {
    using namespace dmar;
    auto& three = add<VtDModel>(base, VtDModel::three_levels, plain_extended);
    auto& four = add<VtDModel>(other_base, plain_vt_d, plain_extended);
    start(table(remaps, unit(base, 0, 0, scope(endpoint, 0, {usb})),
                unit(other_base, takes_the_rest, 0)));
    CHECK(!iommus.remaps_interrupts());  // The I/O APIC is not listed.
    CHECK(assign(0x1'0000, nullptr) == Error::unsupported);

    Domain& domain = make_domain();
    CHECK(domain.dma().limit() == bit(39) / page_size);
    REQUIRE((assign(usb, &domain) == Error{} && assign(disk, &domain) == Error{}));
    give(domain, 8 * GiB, 4 * GiB, large_page_size);
    CHECK((three.dma(usb, 4 * GiB) == 8 * GiB && four.dma(disk, 4 * GiB) == 8 * GiB));
    revoke(physical, 0, physical_pages, false);
    CHECK((!three.dma(usb, 4 * GiB) && !four.dma(disk, 4 * GiB)));
}

TEST_CASE_FIXTURE(Rig, "tags run out cleanly, and come back with nothing cached") {
    IommuModel& unit = start_vt_d(plain_vt_d, plain_extended);
    constexpr u16 free_tags = 13;  // One of 16 is reserved, and each USB controller has a home.
    for (u16 device = 0; device < free_tags; ++device) {
        Domain& domain = make_domain();
        REQUIRE(assign(device, &domain) == Error{});
        give(domain, 8 * GiB + device * page_size, 0, page_size);
        CHECK(unit.dma(device, 0) == 8 * GiB + device * page_size);
    }
    Domain& late = make_domain();
    CHECK(assign(disk, &late) == Error::no_memory);
    REQUIRE(assign(3, nullptr) == Error{});
    CHECK(!unit.has_cached(8 * GiB + 3 * page_size));
    CHECK(assign(disk, &late) == Error{});
}

TEST_CASE_FIXTURE(Rig, "a PD that is being destroyed takes no device") {
    start_vt_d(plain_vt_d, plain_extended);
    Domain& domain = make_domain();
    root->capabilities().revoke_step(0, 1, true);
    CHECK(assign(disk, &domain) == Error::bad_capability);
}

TEST_CASE_FIXTURE(Rig, "VT-d is taken over from firmware that left everything on") {
    auto& unit = add<VtDModel>(base, plain_vt_d | VtDModel::protected_regions, plain_extended);
    unit.values[0x1c] = bit(31) | bit(30) | bit(26) | bit(25) | bit(23);
    unit.values[0x80] = unit.values[0x88] = 0x30;
    unit.values[0x64] = bit(31) | 1;
    SUBCASE("its queue is empty") {}
    SUBCASE("its queue has stopped at a bad descriptor") {
        unit.values[0x88] = 0x50;
        unit.values[0x34] = bit(4);
    }
    REQUIRE(start(usual_dmar()) == Iommu::vt_d);
    CHECK((!unit.was_turned_off && unit.values[0x64] == 0));
    check_delegation(*this, unit);
    check_interrupts(*this, unit);
}

TEST_CASE_FIXTURE(Rig, "AMD-Vi is taken over from firmware, also with no command to forget all") {
    auto& unit = add<AmdViModel>(base, 0, false);
    unit.values = {{0x18, 0x1005}, {0x20, 3},      {0x28, 4 * GiB},
                   {0x2000, 0x30}, {0x2008, 0x30}, {0x2020, 8}};
    REQUIRE(start(table(0, ivrs::unit(0x10, base, 0, ivrs::entry(ivrs::all, 0))), false) ==
            Iommu::amd_vi);
    CHECK(unit.values[0x20] == 0);
    check_delegation(*this, unit);
}

TEST_CASE_FIXTURE(Rig, "a unit that stalls while it is taken over is left off") {
    Blob firmware = usual_dmar();
    bool is_dmar = true;
    SUBCASE("VT-d that the firmware left on") {
        auto& unit = add<VtDModel>(base, plain_vt_d, plain_extended);
        unit.values[0x1c] = bit(31) | bit(30) | bit(25) | bit(24);
        unit.has_stalled_queue = true;
    }
    SUBCASE("VT-d at the last step") {
        auto& unit = add<VtDModel>(base, plain_vt_d | VtDModel::protected_regions, plain_extended);
        unit.values[0x64] = bit(31) | 1;
        unit.has_locked_regions = true;
    }
    SUBCASE("AMD-Vi") {
        using namespace ivrs;
        add<AmdViModel>(base, AmdViModel::invalidates_all, false).has_stalled_queue = true;
        firmware = table(0, unit(0x11, base, 0, entry(all, 0), io_apic(7, io_apic_name)));
        is_dmar = false;
    }
    CHECK(start(firmware, is_dmar) == Iommu::absent);
    CHECK(models[0]->dma(disk, 4 * GiB, true) == 4 * GiB);
    CHECK(models[0]->interrupt(disk, iommu::InterruptMessage::plain(1, 0x41)) == Delivery{0x41, 1});
}

TEST_CASE_FIXTURE(Rig, "a unit that cannot be used does not go on with the firmware's tables") {
    auto& unit = add<VtDModel>(base, plain_vt_d | VtDModel::protected_regions, VtDModel::snoops);
    unit.values[0x1c] = bit(31) | bit(30);
    unit.values[0x64] = bit(31) | 1;
    CHECK(start(usual_dmar()) == Iommu::absent);
    CHECK((unit.was_turned_off && unit.values[0x64] == 0));
}

TEST_CASE_FIXTURE(Rig, "an IVRS that misnames the chipset's I/O APIC does not block that") {
    using namespace ivrs;
    auto& model = add<AmdViModel>(base, AmdViModel::invalidates_all, false);
    CHECK(start(table(0, unit(0x11, base, 0, entry(all, 0), io_apic(7, 0))), false) ==
          Iommu::amd_vi);
    CHECK((!iommus.remaps_interrupts() && board.log.contains("misnames an I/O APIC")));
    CHECK(model.interrupt(io_apic_name, iommu::InterruptMessage::plain(1, 0x41)) ==
          Delivery{0x41, 1});
    CHECK(!model.dma(disk, 4 * GiB));
}

TEST_CASE_FIXTURE(Rig, "each I/O APIC's interrupts are remapped by its own unit") {
    using namespace dmar;
    add<VtDModel>(base, plain_vt_d, plain_extended);
    add<VtDModel>(other_base, plain_vt_d, plain_extended);
    start(table(remaps, unit(base, 0, 0, scope(io_apic, 0x80, {0x2c}, 9)),
                unit(other_base, takes_the_rest, 0, scope(io_apic, 0, {io_apic_name}, 7))));
    for (unsigned index : {0, 1}) {
        Route route{iommus.source_of_io_apic(index ? 7 : 9), 3, u8(0x40 + index), false};
        auto message = route.source.unit->route(route, Route::State::open).value();
        u16 requester = index ? io_apic_name : 0x802c;
        CHECK(models[index]->interrupt(requester, message) == Delivery{route.vector, 3});
        CHECK(!models[1 - index]->interrupt(requester, message));
    }
}

TEST_CASE_FIXTURE(Rig, "x2APIC mode is not chosen against the firmware's wish") {
    using namespace dmar;
    auto& model = add<VtDModel>(base, plain_vt_d, plain_extended | VtDModel::wide);
    u8 wish = 0;
    SUBCASE("no wish") {}
    SUBCASE("opt-out") {
        wish = shuns_x2apic;
    }
    start(
        table(remaps | wish, unit(base, takes_the_rest, 0, scope(io_apic, 0, {io_apic_name}, 7))));
    CHECK(x2apic == !wish);
    check_interrupts(*this, model);
}

TEST_CASE_FIXTURE(Rig, "AMD-Vi's own interrupt reaches its CPU in either mode") {
    u64 features = AmdViModel::invalidates_all | AmdViModel::long_entries;
    SUBCASE("xAPIC") {}
    SUBCASE("x2APIC") {
        features |= AmdViModel::wide;
    }
    auto& unit = static_cast<AmdViModel&>(start_amd_vi(features, false));
    CHECK(unit.event_interrupt() == Delivery{0xef, 0x20});
}

TEST_CASE_FIXTURE(Rig,
                  "AMD-Vi follows aliases, and passes no INIT or NMI whatever the firmware asks") {
    auto& unit = static_cast<AmdViModel&>(start_amd_vi(AmdViModel::invalidates_all, false));
    CHECK((bits(unit.device_word(0xf8, 1), 41, 40) == 1 && unit.device_word(0xf8, 2) >> 56 == 0));

    Domain &domain = make_domain(), &other = make_domain();
    give(domain, 8 * GiB, 0, page_size);
    REQUIRE(assign(0x308, &domain) == Error{});
    CHECK(assign(0x310, &other) == Error::occupied);
    CHECK(assign(0x310, nullptr) == Error{});
    CHECK(unit.dma(0x200, 0) == 8 * GiB);

    REQUIRE(assign(0x310, &domain) == Error{});
    CHECK(assign(0x308, &other) == Error::occupied);
    REQUIRE(assign(0x308, nullptr) == Error{});
    CHECK(unit.dma(0x200, 0) == 8 * GiB);
    REQUIRE(assign(0x308, &domain) == Error{});
    domain.dma().close();
    CHECK(!unit.dma(0x200, 0));
}

TEST_CASE_FIXTURE(Rig, "a device keeps its reserved region wherever one of the same name goes") {
    using namespace ivrs;
    auto& model = add<AmdViModel>(base, AmdViModel::invalidates_all, false);
    start(table(0, unit(0x11, base, 0, Blob(entry(all, 0), aliases(0x300, 0x3ff, 0x200))),
                region(0x22, 7, 0x308, 0x308, reserved, page_size)),
          false);
    for (Domain* domain : {&make_domain(), static_cast<Domain*>(nullptr)}) {
        REQUIRE(assign(0x310, domain) == Error{});
        CHECK(model.dma(0x200, reserved) == reserved);
    }
}

TEST_CASE_FIXTURE(Rig, "AMD-Vi's interrupt tables run out cleanly, and come back") {
    start_amd_vi(AmdViModel::invalidates_all, false);
    auto set = [&](u8 device, Route::State state) {
        Route route{iommus.source_of_messages(device), 0, u8(0x30 + device), false};
        return status(route.source.unit->route(route, state));
    };
    for (u8 device = 0; device < 64; ++device)
        REQUIRE(set(device, Route::State::open) == Error{});
    REQUIRE(set(9, Route::State::muted) == Error{});
    CHECK(set(64, Route::State::open) == Error::occupied);
    REQUIRE(set(9, Route::State::closed) == Error{});
    CHECK(set(64, Route::State::open) == Error{});
}

TEST_CASE_FIXTURE(Rig, "a reserved region in free RAM is not mapped") {
    using namespace dmar;
    auto& model = add<VtDModel>(base, plain_vt_d, plain_extended);
    start(table(0, unit(base, takes_the_rest, 0),
                region(1 * GiB - page_size, 2 * page_size, scope(endpoint, 0, {usb}))));
    CHECK(!model.dma(usb, 1 * GiB - page_size));
    CHECK(board.log.contains("ignoring the firmware's DMA region"));
}

TEST_CASE_FIXTURE(Rig, "a unit that cannot be used is logged and left out, but kept from root") {
    auto& unit = add<VtDModel>(base, plain_vt_d, plain_extended);
    Blob firmware = usual_dmar();
    const char* reason = "";
    SUBCASE("silent") {
        unit.is_dead = true;
        reason = "does not answer";
    }
    SUBCASE("no queue") {
        unit.values[0x10] &= ~VtDModel::queue;
        reason = "cannot be used";
    }
    SUBCASE("damaged table") {
        firmware.pop_back();
        reason = "damaged";
    }
    CHECK(start(firmware) == Iommu::absent);
    CHECK((board.log.contains(reason) && board.log.contains("no IOMMU")));
    CHECK((assign(disk, nullptr) == Error::unsupported && !iommus.remaps_interrupts()));
    CHECK((iommus.registers()[0].base == base && iommus.registers()[0].size >= page_size));
}

}  // namespace
}  // namespace cairn::kernel::test
