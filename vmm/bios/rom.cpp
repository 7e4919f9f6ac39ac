// The layouts are those of SMBIOS 2.8 (DMTF DSP0134).
#include "vmm/bios/rom.hpp"

#include "lib/format.hpp"
#include "vmm/acpi/writer.hpp"
#include "vmm/bios/low_memory.hpp"
#include "vmm/platform.hpp"
#include "vmm/trust/sha256.hpp"
#include <algorithm>

namespace cairn::vmm::bios {
namespace {

constexpr std::string_view maker = "Cairn";

/// Linux trusts ACPI and PCI only on firmware that is not too old. This never changes, so that no
/// guest takes a new VMM for a new machine.
constexpr std::string_view date = "01/01/2026";

// clang-format off
constexpr u8 reset_code[] = {
    0xb0, 0xfe,                              // mov $0xfe, %al
    0xe6, platform::port::keyboard_command,  // out %al, $0x64
    0xf4,                                    // hlt
    '0', '1', '/', '0', '1', '/', '2', '6', 0,
    0xfc,                                    // The model: an AT.
};
// clang-format on

struct [[gnu::packed]] EntryPoint {
    char anchor[4] = {'_', 'S', 'M', '_'};
    u8 checksum, length = 31, major = 2, minor = 8;
    u16 largest_structure;
    u8 revision, formatted[5];
    char dmi_anchor[5] = {'_', 'D', 'M', 'I', '_'};
    u8 dmi_checksum;
    u16 table_length;
    u32 table;
    u16 structure_count;
    u8 bcd_revision = 0x28;
};

// Each structure follows a header of four bytes. It names its strings by number, from 1.

struct [[gnu::packed]] Firmware {
    static constexpr u8 type = 0;

    u8 vendor = 1, version = 2;
    u16 segment = rom::segment;
    u8 release_date = 3, rom_size = 0;
    u64 characteristics = bit(3);           ///< Not told.
    u8 more[2] = {bit(0), bit(4)};          ///< ACPI, and a virtual machine.
    u8 releases[4] = {255, 255, 255, 255};  ///< None.
};

struct Product {
    static constexpr u8 type = 1;

    u8 manufacturer = 1, name = 2, version = 0, serial_number = 3;
    std::array<u8, 16> uuid;
    u8 woken_by = 6;  ///< The power switch.
    u8 sku = 0, family = 0;
};

struct Enclosure {
    static constexpr u8 type = 3;

    u8 manufacturer = 1, kind = 1;  ///< Other.
    u8 version = 0, serial_number = 0, asset_tag = 0;
    u8 states[3] = {3, 3, 3};  ///< Safe.
    u8 security = 2;           ///< Unknown.
};

struct End {
    static constexpr u8 type = 127;
};

static_assert(sizeof(EntryPoint) == 31 && sizeof(Firmware) == 20 && sizeof(Product) == 23 &&
              sizeof(Enclosure) == 9);

/// Version 8 (RFC 9562, section 5.8), from the name's hash. SMBIOS stores the first three fields
/// with their low bytes first.
std::array<u8, 16> uuid_of(std::string_view name) {
    trust::Sha256 hash;
    hash.start();
    hash.add(bytes_of("Cairn guest "));
    hash.add(bytes_of(name));
    std::array<u8, 16> uuid;
    std::copy_n(hash.digest().begin(), uuid.size(), uuid.begin());
    uuid[6] = 0x80 | (uuid[6] & 0x0f);
    uuid[8] = 0x80 | (uuid[8] & 0x3f);
    for (auto [first, end] : {std::pair(0, 4), {4, 6}, {6, 8}})
        std::reverse(&uuid[first], &uuid[end]);
    return uuid;
}

template <typename T>
void put_structure(TableWriter& out, EntryPoint& entry, const T& fields,
                   std::initializer_list<std::string_view> strings) {
    u64 start = out.position();
    out.put(T::type);
    out.put(u8(4 + (std::is_empty_v<T> ? 0 : sizeof(T))));
    out.put(u16(entry.structure_count++));
    if constexpr (!std::is_empty_v<T>)
        out.put(fields);
    for (std::string_view text : strings) {
        out.put_text(text);
        out.put(u8{0});
    }
    if (strings.size() == 0)
        out.put(u8{0});
    out.put(u8{0});
    entry.largest_structure = std::max(+entry.largest_structure, int(out.position() - start));
}

}  // namespace

void install_rom(GuestMemory& memory, std::string_view guest_name) {
    constexpr u64 table = align_up(sizeof(EntryPoint), 16), dmi = offsetof(EntryPoint, dmi_anchor);
    std::array<u8, 256> tables{};
    TableWriter out(tables);
    EntryPoint entry{.table = u32(rom::smbios.address().value + table)};
    out.put(std::array<u8, table>{});
    put_structure(out, entry, Firmware{}, {maker, "1", date});
    put_structure(out, entry, Product{.uuid = uuid_of(guest_name)}, {maker, "Guest", guest_name});
    put_structure(out, entry, Enclosure{}, {maker});
    put_structure(out, entry, End{}, {});

    entry.table_length = u16(out.position() - table);
    out.put_at(0, entry);
    out.put_checksum(offsetof(EntryPoint, dmi_checksum), dmi, sizeof(entry) - dmi);
    out.put_checksum(offsetof(EntryPoint, checksum), 0, sizeof(entry));
    (void)memory.write_bytes(rom::smbios.address(), tables);
    (void)memory.write_bytes(rom::reset.address(), reset_code);
}

}  // namespace cairn::vmm::bios
