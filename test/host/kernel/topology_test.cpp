#include "test/host/kernel/firmware.hpp"
#include "test/host/kernel/iommu_models.hpp"

#include <doctest/doctest.h>

namespace cairn::kernel::test {
namespace {

using iommu::Topology;

struct Reader : Board {
    Reader() {
        functions[0x00e0].values[0x18] = 0x05'02'00;  // Buses 2 to 5, and behind it bus 4.
        functions[0x0208].values[0x18] = 0x04'04'02;
        functions[0x00e8].values[0x18] = ~u32{0};
    }

    /// Copies the table to a block of its exact size, so that the sanitizer sees any overrun.
    bool read(const std::vector<u8>& given, bool is_dmar) {
        std::vector<u8> exact(given.begin(), given.end());
        topology = std::make_unique<Topology>();
        return is_dmar ? topology->read_dmar(exact, {}) : topology->read_ivrs(exact);
    }

    /// The unit and the requester ID.
    std::pair<int, Device> source_of(Device device) const {
        std::pair found(-1, device);
        for (const Topology::Scope& scope : topology->scopes)
            if (scope.devices.contains(device))
                found = {scope.unit, scope.alias.value_or(device)};
        return found;
    }

    std::unique_ptr<Topology> topology;
};

TEST_CASE_FIXTURE(Reader,
                  "a DMAR's scopes lead through bridges, and go before a unit for the rest") {
    REQUIRE(read(example_dmar(), true));
    CHECK(topology->units.count == 3);
    for (Device device : {0x0010, 0x0208, 0x0400, 0x04ff, 0x00e8})
        CHECK(source_of(device).first == 0);
    for (Device device : {0x0000, 0x0011, 0x00e0, 0x0300, 0x0500, 0xff00})
        CHECK(source_of(device).first == 1);
    CHECK(source_of(0x1'0010).first == 2);
    CHECK(source_of(0x2'0010).first == -1);

    REQUIRE(topology->io_apics.count == 1);
    auto io_apic = topology->io_apics.items[0];
    CHECK((io_apic.id == 7 && io_apic.unit == 1 && io_apic.requester == 0xf0f8));
    REQUIRE(topology->regions.count == 1);
    auto region = topology->regions.items[0];
    CHECK((region.devices.first == 0x203 && region.first_page == 7 && region.end_page == 9));
}

TEST_CASE_FIXTURE(Reader, "of an IVRS only the newest type of block counts, with its aliases") {
    REQUIRE(read(example_ivrs(), false));
    CHECK(topology->units.count == 2);
    CHECK(source_of(0x10).first == -1);
    CHECK(source_of(0x600).first == -1);
    CHECK(source_of(0x5ff) == std::pair(0, Device{0x5ff}));
    CHECK(source_of(0x310) == std::pair(0, Device{0xa4}));
    CHECK(source_of(0xa5).first == 0);
    CHECK(source_of(0x1'0010).first == 1);
    CHECK(topology->io_apics.items[0].requester == 0xa0);

    REQUIRE(topology->regions.count == 2);
    auto some = topology->regions.items[0], all = topology->regions.items[1];
    CHECK((some.devices.last == 0x1ff && some.end_page == 9 && some.rights == Rights::read));
    CHECK((all.devices.last == 0xffff && has(all.rights, Rights::write)));
}

TEST_CASE_FIXTURE(Reader, "a malformed table is refused") {
    Blob many = table(0);
    for (u64 count = 0; count <= Topology::max_units; ++count)
        many.append(dmar::unit(0x1000, 0, 0));
    for (const Blob& bad : {Blob(u64{0}), table(0, u32{0}), table(0, u32{0x0020'0000}), many,
                            table(0, dmar::unit(0, 0, 0)), table(0, dmar::unit(0x1001, 0, 0)),
                            table(0, Blob(u64{0}, u32{0x1000}).with_length()),
                            table(0, dmar::unit(0x1000, 0, 0, u64{1})),
                            table(0, dmar::unit(0x1000, 0, 0, dmar::scope(1, 0, {})))})
        CHECK(!read(bad, true));
    CHECK(!read(table(0, ivrs::unit(0x10, physical_limit - page_size, 0)), false));
    for (const Blob& entries : {ivrs::entry(ivrs::end, 5), ivrs::entry(0x42, 5), Blob(u16{2}),
                                ivrs::entry(0x80, 5), ivrs::entry(0xf0, 5)})
        CHECK(!read(table(0, ivrs::unit(0x10, 0x4000, 0, entries)), false));
}

}  // namespace
}  // namespace cairn::kernel::test
