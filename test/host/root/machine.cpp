// What root learns about the machine: memory, boot information, firmware tables and images.
#include "root/firmware.hpp"
#include "root/free_list.hpp"
#include "test/host/root/blob.hpp"
#include <bitset>
#include <cairn/acpi.hpp>
#include <cairn/elf.hpp>
#include <doctest/doctest.h>
#include <map>
#include <memory>
#include <random>

using namespace cairn;
using namespace cairn::root;
using multiboot2::Tag;

namespace {

Blob boot_information(std::initializer_list<std::pair<Tag, Blob>> tags) {
    Blob information(8);
    for (const auto& [type, body] : tags) {
        information.add(multiboot2::TagHeader{type, u32(8 + body.size())});
        information.insert(information.end(), body.begin(), body.end());
        information.resize(align_up(information.size(), 8));
    }
    return information;
}

Blob table(const char (&signature)[5], u32 length) {
    return Blob(length).put(0, acpi::TableHeader{acpi::signature(signature), length});
}

Blob executable(std::initializer_list<elf::Segment64> segments) {
    Blob file;
    file.add(elf::Header<u64>{.magic = elf::magic,
                              .word_class = elf::class_64,
                              .type = elf::executable,
                              .machine = elf::machine_x86_64,
                              .entry = 0x1000,
                              .segments_offset = 64,
                              .segment_size = sizeof(elf::Segment64),
                              .segment_count = u16(segments.size())});
    for (const auto& segment : segments)
        file.add(segment);
    return file;
}

}  // namespace

TEST_CASE("the free list rounds toward safety and survives absurd ranges") {
    auto list = std::make_unique<FreeList>();
    list->add({0x800, 0x5000});
    list->remove({0x2fff, 2});
    list->add({~u64{0} - 5, 100});
    REQUIRE(list->ranges().size() == 2);
    CHECK(list->ranges()[0].base == 0x1000);
    CHECK(list->ranges()[1].base == 0x4000);
    CHECK(list->total() == 2 * page_size);
    CHECK(!list->take(page_size + 1));
    CHECK(!list->take(~u64{0}));
    list->remove({0x4000, ~u64{0}});
    CHECK(list->total() == page_size);
}

TEST_CASE("large blocks are aligned, and come in pieces when they must") {
    auto list = std::make_unique<FreeList>();
    list->add({1 * MiB, 6 * MiB});
    list->add({9 * MiB, 8 * MiB});
    auto first = list->take_blocks(11 * MiB, 2 * MiB), second = list->take_blocks(5 * MiB, 2 * MiB);
    CHECK((first->base == 10 * MiB && first->size == 6 * MiB));
    CHECK((second->base == 2 * MiB && second->size == 4 * MiB));
    CHECK(!list->take_blocks(4 * MiB, 2 * MiB));
    CHECK(list->total() == 4 * MiB);
}

TEST_CASE("no page has two owners, and all that comes back merges again") {
    constexpr u64 pages = 1024;
    auto list = std::make_unique<FreeList>();
    list->add({0, pages * page_size});
    std::bitset<pages> used;
    auto mark = [&](PhysicalRange range, bool value) {
        for (u64 address = range.base; address < range.base + range.size; address += page_size) {
            REQUIRE(used.test(address / page_size) != value);
            used.set(address / page_size, value);
        }
    };
    std::vector<PhysicalRange> held;
    std::minstd_rand random(1);
    for (int step = 0; step < 3000 || !held.empty(); ++step) {
        if (step < 3000 && random() % 3) {
            u64 size = 1 + random() % (40 * page_size);
            if (auto range = random() % 2 ? list->take(size) : list->take_blocks(size, 32 * KiB))
                mark(held.emplace_back(*range), true);
        } else if (!held.empty()) {
            std::swap(held[random() % held.size()], held.back());
            mark(held.back(), false);
            list->add(held.back());
            held.pop_back();
        }
        REQUIRE(list->total() == (pages - used.count()) * page_size);
    }
    CHECK(list->ranges().size() == 1);
}

TEST_CASE("a full free list forgets memory and never keeps what was removed") {
    auto list = std::make_unique<FreeList>();
    for (u64 index = 0; index < FreeList::capacity + 5; ++index)
        list->add({index * 4 * page_size, 3 * page_size});
    list->remove({page_size, page_size});
    CHECK(list->ranges().size() == FreeList::capacity);
    CHECK(list->ranges()[0].base == 2 * page_size);
}

TEST_CASE("_S5 is found in each encoding, and not in look-alikes or cut-off tables") {
    Blob decoy{0x70, '_', 'S', '5', '_', 0x12, 4, 2, 1, 1, 0x08, '_', 'S', '5', '_', 0x0a, 1};
    CHECK(!find_soft_off(decoy));
    CHECK(find_soft_off(Blob{0x08, '_', 'S', '5', '_', 0x12, 6, 4, 0, 1, 0, 0})->value[1] == 1);

    Blob wide{0x08, '\\', '_', 'S', '5', '_', 0x12, 0x48, 0, 2, 0x0b, 7, 0, 0x0a, 5};
    wide.insert(wide.begin(), decoy.begin(), decoy.end());
    CHECK(find_soft_off(wide)->value[0] == 7);
    CHECK(find_soft_off(wide)->value[1] == 5);
    for (size_t length = 0; length < wide.size(); ++length)
        CHECK(!find_soft_off(wide.cut(length)));
}

