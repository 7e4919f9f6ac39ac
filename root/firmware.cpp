#include "root/firmware.hpp"

#include <cairn/acpi.hpp>

namespace cairn::root {
namespace {

struct [[gnu::packed]] SourceOverride {
    u8 type, length, bus, irq;
    u32 interrupt;
    u16 flags;
};

static_assert(sizeof(SourceOverride) == 10);

namespace fadt_offset {
constexpr u64 dsdt = 40, smi_command = 48, acpi_enable = 52, pm1a_control = 64, pm1b_control = 68,
              flags = 112, reset = 116, reset_value = 128, x_dsdt = 140, x_pm1a_control = 172,
              x_pm1b_control = 184, sleep_control = 244;
}

u16 as_port(u64 address) {
    return address <= 0xffff ? u16(address) : 0;
}

/// The port in a generic address, or `fallback` if that is absent or zero.
u16 generic_port(Bytes fadt, u64 offset, u32 fallback) {
    auto generic = read_at<acpi::GenericAddress>(fadt, offset);
    if (!generic || !generic->address)
        return as_port(fallback);
    return generic->space == acpi::GenericAddress::Space::port ? as_port(generic->address) : 0;
}

/// Reads an AML constant (section 20.2.3) and moves past it. Returns its low byte.
std::optional<u8> take_constant(Bytes aml, u64& offset) {
    constexpr u8 zero = 0x00, one = 0x01, byte = 0x0a, word = 0x0b, dword = 0x0c;
    auto opcode = read_at<u8>(aml, offset++);
    if (opcode == zero || opcode == one)
        return opcode;
    if (opcode != byte && opcode != word && opcode != dword)
        return std::nullopt;
    return read_at<u8>(aml, std::exchange(offset, offset + bit(*opcode - byte)));
}

std::optional<SleepTypes> read_sleep_package(Bytes aml, u64 offset) {
    constexpr u8 package_op = 0x12;
    auto length_lead = read_at<u8>(aml, offset + 1);
    if (read_at<u8>(aml, offset) != package_op || !length_lead)
        return std::nullopt;
    offset += 2 + bits(*length_lead, 7, 6);
    u8 element_count = read_at<u8>(aml, offset++).value_or(0);
    auto first = take_constant(aml, offset);
    auto second = element_count > 1 ? take_constant(aml, offset) : first;
    if (element_count == 0 || !first || !second)
        return std::nullopt;
    return SleepTypes{{u8(*first & 7), u8(*second & 7)}};
}

}  // namespace

InterruptRoute route_isa_interrupt(Bytes madt, u8 irq) {
    InterruptRoute route{irq, InterruptFlags::none};
    acpi::for_each_entry(madt, acpi::MadtEntry::source_override, [&](Bytes bytes) {
        auto entry = read_at<SourceOverride>(bytes, 0);
        if (!entry || entry->bus != 0 || entry->irq != irq)
            return;
        route = {entry->interrupt, InterruptFlags::none};
        if (bits(entry->flags, 1, 0) == 3)
            route.flags |= InterruptFlags::active_low;
        if (bits(entry->flags, 3, 2) == 3)
            route.flags |= InterruptFlags::level;
    });
    return route;
}

PowerRegisters read_power_registers(Bytes fadt) {
    using namespace fadt_offset;
    constexpr u32 has_reset = 1 << 10, hardware_reduced = 1 << 20;
    auto field = [&](u64 offset) { return read_at<u32>(fadt, offset).value_or(0); };

    u64 wide_dsdt = read_at<u64>(fadt, x_dsdt).value_or(0);
    PowerRegisters registers{.dsdt = {wide_dsdt ? wide_dsdt : field(dsdt)}};
    if (field(flags) & has_reset) {
        registers.reset = generic_port(fadt, reset, 0);
        registers.reset_value = read_at<u8>(fadt, reset_value).value_or(0);
    }
    if (field(flags) & hardware_reduced) {
        registers.sleep_control = generic_port(fadt, sleep_control, 0);
        return registers;
    }
    registers.control[0] = generic_port(fadt, x_pm1a_control, field(pm1a_control));
    registers.control[1] = generic_port(fadt, x_pm1b_control, field(pm1b_control));
    registers.smi_command = as_port(field(smi_command));
    registers.acpi_enable = u8(field(acpi_enable));
    return registers;
}

std::optional<SleepTypes> find_soft_off(Bytes aml) {
    constexpr u8 name_op = 0x08, root_prefix = '\\';
    for (u64 offset = 0; offset < aml.size(); ++offset) {
        if (aml[offset] != name_op)
            continue;
        u64 name = offset + 1 + (read_at<u8>(aml, offset + 1) == root_prefix);
        if (read_at<u32>(aml, name) != acpi::signature("_S5_"))
            continue;
        if (auto types = read_sleep_package(aml, name + 4))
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
