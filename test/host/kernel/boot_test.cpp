// The boot's choices on made-up machines: memory maps, MADTs and CPUs that no emulator has.
#include "kernel/boot/boot_memory.hpp"
#include "kernel/boot/cpu_checks.hpp"
#include "kernel/virtualization/vmx_abilities.hpp"
#include "test/host/kernel/firmware.hpp"
#include "test/host/kernel/machine.hpp"

#include <algorithm>
#include <cairn/acpi.hpp>
#include <doctest/doctest.h>

namespace cairn::kernel::test {
namespace {

using multiboot2::MemoryRange;
using Map = std::vector<MemoryRange>;

constexpr u32 available = MemoryRange::available, reserved = 2;

Blob information(const Map& map, const std::vector<multiboot2::Module>& modules = {}) {
    Blob blob(u64{0});
    for (auto [start, end] : modules)
        blob.append(Blob(u32{3}, u32{16}, start, end));
    blob.append(Blob(u32{6}, u32(16 + 24 * map.size()), u32{24}, u32{0}));
    for (const MemoryRange& range : map)
        blob.append(Blob(range.base, range.size, u64{range.type}));
    return blob;
}

bool is(std::optional<PhysicalRange> range, u64 base, u64 size) {
    return range && range->base == base && range->size == size;
}

TEST_CASE("the pool spans the entries of a map that is in crumbs, shuffled and repeated") {
    Map map;
    for (u64 piece = 0; piece < 300; ++piece)  // 256 pieces in steps of 77, and some twice.
        map.push_back({piece * 77 % 256 * MiB, MiB, available});
    CHECK(is(place_pool(information(map), {}), 238 * MiB, 18 * MiB));

    map.insert(map.begin() + 100, {250 * MiB + 1, 1, reserved});
    CHECK(is(place_pool(information(map), {}), 232 * MiB, 18 * MiB));
}

TEST_CASE("the pool keeps clear of hundreds of MiB of modules, and shrinks if it must") {
    Map map{{0, 512 * MiB, available}};
    PhysicalRange image[] = {{510 * MiB, 300 * KiB}};
    auto beside = [&](u32 start) {
        return place_pool(information(map, {{0, 5}, {start, 200 * MiB}, {201 * MiB, 509 * MiB}}),
                          image);
    };
    CHECK(is(beside(101 * MiB), 72 * MiB, 28 * MiB));
    CHECK(is(beside(9 * MiB), 2 * MiB, 6 * MiB));
    CHECK(!beside(3 * MiB));
}

TEST_CASE("the pool goes far above 4 GiB, and entries that wrap around do no harm") {
    Map map{{0, GiB, available}, {bit(45), GiB, available}, {~u64{0} - 5, GiB, available}};
    CHECK(is(place_pool(information(map), {}), bit(45) + GiB - 40 * MiB, 40 * MiB));
    map.push_back({4 * GiB, ~u64{0}, reserved});
    CHECK(is(place_pool(information(map), {}), GiB - 32 * MiB, 32 * MiB));
}

TEST_CASE("other CPUs start from a whole page of free RAM below 640 KiB") {
    CHECK(find_low_page(information({{0, GiB, available}})) == Physical{0x9'f000});
    CHECK(find_low_page(information({{0, 0x9'fc00, available}})) == Physical{0x9'e000});
    CHECK(find_low_page(information({{0x2800, GiB, reserved}, {0, GiB, available}})) ==
          Physical{0x1000});
    CHECK(!find_low_page(information({{0x800, 0x1000, available}, {MiB, GiB, available}})));
}

TEST_CASE("root gets each page but the kernel's, and cached only if it is RAM") {
    Random random(1);
    constexpr u64 pages = 2048;
    Map map;
    for (unsigned count = 0; count < 300; ++count)
        map.push_back({random.below(pages) * page_size, random.below(8) * page_size,
                       u32(1 + random.below(5))});
    PhysicalRange kernels[] = {{100 * page_size, 3 * page_size}, {700 * page_size + 16, 1}};

    Machine machine(256);
    RangeSpace space(machine.quota, pages);
    REQUIRE(grant_physical_memory(space, information(map), kernels));
    for (u64 page = 0; page < pages; ++page) {
        const Range* range = space.first(page, page + 1);
        bool is_ram = std::ranges::any_of(map, [&](const MemoryRange& any) {
            return any.type != 2 && any.type != 5 && page * page_size - any.base < any.size;
        });
        REQUIRE(!range == (page - 100 < 3 || page == 700));
        if (range)
            REQUIRE(
                (range->resource().first == range->base() && range->resource().uncached != is_ram));
    }
    while (Range* range = space.first())
        range->dismantle();
}

Blob with_header(const auto&... entries) {
    Blob header;
    header.resize(44);
    return Blob(header, entries...);
}

TEST_CASE("the MADT's CPUs may be sparse, of either form, disabled or mere placeholders") {
    auto narrow = [](u8 id, u32 flags) { return Blob(u16{0x0800}, u8{0}, id, flags); };
    auto wide = [](u32 id, u32 flags) { return Blob(u32{0x1009}, id, flags, u32{0}); };
    std::vector<u32> ids;
    acpi::for_each_cpu(with_header(wide(0x1'0000, 1), narrow(0x20, 1), narrow(0xff, 1),
                                   narrow(3, 2), wide(~0U, 1), wide(7, 0), wide(0xff, 1),
                                   u16{0x0400}, u16{0x0100}),
                       [&](u32 id) { ids.push_back(id); });
    CHECK(ids == std::vector<u32>{0x20, 0x1'0000, 0xff});
}

TEST_CASE("I/O APICs and ECAM windows at impossible addresses are passed over") {
    std::vector<u64> found;
    auto io_apic = [](u32 address) { return Blob(u32{0x0c01}, address, u32{24}); };
    acpi::for_each_io_apic(with_header(io_apic(0), io_apic(0xfec0'0400), io_apic(0xfec0'0ffd)),
                           [&](const acpi::IoApic& each) { found.push_back(each.address); });
    auto ecam = [](u64 address, u8 first) { return Blob(address, u16{0}, first, u8{3}, u32{0}); };
    acpi::for_each_ecam(with_header(ecam(0, 0), ecam(GiB + 8, 0), ecam(GiB, 4), ecam(bit(46), 3),
                                    ecam(bit(52) - MiB, 0)),
                        [&](const acpi::Ecam& each) { found.push_back(each.address); });
    CHECK(found == std::vector<u64>{0xfec0'0400, bit(46)});
}

TEST_CASE("cores may differ in their kind, but not in their instructions") {
    auto difference = [](u32 odd_leaf, Cpuid answer) {
        auto plain = InstructionSet::read([](u32, u32) { return Cpuid{}; });
        return plain.difference(InstructionSet::read([&](u32 leaf, u32 subleaf) {
            return leaf == odd_leaf && !subleaf ? answer : Cpuid{};
        }));
    };
    constexpr u32 monitor = 1 << 3, osxsave = 1 << 27, avx512 = 1 << 16, ibpb = 1 << 26;
    CHECK(difference(1, {.eax = 0x9'0672, .ebx = 0x4000'0000, .ecx = monitor | osxsave}) == 0);
    CHECK(difference(0x1a, {.eax = 0x2000'0001}) == 0);
    CHECK(difference(7, {.ebx = avx512}) == 7);
    CHECK(difference(7, {.edx = ibpb}) == 7);
    CHECK(difference(0xd, {.eax = 0xe0}) == 0xd);
    CHECK(difference(0x8000'0008, {.eax = 39}) == 0x8000'0008);
}

/// MSRs that allow every control, and fault like a CPU's.
struct VtX {
    VmxAbilities unlock() {
        auto write = [&](u32 number, u64 value) {
            REQUIRE((number == 0x3a && !(msrs[number] & 1)));
            msrs[number] = value;
        };
        return VmxAbilities::unlock([&](u32 number) { return msrs.at(number); }, write);
    }

    static constexpr u64 any = ~u64{0} << 32;
    std::map<u32, u64> msrs{{0x3a, 0},    {0x480, bit(55) | 4}, {0x482, any}, {0x489, ~u64{0}},
                            {0x48b, any}, {0x48c, ~u64{0}},     {0x48d, any}, {0x48e, any},
                            {0x48f, any}, {0x490, any}};
};

TEST_CASE_FIXTURE(VtX, "VT-x is turned on unless the firmware has locked it off") {
    CHECK(unlock().verdict == Virtualization::vt_x);
    CHECK(msrs[0x3a] == 5);
    CHECK(unlock().verdict == Virtualization::vt_x);
    for (u64 locked : {1, 3}) {  // The second allows it only under TXT.
        msrs = {{0x3a, locked}};
        CHECK(unlock().verdict == Virtualization::disabled);
    }
}

TEST_CASE_FIXTURE(VtX, "a core's VT-x may differ only in what the kernel does not use") {
    VmxAbilities first = unlock();
    auto matches_with = [](u32 number, u64 flipped) {
        VtX other;
        other.msrs[number] ^= flipped;
        return other.unlock();
    };
    CHECK(matches_with(0x48b, bit(32 + 25)) == first);  // TSC scaling.
    CHECK(matches_with(0x48b, bit(32 + 5)) != first);   // VPIDs.
    CHECK(matches_with(0x48c, bit(17)) != first);       // Gigabyte pages.
    CHECK(matches_with(0x48e, bit(15)) != first);       // Exits for CR3 are forced on.
    CHECK(matches_with(0x480, 1) != first);             // The VMCS's revision.
    CHECK(matches_with(0x3a, 1) != first);
}

TEST_CASE("a TSC that is out of step is moved, and one that cannot be is found out") {
    for (i64 start : {i64{0}, i64{5000}, i64{-5000}, i64{1} << 50, -(i64{1} << 50)}) {
        for (auto [can_move, loss] : {std::pair(true, 0), {true, 2000}, {false, 0}}) {
            Random random(1);
            u64 now = 1000;
            i64 offset = start;
            auto later = [&] { return now += 50 + random.below(random.one_in(8) ? 3000 : 20); };
            auto move = [&](u64 ticks) { offset += can_move ? i64(ticks) - loss : 0; };
            bool agrees = align_tsc([&] { return later() + offset; }, later, move);
            CHECK(agrees == (can_move || start == 0));
            CHECK((!agrees || std::abs(offset) <= (start ? 70 : 0)));
        }
    }
}

}  // namespace
}  // namespace cairn::kernel::test