TEST_CASE("_S5 may be a method, a package of variable size, or ACPI 1.0's single number") {
    auto types = [](const Blob& aml) {
        for (size_t length = 0; length < aml.size(); ++length)
            CHECK(!find_soft_off(aml.cut(length)));
        auto found = find_soft_off(aml);
        return found ? found->value[0] * 10 + found->value[1] : -1;
    };
    CHECK(types({0x14, 14, '_', 'S', '5', '_', 0, 0xa4, 0x12, 6, 2, 0x0a, 5, 0xff}) == 57);
    CHECK(types({0x14, 14, '_', 'S', '5', '_', 0, 0x70, 0x12, 6, 2, 0x0a, 5, 0xff}) == -1);
    CHECK(types({0x08, '_', 'S', '5', '_', 0x12, 5, 1, 0x0b, 6, 2}) == 62);
    CHECK(types({0x08, '_', 'S', '5', '_', 0x13, 9, 0x0a, 4, 0x0e, 3, 0, 0, 0, 0, 0, 0, 0, 1}) ==
          31);
    CHECK(types({0x08, '_', 'S', '5', '_', 0x12, 7, 2, 'S', 'L', 'P', '5', 0}) == -1);
}

TEST_CASE("the FADT's wide fields win where they are usable") {
    using enum acpi::GenericAddress::Space;
    auto at = [](acpi::GenericAddress place) { return std::pair(place.space, u64{place.address}); };
    Blob fadt = table("FACP", 116).put(40, u32{0x7000}).put(64, u32{0x604}).put(68, u32{0x704});
    CHECK(read_power_registers(fadt).dsdt.value == 0x7000);
    CHECK(at(read_power_registers(fadt).control[1]) == std::pair(port, u64{0x704}));

    fadt.put(140, u64{5} << 32).put(172, port).put(176, u64{0x1804});
    CHECK(read_power_registers(fadt).dsdt.value == u64{5} << 32);
    auto control = [&] { return at(read_power_registers(fadt).soft_off()); };
    CHECK(control() == std::pair(port, u64{0x1804}));
    fadt.put(176, 8 * GiB);
    CHECK(control() == std::pair(port, u64{0x604}));
    fadt.put(172, memory);
    CHECK(control() == std::pair(memory, 8 * GiB));

    fadt.put(116, acpi::ResetRegister{
                      {.space = acpi::GenericAddress::Space::pci, .address = 0x1f'0003'00ac}, 0xe});
    CHECK(!acpi::ResetRegister::of(fadt).place.is_usable());
    auto [place, value] = acpi::ResetRegister::of(fadt.put(112, u32{1} << 10));
    CHECK((place.pci_function() == 0xfb && place.pci_offset() == 0xac && value == 0xe));
    CHECK(!acpi::ResetRegister::of(fadt.cut(128)).place.is_usable());

    fadt.put(112, u32{1} << 20).put(244, port).put(248, u64{0x900});
    CHECK(control() == std::pair(port, u64{0x900}));
    CHECK(!read_power_registers({}).soft_off().is_usable());
}

TEST_CASE("only a FADT that has the flag can deny that there is an 8042") {
    Blob fadt = table("FACP", 116).put(8, u8{3});
    CHECK(denies_keyboard_controller(fadt));
    CHECK(!denies_keyboard_controller(Blob(fadt).put(109, u8{2})));
    CHECK(!denies_keyboard_controller(Blob(fadt).put(8, u8{1})));
    CHECK(!denies_keyboard_controller({}));
}

TEST_CASE("the power button is served if it is fixed hardware, but not on a laptop") {
    Blob fadt = table("FACP", 116).put(46, u16{9}).put(56, u32{0x600});
    CHECK(read_power_registers(fadt).has_button);
    CHECK(!read_power_registers(Blob(fadt).put(112, u32{1} << 4)).has_button);
    CHECK(!read_power_registers(Blob(fadt).put(112, u32{1} << 20)).has_button);
    CHECK(!read_power_registers(Blob(fadt).put(45, u8{2})).has_button);
}

TEST_CASE("ISA interrupts follow the MADT's overrides, up to an entry of length zero") {
    using Entry = std::array<u8, 10>;
    Blob madt = table("APIC", 44);
    madt.add(Entry{2, 10, 0, 0, 2}).add(Entry{2, 10, 0, 4, 20, 0, 0, 0, 0xf});
    madt.add(Entry{2, 0}).add(Entry{2, 10, 0, 3, 21});
    CHECK(route_isa_interrupt(madt, 4).interrupt == 20);
    CHECK(route_isa_interrupt(madt, 4).flags ==
          (InterruptFlags::level | InterruptFlags::active_low));
    CHECK(route_isa_interrupt(madt, 0).flags == InterruptFlags::none);
    CHECK(route_isa_interrupt(madt, 0, InterruptFlags::active_low).flags ==
          InterruptFlags::active_low);
    CHECK(route_isa_interrupt(madt, 3).interrupt == 3);
    CHECK(route_isa_interrupt(madt.cut(63), 4).interrupt == 4);
}

