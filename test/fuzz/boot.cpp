// What the boot loader and the firmware say, as the kernel and root read it.
#include "kernel/boot/boot_memory.hpp"
#include "root/firmware.hpp"
#include "test/fuzz/fuzz.hpp"
#include "test/host/kernel/firmware.hpp"
#include "test/host/kernel/iommu_models.hpp"
#include <algorithm>
#include <cairn/acpi.hpp>
#include <list>
#include <memory>

namespace cairn::fuzz {
namespace {

using namespace kernel;
using namespace kernel::test;
using multiboot2::MemoryRange;

// Multiboot2's information.

bool touches(u128 base, u128 size, PhysicalRange range) {
    return size != 0 && base < u128{range.base} + range.size && range.base < base + size;
}

/// Each part is in an entry for available RAM, and none in another entry.
bool is_free_ram(Bytes information, PhysicalRange wanted) {
    std::vector<MemoryRange> map;
    multiboot2::for_each_memory_range(information, [&](MemoryRange one) { map.push_back(one); });
    std::ranges::sort(map, {}, &MemoryRange::base);
    u128 covered = wanted.base;
    for (const MemoryRange& range : map) {
        if (range.type != MemoryRange::available && touches(range.base, range.size, wanted))
            return false;
        if (range.type == MemoryRange::available && range.base <= covered)
            covered = std::max(covered, u128{range.base} + range.size);
    }
    return covered >= wanted.base + wanted.size;
}

void check_grants(Bytes information, PhysicalRange pool) {
    Machine machine(64);
    RangeSpace space(machine.quota, bit(36));
    if (grant_physical_memory(space, information, {&pool, 1})) {
        u64 pages = 0;
        for (Range* range = space.first(); range; range = space.first(range->limit())) {
            require(!touches(range->base() * page_size, range->count() * page_size, pool),
                    "root gets none of the pool");
            pages += range->count();
        }
        require(pages + (pool.base < bit(48) ? pool.size / page_size : 0) >= bit(36),
                "root gets all other pages");
    }
    while (Range* range = space.first())
        range->dismantle();
}

void read_information(Bytes information) {
    if (auto page = find_low_page(information))
        require(page->value < MiB && !page->page_offset() &&
                    is_free_ram(information, {page->value, page_size}),
                "other CPUs start in free RAM that an IPI can name");

    constexpr PhysicalRange image{2 * MiB, 300 * KiB};
    auto pool = place_pool(information, {&image, 1});
    if (!pool)
        return;
    require(pool->size != 0 && (pool->base | pool->size) % large_page_size == 0 &&
                is_free_ram(information, *pool) && !touches(image.base, image.size, *pool),
            "the pool is made of large pages of free RAM");
    multiboot2::for_each_tag(information, multiboot2::Tag::module, [&](Bytes body) {
        if (auto module = read_at<multiboot2::Module>(body, 0);
            module && module->start < module->end)
            require(!touches(module->start, module->end - module->start, *pool),
                    "the pool covers no module");
    });
    require(first_module(information).value_or(image).size < 4 * GiB, "a module's size is sound");
    check_grants(information, *pool);
}

std::vector<Input> informations() {
    auto module = [](u32 start, u32 end) { return Blob(u32{3}, u32{16}, start, end); };
    auto entry = [](u64 base, u64 size, u64 type = 1) { return Blob(base, size, type); };
    Blob map_of_four(u32{6}, u32{16 + 4 * 24}, u64{24});
    return {Blob(u64{0}, module(3 * MiB, 4 * MiB + 1), module(40 * MiB, 50 * MiB), map_of_four,
                 entry(0, 639 * KiB), entry(639 * KiB, 385 * KiB, 2), entry(MiB, 63 * MiB),
                 entry(60 * MiB, 64 * KiB, 3)),
            Blob(u64{0}, map_of_four, entry(4 * GiB, 16 * MiB), entry(0, GiB), entry(GiB, 1, 4),
                 entry(4 * GiB + 16 * MiB, 16 * MiB), module(0, 5))};
}

// ACPI's tables. An input is the start of physical memory, and begins with the RSDP.

void check_madt(Bytes madt) {
    size_t room = madt.size();
    acpi::for_each_cpu(madt, [&](u32 id) {
        require(id != ~0U && room >= 8, "each CPU has an entry, and an ID that is no broadcast");
        room -= 8;
    });
    acpi::for_each_io_apic(madt, [](const acpi::IoApic& io_apic) {
        require(io_apic.address != 0 && io_apic.address % 4 == 0, "an I/O APIC can be addressed");
    });
    auto flags = root::route_isa_interrupt(madt, 4).flags;
    require(!has(flags, ~(InterruptFlags::level | InterruptFlags::active_low)),
            "a route has only a trigger and a polarity");
}

void check_mcfg(Bytes mcfg) {
    acpi::for_each_ecam(mcfg, [](const acpi::Ecam& ecam) {
        require(ecam.address % page_size == 0 && ecam.first_bus <= ecam.last_bus &&
                    u128{ecam.address} + (ecam.last_bus + 1) * MiB <= physical_limit,
                "configuration space can be mapped");
    });
}

void check_iommus(Bytes dmar, Bytes ivrs, Bytes mcfg) {
    Board board;
    board.functions[0x00e0].values[0x18] = 0x05'02'00;
    board.functions[0x0208].values[0x18] = 0x04'04'02;
    auto topology = std::make_unique<iommu::Topology>();
    if (dmar.empty() ? !topology->read_ivrs(ivrs) : !topology->read_dmar(dmar, mcfg))
        return;
    for (const auto& unit : topology->units)
        require(unit.registers.value && !unit.registers.page_offset() &&
                    u128{unit.registers.value} + unit.size <= physical_limit,
                "an IOMMU's registers can be mapped");
    for (const auto& scope : topology->scopes)
        require(scope.unit < topology->units.count &&
                    scope.devices.first >> 16 == scope.devices.last >> 16,
                "a scope is behind an IOMMU, and within a segment");
    for (const auto& io_apic : topology->io_apics)
        require(io_apic.unit < topology->units.count, "an I/O APIC is behind an IOMMU");
    for (const auto& region : topology->regions)
        require(region.first_page < region.end_page &&
                    region.end_page <= physical_limit / page_size,
                "a reserved region is a range of pages");
}

void check_power(Bytes fadt, auto map) {
    root::PowerRegisters registers = root::read_power_registers(fadt);
    using Space = acpi::GenericAddress::Space;
    acpi::GenericAddress reset = acpi::ResetRegister::of(fadt).place;
    require(!reset.is_usable() || reset.space == Space::pci ||
                reset.address < (reset.space == Space::port ? bit(16) : physical_limit),
            "a usable register can be reached");
    if (auto types =
            root::find_soft_off(acpi::map_table(registers.dsdt, acpi::signature("DSDT"), map)))
        require((types->value[0] | types->value[1]) < 8, "a sleep type fits its field");
}

void read_tables(Bytes memory) {
    std::list<Input> mapped;  // Copies, so that the sanitizer sees a read beyond one.
    auto map = [&](Physical address, u64 size) -> Bytes {
        if (!fits(address.value, size, memory.size()))
            return {};
        return mapped.emplace_back(memory.data() + address.value,
                                   memory.data() + address.value + size);
    };
    Bytes rsdp =
        memory.first(std::min<size_t>(memory.size(), read_at<u8>(memory, 15) == 0 ? 20 : 36));
    Blob information(u64{0}, u32(rsdp.size() == 20 ? 14 : 15), u32(8 + rsdp.size()));
    information.insert(information.end(), rsdp.begin(), rsdp.end());

    auto find = [&](const char(&name)[5]) {
        Bytes table = acpi::find_table(information, acpi::signature(name), map);
        require(table.empty() || (read_at<u32>(table, 0) == acpi::signature(name) &&
                                  read_at<u32>(table, 4) == table.size() && table.size() >= 36),
                "a table is whole, and the one that was asked for");
        return table;
    };
    Bytes mcfg = find("MCFG");
    check_mcfg(mcfg);
    check_madt(find("APIC"));
    check_iommus(find("DMAR"), find("IVRS"), mcfg);
    check_power(find("FACP"), map);
}

/// The RSDP, a root table, the DSDT and the others.
Input firmware(bool is_intel) {
    auto put = [](Blob& blob, size_t offset, const auto&... values) {
        Blob bytes(values...);
        blob.resize(std::max(blob.size(), offset + bytes.size()));
        std::ranges::copy(bytes, &blob[offset]);
    };
    auto after = [&](size_t offset, const auto&... values) {
        Blob blob;
        put(blob, offset, values...);
        return blob;
    };
    Blob memory, list = after(35, u8{0});
    auto add = [&](const char(&name)[5], Blob table, u32 address) {
        put(table, 0, acpi::signature(name), u32(table.size()));
        put(memory, address, table);
    };
    auto add_listed = [&](const char(&name)[5], const Blob& table) {
        list.append(is_intel ? Blob(u64{memory.size()}) : Blob(u32(memory.size())));
        add(name, table, u32(memory.size()));
    };
    constexpr u32 root_table = 40, dsdt = 128, s5 = acpi::signature("_S5_");
    add("DSDT",
        is_intel ? after(36, u8{0x08}, u8{'\\'}, s5, u32{0x0a'02'06'12}, u32{0x00'07'0b'05})
                 : after(36, u16{0x0e'14}, s5, u16{0xa4'00}, u32{0x01'02'04'12}, u8{0}),
        dsdt);

    Blob fadt = after(40, dsdt, u16{0}, u16{9}, u32{0xb2}, u32{0xf1}, u64{0x600}, u64{0x604});
    put(fadt, 80, u64{0x620}, u32{0x0400'0204}, u32{16});
    if (is_intel)
        put(fadt, 112, u32{1 << 10}, u32{0x801}, u64{0xcf9}, u8{6});
    else  // Hardware-reduced, with a reset register that no page table can map.
        put(fadt, 112, u32{1 << 20 | 1 << 10}, u32{0x800}, physical_limit, u8{6});
    put(fadt, is_intel ? 172 : 244, u32{0x1000}, u64{0xfed8'0804});
    add_listed("FACP", fadt);
    add_listed("APIC", after(44, u32{0x02'00'08'00}, u32{1}, u32{0x1009}, u32{300}, u64{1},
                             u32{0x0c01}, u64{0xfec0'0000}, u32{0x04'00'0a'02}, u32{20}, u16{15}));
    add_listed("MCFG", after(44, u64{0xe000'0000}, u64{0xff00'0000}));
    add_listed(is_intel ? "DMAR" : "IVRS", is_intel ? example_dmar() : example_ivrs());
    add(is_intel ? "XSDT" : "RSDT", list, root_table);
    put(memory, 15, u8(is_intel ? 2 : 0), root_table, u32{36}, u64{root_table});
    return memory;
}

std::vector<Input> firmwares() {
    return {firmware(true), firmware(false)};
}

const Target multiboot("multiboot", read_information, informations, 1000);
const Target tables("acpi", read_tables, firmwares, 3000);

}  // namespace
}  // namespace cairn::fuzz
