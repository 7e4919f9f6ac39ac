#include "root/firmware.hpp"

namespace cairn::root {
namespace {

struct [[gnu::packed]] SourceOverride {
    u8 type, length, bus, irq;
    u32 interrupt;
    u16 flags;
};

static_assert(sizeof(SourceOverride) == 10);

namespace fadt_offset {
constexpr u64 dsdt = 40, profile = 45, sci = 46, smi_command = 48, acpi_enable = 52, pm1_event = 56,
              pm1_control = 64, gpe = 80, pm1_event_length = 88, gpe_length = 92, flags = 112,
              x_dsdt = 140, x_pm1_event = 148, x_pm1_control = 172, x_gpe = 220,
              sleep_control = 244, sleep_status = 256;
}

/// Reads an AML constant (section 20.2.3) and moves past it. Returns its low 16 bits.
std::optional<u16> take_constant(Bytes aml, u64& offset) {
    constexpr u8 zero = 0x00, one = 0x01, byte = 0x0a, word = 0x0b, dword = 0x0c, qword = 0x0e,
                 ones = 0xff;
    auto take = [&](u64 size) { return std::exchange(offset, offset + size); };
    switch (read_at<u8>(aml, take(1)).value_or(0x80)) {
    case zero: return 0;
    case one: return 1;
    case ones: return 0xffff;
    case byte: return read_at<u8>(aml, take(1));
    case word: return read_at<u16>(aml, take(2));
    case dword: return read_at<u16>(aml, take(4));
    case qword: return read_at<u16>(aml, take(8));
    default: return std::nullopt;
    }
}

/// A package with one element is ACPI 1.0's form, which has both values in that.
std::optional<SleepTypes> read_sleep_package(Bytes aml, u64 offset) {
    constexpr u8 package_op = 0x12, variable_package_op = 0x13;
    auto opcode = read_at<u8>(aml, offset), length_lead = read_at<u8>(aml, offset + 1);
    if ((opcode != package_op && opcode != variable_package_op) || !length_lead)
        return std::nullopt;
    offset += 2 + bits(*length_lead, 7, 6);
    u16 count = opcode == package_op ? read_at<u8>(aml, offset++).value_or(0)
                                     : take_constant(aml, offset).value_or(0);
    auto first = take_constant(aml, offset);
    if (count == 0 || !first)
        return std::nullopt;
    auto second = count > 1 ? take_constant(aml, offset) : u16(*first >> 8);
    return second ? std::optional(SleepTypes{{u8(*first & 7), u8(*second & 7)}}) : std::nullopt;
}

}  // namespace

InterruptRoute route_isa_interrupt(Bytes madt, u16 irq, InterruptFlags usual) {
    InterruptRoute route{irq, usual};
    acpi::for_each_entry(madt, acpi::MadtEntry::source_override, [&](Bytes bytes) {
        auto entry = read_at<SourceOverride>(bytes, 0);
        if (!entry || entry->bus != 0 || entry->irq != irq)
            return;
        auto choose = [&](u64 field, InterruptFlags flag) {
            return field == 3 ? flag : field == 0 ? usual & flag : InterruptFlags::none;
        };
        route = {entry->interrupt, choose(bits(entry->flags, 1, 0), InterruptFlags::active_low) |
                                       choose(bits(entry->flags, 3, 2), InterruptFlags::level)};
    });
    return route;
}

bool denies_keyboard_controller(Bytes fadt) {
    constexpr u64 revision = 8, boot_flags = 109;
    constexpr u8 has_8042 = 1 << 1;
    auto flags = read_at<u8>(fadt, boot_flags);
    return flags && fadt[revision] >= 3 && !(*flags & has_8042);
}

PowerRegisters read_power_registers(Bytes fadt) {
    using namespace fadt_offset;
    using Place = PowerRegisters::Place;
    constexpr u32 button_needs_aml = 1 << 4, hardware_reduced = 1 << 20;
    constexpr u8 mobile = 2, tablet = 8;
    auto field = [&](u64 offset) { return read_at<u32>(fadt, offset).value_or(0); };
    auto byte = [&](u64 offset) { return read_at<u8>(fadt, offset).value_or(0); };
    auto place = [&](u64 offset) { return read_at<Place>(fadt, offset).value_or(Place{}); };

    u64 wide_dsdt = read_at<u64>(fadt, x_dsdt).value_or(0);
    PowerRegisters registers{.dsdt = {wide_dsdt ? wide_dsdt : field(dsdt)}};
    if (field(flags) & hardware_reduced) {
        registers.sleep_control = place(sleep_control);
        registers.sleep_status = place(sleep_status);
        return registers;
    }
    for (u64 block = 0; block < 2; ++block) {
        auto either = [&](u64 wide_offset, u64 port_offset) {
            Place wide = place(wide_offset + block * sizeof(Place));
            Place port{.space = Place::Space::port, .address = field(port_offset + block * 4)};
            return wide.is_usable() && wide.space != Place::Space::pci ? wide : port;
        };
        registers.control[block] = either(x_pm1_control, pm1_control);
        registers.fixed_events[block] = {either(x_pm1_event, pm1_event), byte(pm1_event_length)};
        registers.general_events[block] = {either(x_gpe, gpe), byte(gpe_length + block)};
    }
    registers.smi_command = field(smi_command) <= 0xffff ? u16(field(smi_command)) : 0;
    registers.acpi_enable = byte(acpi_enable);
    registers.interrupt = u16(field(sci));
    registers.has_button = registers.fixed_events[0].place.is_usable() && registers.interrupt &&
                           !(field(flags) & button_needs_aml) && byte(profile) != mobile &&
                           byte(profile) != tablet;
    return registers;
}

std::optional<SleepTypes> find_soft_off(Bytes aml) {
    constexpr u8 name_op = 0x08, method_op = 0x14, root_prefix = '\\', return_op = 0xa4;
    for (u64 offset = 0; offset + 1 < aml.size(); ++offset) {
        bool is_method = aml[offset] == method_op;
        if (aml[offset] != name_op && !is_method)
            continue;
        u64 name = offset + 1 + (is_method ? 1 + bits(aml[offset + 1], 7, 6) : 0);
        name += read_at<u8>(aml, name) == root_prefix;
        // A byte of flags follows a method's name.
        if (read_at<u32>(aml, name) != acpi::signature("_S5_") ||
            (is_method && read_at<u8>(aml, name + 5) != return_op))
            continue;
        if (auto types = read_sleep_package(aml, name + (is_method ? 6 : 4)))
            return types;
    }
    return std::nullopt;
}

std::optional<u64> unix_time(RtcRegisters registers) {
    constexpr u8 counts_24_hours = 1 << 1, is_binary = 1 << 2, afternoon = 1 << 7;
    bool valid = true;
    auto decode = [&](u8 value, u64 lowest, u64 highest) {
        bool binary = registers.status_b & is_binary;
        u64 number = binary ? value : value / 16 * 10 + value % 16;
        valid &= (binary || value % 16 < 10) && number >= lowest && number <= highest;
        return number;
    };

    u64 year = decode(registers.year, 0, 99), month = decode(registers.month, 1, 12);
    if (!valid)
        return std::nullopt;
    const u8 lengths[] = {31, u8(year % 4 ? 28 : 29), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    constexpr u64 days_until_2000 = 10957;
    u64 days = days_until_2000 + year * 365 + (year + 3) / 4;
    for (u8 length : Bytes(lengths, month - 1))
        days += length;
    days += decode(registers.day, 1, lengths[month - 1]) - 1;

    u64 hour = registers.status_b & counts_24_hours
                   ? decode(registers.hour, 0, 23)
                   : decode(registers.hour & ~afternoon, 1, 12) % 12 +
                         (registers.hour & afternoon ? 12 : 0);
    u64 minutes = (days * 24 + hour) * 60 + decode(registers.minute, 0, 59);
    u64 seconds = minutes * 60 + decode(registers.second, 0, 59);
    return valid ? std::optional(seconds) : std::nullopt;
}

}  // namespace cairn::root