TEST_CASE("the RTC is read in BCD and binary, and in 12 and 24 hours") {
    CHECK(unix_time({0, 0, 0, 1, 1, 0, 0x02}) == 946684800);
    CHECK(unix_time({0x56, 0x34, 0x12, 0x29, 0x02, 0x24, 0x02}) == 1709210096);
    CHECK(unix_time({56, 34, 0x80 | 12, 29, 2, 24, 0x04}) == 1709210096);
    CHECK(unix_time({0, 0, 0x12, 1, 1, 0, 0x00}) == 946684800);
    CHECK(unix_time({59, 59, 0x80 | 11, 31, 12, 99, 0x04}) == 4102444799);
}

TEST_CASE("an RTC that holds no date gives no time") {
    CHECK(!unix_time({0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff}));
    CHECK(!unix_time({}));
    CHECK(!unix_time({0, 0, 0, 0x29, 2, 0x23, 0x02}));
    CHECK(!unix_time({0x1a, 0, 0, 1, 1, 0, 0x02}));
}

TEST_CASE("Multiboot2 tags are visited only while they are whole") {
    Blob map = Blob().add(u64{32}).put(8, multiboot2::MemoryRange{0x1000, 1});
    map.put(40, multiboot2::MemoryRange{0x2000, 1});
    Blob information = boot_information({{Tag::command_line, Blob(3)}, {Tag::memory_map, map}});
    auto sum_of_bases = [](const Blob& bytes) {
        u64 sum = 0;
        multiboot2::for_each_memory_range(bytes, [&](auto range) { sum += range.base; });
        return sum;
    };
    CHECK(sum_of_bases(information) == 0x3000);
    for (size_t length = 0; length < information.size(); ++length)
        CHECK(sum_of_bases(information.cut(length)) == 0);
    CHECK(sum_of_bases(Blob(information).put(12, u32{0})) == 0);
    CHECK(sum_of_bases(Blob(information).put(32, u32{0})) == 0);
}

TEST_CASE("ACPI tables are found through the XSDT if there is one, else the RSDT") {
    std::map<u64, Blob> memory{{0x10, table("RSDT", 44).put(36, 0xbad).put(40, 0x30)},
                               {0x20, table("XSDT", 52).put(44, u64{0x40})},
                               {0x30, table("APIC", 50)},
                               {0x40, table("APIC", 60)}};
    auto map = [&](Physical address, u64 size) {
        Bytes bytes = memory[address.value];
        return size <= bytes.size() ? bytes.first(size) : Bytes{};
    };
    auto size_of_madt = [&](const Blob& information) {
        return acpi::find_table(information, acpi::signature("APIC"), map).size();
    };
    Blob old_rsdp = Blob().put(16, 0x10), new_rsdp = Blob(old_rsdp).put(24, u64{0x20});
    CHECK(size_of_madt(boot_information({{Tag::old_rsdp, old_rsdp}})) == 50);
    CHECK(size_of_madt(boot_information({{Tag::new_rsdp, new_rsdp}, {Tag::old_rsdp, old_rsdp}})) ==
          60);
    CHECK(size_of_madt(boot_information({})) == 0);
    memory[0x30].put(4, u32{8});
    CHECK(size_of_madt(boot_information({{Tag::old_rsdp, old_rsdp}})) == 0);
}

TEST_CASE("an ELF program is refused unless each segment is safe to map") {
    constexpr elf::Segment64 text{elf::load, elf::may_execute, 0, 0x1000, 0, 100, 100};
    auto takes = [&](elf::Segment64 second) {
        return elf::Program::parse(executable({text, second}), 0x10000).has_value();
    };
    CHECK(takes({elf::load, elf::may_write, 0, 0x2000, 0, 8, 0xe000}));
    CHECK(!takes({elf::load, elf::may_write | elf::may_execute, 0, 0x2000, 0, 8, 8}));
    CHECK(!takes({elf::load, 0, 0, 0x1800, 0, 8, 8}));
    CHECK(!takes({elf::load, 0, 0, 0x2000, 0, 8, 0xe001}));
    CHECK(!takes({elf::load, 0, 0, 0x2000, 0, 9, 8}));
    CHECK(!takes({elf::load, 0, ~u64{0}, 0x2000, 0, 8, 8}));

    Blob file = executable({text});
    CHECK(elf::Program::parse(file, 0x10000)->entry() == 0x1000);
    for (size_t length = 0; length < file.size(); ++length)
        CHECK(!elf::Program::parse(file.cut(length), 0x10000));
}
