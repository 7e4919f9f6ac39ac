#include "test/host/assigned/rig.hpp"

#include <doctest/doctest.h>

namespace cairn::vmm::test {
namespace {

using Real = RealFunction;
using Offsets = std::vector<unsigned>;

constexpr u64 first_message = bit(first_function_badge);

/// Bus mastering and MSI-X are on, and message N is vector 0x40 + N of CPU 0.
struct Running : Rig {
    Running() {
        set(4, 6, 2);
        set(Real::msix + 2, 0x8000, 2);
        for (u64 number = 0; number < 3; ++number) {
            write(table + 16 * number, 0xfee0'0000, 8);
            write(table + 16 * number + 8, 0x40 + number, 8);
        }
    }

    u64 table = bar(3) + Real::table;
};

Real with_bars(std::initializer_list<std::pair<u64, u32>> sizes_and_flags) {
    Real device;
    unsigned number = 0;
    for (auto [size, flags] : sizes_and_flags) {
        device.bar_sizes[number] = size;
        device.put(0x10 + 4 * number, flags);
        number += flags & 4 ? 2 : 1;
    }
    return device;
}

}  // namespace

TEST_CASE_FIXTURE(Rig, "the header names the device, and has no pin, ports, ROM or neighbours") {
    const u32 expected[] = {0x10fb'8086, 0x0010'0407, 0x0200'0001, 0xff, 0xfffe'000c, ~0U,
                            0,           0xffff'c000, 0,           0,    0,           0x000c'8086,
                            0,           Real::msix,  0,           0};
    for (unsigned offset = 0; offset < 0x40; offset += 4) {
        set(offset, ~0U);
        CHECK(get(offset) == expected[offset / 4]);
    }
    CHECK(mappings.ranges.empty());
}

TEST_CASE_FIXTURE(Rig, "known capabilities stay at their offsets, and others are not listed") {
    CHECK(capabilities() ==
          Offsets{Real::msix, Real::msi, Real::power, Real::express, Real::vendor});
    CHECK(get(Real::msix + 2, 2) == 2);
    CHECK(get(Real::msix + 4) == (Real::table | 3));
    CHECK(get(Real::msi + 2, 2) == 0x180);
    CHECK(get(Real::msi + 4) == 0);
    CHECK(get(Real::msi + 12) == 0);
}

TEST_CASE_FIXTURE(Rig, "power states and the link's settings are copies, and there is no reset") {
    CHECK(get(Real::power + 2, 2) == 3);
    set(Real::power + 4, ~0U);
    CHECK(get(Real::power + 4) == 0xb);

    CHECK(get(Real::express + 4) == 0x8cc2);
    CHECK(get(Real::express + 8) == 0x2010);
    set(Real::express + 8, 0xd000, 2);
    devices[0].put(Real::express + 8, 0x0020'2010);  // Transactions are pending.
    CHECK(get(Real::express + 8) == 0x0020'5000);
}

TEST_CASE_FIXTURE(Rig, "the device's own bytes are read from it, and root hears of writes") {
    devices[0].put(Real::vendor + 4, 0xaabb'ccdd);
    devices[0].put(0xfc, 0x1122'3344);
    CHECK(get(Real::vendor) == 0x0108'0009);
    CHECK(get(Real::vendor + 5, 2) == 0xbbcc);
    CHECK(get(0xff, 1) == 0x11);

    set(0xfe, 0x55aa, 2);
    REQUIRE(writes.size() == 1);
    CHECK(std::bit_cast<u64>(writes[0]) == 0x55aa'0102'fe00);
}

TEST_CASE("a list that loops, overlaps or runs off the end shows only what is sound") {
    Real device = Real::nic();
    Offsets expected{Real::msi, Real::power, Real::express, Real::vendor};
    SUBCASE("a loop") {
        device.space[Real::express + 1] = Real::power;
        expected.insert(expected.begin(), Real::msix);
    }
    SUBCASE("a table in no BAR") {
        device.put(Real::msix + 4, 7);
    }
    SUBCASE("a table in the port BAR") {
        device.put(Real::msix + 4, 2);
    }
    SUBCASE("a table that leaves its BAR") {
        device.put(Real::msix + 4, (16 * KiB - Real::table_size + 8) | 3);
    }
    SUBCASE("cut off") {
        device.put(0x34, 0xf0);
        device.put(0xf0, 0x0180'f405);
        device.put(0xf4, 0x0002'f810);
        device.put(0xf8, 0xfc11);
        device.put(0xfc, 0x01);
        expected = {};
    }
    SUBCASE("one inside another") {
        device.put(0x34, 0x48);
        device.put(0x48, 0x0180'4c05);
        device.put(0x4c, 0x01);
        expected = {0x48};
    }
    CHECK(Rig({device}).capabilities() == expected);
}

TEST_CASE_FIXTURE(Rig, "all pages are mapped but the table's, where other registers pass") {
    CHECK(mapped(bar(0)) == &real(0, 0));
    CHECK(mapped(bar(0) + 128 * KiB - 4) == &real(0, 128 * KiB - 4));
    CHECK(mapped(bar(3) + 0x1ffc) == &real(3, 0x1ffc));
    CHECK(!mapped(bar(3) + 0x2000));
    CHECK(mapped(bar(3) + Real::pending_bits) == &real(3, Real::pending_bits));
    CHECK(mappings.at(bar(0))->rights == (Rights::read | Rights::write));

    for (u64 offset : {Real::table - 8, Real::table + Real::table_size}) {
        write(bar(3) + offset, 0x1122'3344'5566'7788, 8);
        write(bar(3) + offset + 1, 0xaa, 1);
        CHECK(real(3, offset) == 0x5566'aa88);
        CHECK(read(bar(3) + offset + 4, 2) == 0x3344);
    }
}

TEST_CASE_FIXTURE(Rig, "mappings follow a BAR's address and the bit that turns it on") {
    u64 old = bar(0);
    set(0x10, 0xd000'0000);
    CHECK(!mapped(old));
    CHECK(mapped(0xd000'0000) == &real(0, 0));
    set(4, 0, 2);
    CHECK(mappings.ranges.empty());
    CHECK(read(0xd000'0000) == 0xffff'ffff);
    set(4, 2, 2);
    CHECK(mappings.ranges.size() == 3);
}

TEST_CASE_FIXTURE(Rig, "outside the windows a BAR is not mapped, so it displaces nothing") {
    for (u64 address : {u64{0}, 1 * GiB, 4 * GiB, u64{0xf000'0000}, u64{0xfee0'0000}, -128 * KiB}) {
        set(0x10, u32(address));
        set(0x14, u32(address >> 32));
        CHECK(mappings.ranges.size() == 2);
    }
    real(0, 128 * KiB - 4) = 7;
    CHECK(read(-u64{4}) == 7);
    CHECK(logged.empty());
}

TEST_CASE("BARs that overlap trap until they part") {
    Rig rig({Real::nic(), Real::nic()});
    u64 large = rig.bar(0), small = rig.bar(3, 1);
    rig.set(0x1c, u32(large + 16 * KiB), 4, 1);
    CHECK(!rig.mapped(large));
    CHECK(!rig.mapped(large + 16 * KiB));
    rig.write(large + 16 * KiB, 7);
    CHECK(rig.real(0, 16 * KiB) == 7);
    CHECK(rig.real(3, 0, 1) == 0);

    rig.set(0x1c, u32(small), 4, 1);
    CHECK(rig.mapped(large) == &rig.real(0, 0));
    CHECK(rig.mapped(small) == &rig.real(3, 0, 1));
    CHECK(rig.logged.empty());
}

TEST_CASE_FIXTURE(Rig, "a BAR that cannot be mapped still works, and says so") {
    mappings.ranges[0xd000'0000] = {{0, page_size}};
    set(0x10, 0xd000'0000);
    write(0xd000'2000, 7);
    CHECK(real(0, 0x2000) == 7);
    REQUIRE(logged.size() == 1);
    CHECK(logged[0].find("BAR 0 cannot be mapped") != std::string::npos);
}

TEST_CASE("a small BAR gets a page, and traps unless it starts one") {
    Real device = with_bars({{256, 0}});
    Rig aligned({device});
    CHECK(aligned.mapped(aligned.bar(0)) == &aligned.real(0, 0));

    device.offset_in_page = 0x300;
    Rig rig({device});
    CHECK(rig.mappings.ranges.empty());
    rig.write(rig.bar(0) + 252, 7);
    rig.write(rig.bar(0) + 254, 8);
    CHECK(rig.real(0, 252) == 7);
    CHECK(rig.read(rig.bar(0) + 256) == 0);
}

TEST_CASE("large BARs of 64 bits lie above the RAM, and those of 32 must fit below") {
    Rig rig({with_bars({{16 * MiB, 0xc}, {16 * GiB, 0xc}, {256 * MiB, 8}}),
             with_bars({{32 * MiB, 4}})});
    REQUIRE(rig.has_room);
    CHECK(rig.bar(0) == 3 * GiB);
    CHECK(rig.bar(2) == 16 * GiB);
    CHECK(rig.bar(4) == 3 * GiB + 256 * MiB);
    CHECK(rig.bar(0, 1) == 32 * GiB);
    CHECK(rig.mappings.ranges.size() == 4);
    CHECK(assigned::high_window(*rig.start).first == 6 * GiB);
    rig.set(0x1c, ~0U);
    CHECK(rig.get(0x1c) == 0xffff'fffc);

    CHECK(!Rig({with_bars({{1 * GiB, 0}})}).has_room);
}

TEST_CASE("an access that traps beyond 4 GiB of a BAR reaches its own register") {
    Rig rig({with_bars({{8 * GiB, 0xc}})});
    rig.set(0x14, 1024 * GiB >> 32);  // Outside the windows.
    u32 real = 0;
    rig.start->functions[0].bars[0].address = reinterpret_cast<u64>(&real) - 4 * GiB;
    rig.write(1028 * GiB, 7);
    CHECK(real == 7);
    CHECK(rig.read(1028 * GiB) == 7);
}

TEST_CASE_FIXTURE(Running, "the device gets root's messages, whatever the guest writes") {
    real(3, Real::table + 28) = 0xabcd'0000;
    write(table + 16, 0x1234'5678);
    CHECK(read(table + 16, 8) == 0x1234'5678);
    CHECK(real(3, Real::table + 16) == 0xfee0'0120);
    CHECK(real(3, Real::table + 20) == 7);
    CHECK(real(3, Real::table + 24) == 9);
    CHECK(real(3, Real::table + 28) == 0xabcd'0000);

    // Entries that have no message, and accesses that straddle the table's ends.
    for (u64 offset : {u64{48}, u64{Real::table_size - 4}, -u64{4}}) {
        write(table + offset, ~u64{0}, 8);
        CHECK(read(table + offset, 8) == 0);
    }
    CHECK(real(3, Real::table + 48) == 0);
    CHECK(real(3, Real::table + Real::table_size) == 0);
    CHECK(real(3, Real::table - 4) == 0);
}

TEST_CASE_FIXTURE(Running, "each badge is one message, which goes where the guest has aimed it") {
    write(table + 32, 0xfee0'1000);
    signal(first_message << 1 | first_message << 2);
    CHECK(take_interrupt(chipset, 1) == 0x42);
    CHECK(take_interrupt(chipset, 0) == 0x41);
    signal(~(7 * first_message));
    CHECK(take_interrupt(chipset, 0) == 0);
    CHECK(take_interrupt(chipset, 1) == 0);
}

TEST_CASE_FIXTURE(Running, "a mask reaches the device, and holds a message that was on its way") {
    write(table + 12, 1);
    CHECK(real(3, Real::table + 12) == 1);
    signal(first_message);
    CHECK(take_interrupt(chipset) == 0);
    write(table + 12, 0);
    CHECK(real(3, Real::table + 12) == 0);
    CHECK(take_interrupt(chipset) == 0x40);

    set(Real::msix + 2, 0xc000, 2);
    CHECK(writes.back().value == 0xc000);
    signal(first_message);
    signal(first_message);
    CHECK(take_interrupt(chipset) == 0);
    set(Real::msix + 2, 0x8000, 2);
    CHECK(take_interrupt(chipset) == 0x40);
    CHECK(take_interrupt(chipset) == 0);
}

TEST_CASE("MSI works in each of its four layouts") {
    for (u32 flags : {0x000, 0x080, 0x100, 0x180}) {
        Real device = Real::nic();
        device.put(Real::msi, flags << 16 | 0x05);
        Rig rig({device});
        unsigned data = Real::msi + (flags & 0x80 ? 12 : 8);
        rig.set(4, 6, 2);
        rig.set(Real::msi + 4, 0xfee0'1000);
        rig.set(data, 0x55, 2);
        rig.set(Real::msi + 2, 0x31, 2);
        CHECK(rig.get(Real::msi + 2, 2) == (flags | 1));
        rig.signal(first_message);
        CHECK(take_interrupt(rig.chipset, 1) == 0x55);
        if (!(flags & 0x100))
            continue;

        rig.set(data + 4, ~0U);
        CHECK(rig.get(data + 4) == 1);
        rig.signal(first_message);
        rig.devices[0].put(data + 8, 1);
        CHECK(rig.get(data + 8) == 1);
        CHECK(take_interrupt(rig.chipset, 1) == 0);
        rig.set(data + 4, 0);
        CHECK(take_interrupt(rig.chipset, 1) == 0x55);
    }
}

}  // namespace cairn::vmm::test
