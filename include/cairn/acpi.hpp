// Finding the firmware's ACPI tables (ACPI 6.5, section 5.2).
#pragma once

#include <cairn/address.hpp>
#include <cairn/multiboot2.hpp>

namespace cairn::acpi {

constexpr u32 signature(const char (&text)[5]) {
    return u32(text[0]) | u32(text[1]) << 8 | u32(text[2]) << 16 | u32(text[3]) << 24;
}

struct TableHeader {
    u32 signature, length;
    u8 revision, checksum;
    char oem[6], oem_table[8];
    u32 oem_revision, creator, creator_revision;
};
static_assert(sizeof(TableHeader) == 36);

/// The table at `address`, or no bytes. `map(Physical, size)` makes memory readable and returns
/// its Bytes, or none if it cannot.
Bytes map_table(Physical address, u32 wanted, auto&& map) {
    auto header = read_at<TableHeader>(map(address, sizeof(TableHeader)), 0);
    if (!header || header->signature != wanted || header->length < sizeof(TableHeader) ||
        header->length > 16 * MiB)
        return {};
    return map(address, header->length);
}

/// Visits the Physical address of each table that the XSDT, or else the RSDT, lists.
void for_each_table(Bytes boot_information, auto&& map, auto visit) {
    u64 rsdt = 0, xsdt = 0;
    auto read_rsdp = [&](Bytes rsdp) {
        rsdt = read_at<u32>(rsdp, 16).value_or(0);
        xsdt = read_at<u64>(rsdp, 24).value_or(0);
    };
    multiboot2::for_each_tag(boot_information, multiboot2::Tag::old_rsdp, read_rsdp);
    multiboot2::for_each_tag(boot_information, multiboot2::Tag::new_rsdp, read_rsdp);
    if (!xsdt && !rsdt)
        return;

    u64 width = xsdt ? 8 : 4;
    Bytes list = map_table({xsdt ? xsdt : rsdt}, xsdt ? signature("XSDT") : signature("RSDT"), map);
    for (u64 offset = sizeof(TableHeader); offset + width <= list.size(); offset += width) {
        if (u64 address = xsdt ? *read_at<u64>(list, offset) : *read_at<u32>(list, offset))
            visit(Physical{address});
    }
}

/// The first table with a signature, or no bytes. Checksums are not enforced, because firmware
/// ships with wrong ones.
Bytes find_table(Bytes boot_information, u32 wanted, auto&& map) {
    Bytes table;
    for_each_table(boot_information, map, [&](Physical address) {
        if (table.empty())
            table = map_table(address, wanted, map);
    });
    return table;
}

/// Where a register is (section 5.2.3.2).
struct [[gnu::packed]] GenericAddress {
    enum class Space : u8 { memory, port, pci };

    Space space;
    u8 bit_width, bit_offset, access_size;
    u64 address;  ///< 0 if there is no such register.

    bool is_usable() const {
        return address && space <= Space::pci &&
               address < (space == Space::port ? bit(16) : physical_limit);
    }

    /// In configuration space, which is always that of bus 0.
    u8 pci_function() const { return u8(bits(address, 36, 32) << 3 | bits(address, 18, 16)); }
    u8 pci_offset() const { return u8(address); }
};
static_assert(sizeof(GenericAddress) == 12);

/// Writing `value` to `place` resets the machine (section 4.8.3.6).
struct [[gnu::packed]] ResetRegister {
    GenericAddress place;
    u8 value;

    /// Its place is not usable if the FADT has none.
    static ResetRegister of(Bytes fadt) {
        bool is_supported = read_at<u32>(fadt, 112).value_or(0) & bit(10);
        return read_at<ResetRegister>(is_supported ? fadt : Bytes(), 116).value_or(ResetRegister{});
    }
};

enum class MadtEntry : u8 { local_apic = 0, io_apic = 1, source_override = 2, local_x2apic = 9 };

/// Visits each entry of one type in the MADT, its two header bytes included (section 5.2.12).
void for_each_entry(Bytes madt, MadtEntry type, auto visit) {
    for (u64 offset = 44; offset + 2 <= madt.size(); offset += madt[offset + 1]) {
        u8 length = madt[offset + 1];
        if (length < 2 || !fits(offset, length, madt.size()))
            return;
        if (MadtEntry{madt[offset]} == type)
            visit(madt.subspan(offset, length));
    }
}

/// Visits the APIC ID of each enabled CPU. One can be listed twice, once in each form.
void for_each_cpu(Bytes madt, auto visit) {
    // An ID of all ones marks an empty socket.
    auto offer = [&]<typename Id>(std::optional<Id> id, std::optional<u32> flags) {
        if (id && id != Id(~0) && (flags.value_or(0) & 1))
            visit(u32{*id});
    };
    for_each_entry(madt, MadtEntry::local_apic,
                   [&](Bytes entry) { offer(read_at<u8>(entry, 3), read_at<u32>(entry, 4)); });
    for_each_entry(madt, MadtEntry::local_x2apic,
                   [&](Bytes entry) { offer(read_at<u32>(entry, 4), read_at<u32>(entry, 8)); });
}

struct IoApic {
    u8 type, length, id, reserved;
    u32 address;
    u32 first_interrupt;
};
static_assert(sizeof(IoApic) == 12);

void for_each_io_apic(Bytes madt, auto visit) {
    for_each_entry(madt, MadtEntry::io_apic, [&](Bytes bytes) {
        if (auto entry = read_at<IoApic>(bytes, 0);
            entry && entry->address && entry->address % 16 == 0)
            visit(*entry);
    });
}

/// Where the configuration space of some buses lies (PCI Firmware Specification 3.3, 4.1.2).
struct Ecam {
    u64 address;  ///< Of bus 0, even if that is not among them.
    u16 segment;
    u8 first_bus, last_bus;
    u32 reserved;

    static constexpr u64 bus_size = 1 * MiB;
};
static_assert(sizeof(Ecam) == 16);

void for_each_ecam(Bytes mcfg, auto visit) {
    for (u64 offset = 44; auto ecam = read_at<Ecam>(mcfg, offset); offset += sizeof(Ecam))
        if (ecam->address && ecam->address % Ecam::bus_size == 0 &&
            ecam->first_bus <= ecam->last_bus &&
            fits(ecam->address, (ecam->last_bus + u64{1}) * Ecam::bus_size, physical_limit))
            visit(*ecam);
}

}  // namespace cairn::acpi
