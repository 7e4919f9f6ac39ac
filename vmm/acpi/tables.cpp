#include "vmm/acpi/tables.hpp"

#include "vmm/acpi/aml.hpp"
#include "vmm/acpi/layouts.hpp"
#include "vmm/devices/power_registers.hpp"
#include "vmm/devices/rtc_registers.hpp"
#include "vmm/devices/uart_registers.hpp"
#include "vmm/pci/function.hpp"

namespace cairn::vmm {

using namespace layout;
namespace port = platform::port;
namespace irq = platform::irq;

namespace {

constexpr u16 pnp_16550a = 0x0501, pnp_pci = 0x0a03, pnp_rtc = 0x0b00;

/// Appends a header and what `body` appends, and returns where the table starts.
u64 put_table(TableWriter& out, const char (&signature)[5], u8 revision, auto body) {
    using acpi::TableHeader;
    out.align(16);
    u64 start = out.position();
    out.put(TableHeader{.signature = acpi::signature(signature),
                        .revision = revision,
                        .oem = {'C', 'A', 'I', 'R', 'N', ' '},
                        .oem_table = {'C', 'A', 'I', 'R', 'N', 'V', 'M', 'M'},
                        .oem_revision = 1,
                        .creator = acpi::signature("CAIR"),
                        .creator_revision = 1});
    body();
    u64 length = out.position() - start;
    out.put_at(start + offsetof(TableHeader, length), u32(length));
    out.put_checksum(start + offsetof(TableHeader, checksum), start, length);
    return start;
}

void put_isa_device(Aml& aml, std::string_view name, u16 product, u16 first_port, u8 port_count,
                    unsigned interrupt) {
    aml.device(name, [&] {
        aml.name("_HID").pnp_id(product);
        aml.name("_CRS").resources([&] {
            aml.ports(first_port, port_count);
            aml.irq(interrupt);
        });
    });
}

/// Each slot's INTA is wired straight to an interrupt (ACPI 6.5, section 6.2.13).
void put_pci_root(Aml& aml, platform::Window high) {
    constexpr u32 any_function = 0xffff;
    constexpr u8 inta = 0, no_link = 0;
    aml.device("PCI0", [&] {
        aml.name("_HID").pnp_id(pnp_pci);
        aml.name("_UID").byte(0);
        aml.name("_CRS").resources([&] {
            aml.window<u16>(Aml::Space::buses, 0, 0);
            aml.ports(port::pci_address, 8);
            aml.window<u16>(Aml::Space::ports, port::pci_window, 0xffff);
            aml.window(Aml::Space::memory, u32(platform::pci_window.value),
                       u32(platform::pci_window_end.value - 1));
            if (high.first != high.end)
                aml.window(Aml::Space::memory, high.first, high.end - 1);
        });
        aml.name("_PRT").package(pci::slot_count, [&] {
            for (unsigned slot = 0; slot < pci::slot_count; ++slot) {
                aml.package(4, [&] {
                    aml.dword(slot << 16 | any_function);
                    aml.byte(inta);
                    aml.byte(no_link);
                    aml.byte(u8(platform::io_apic_pin(platform::pci_irq(slot))));
                });
            }
        });
    });
}

u64 put_dsdt(TableWriter& out, const platform::Equipment& equipment) {
    return put_table(out, "DSDT", 2, [&] {
        Aml aml(out);
        aml.name("_S5_").package({power::soft_off, power::soft_off, 0, 0});
        aml.scope("\\_SB_", [&] {
            put_isa_device(aml, "COM1", pnp_16550a, port::com1, uart::port_count, irq::com1);
            if (equipment.has_com2)
                put_isa_device(aml, "COM2", pnp_16550a, port::com2, uart::port_count, irq::com2);
            put_isa_device(aml, "RTC_", pnp_rtc, port::rtc, rtc::port_count, irq::rtc);
            put_pci_root(aml, equipment.high_pci_window);
        });
    });
}

u64 put_facs(TableWriter& out) {
    out.align(Facs::alignment);
    u64 start = out.position();
    out.put(Facs{.signature = acpi::signature("FACS"), .length = sizeof(Facs), .version = 2});
    return start;
}

/// With no SMI command port, the machine is in ACPI mode from the start.
u64 put_fadt(TableWriter& out, u32 facs, u32 dsdt) {
    constexpr u16 event = port::power_management + power::status;
    constexpr u16 control = port::power_management + power::control;
    constexpr u16 timer = port::power_management + power::timer;
    auto ports = [](u16 first, u8 length, u8 access) {
        return GenericAddress{GenericAddress::ports, u8(length * 8), 0, access, first};
    };
    Fadt fadt{
        .facs = facs,
        .dsdt = dsdt,
        .sci = irq::sci,
        .pm1a_event = event,
        .pm1a_control = control,
        .pm_timer = timer,
        .pm1_event_length = power::event_length,
        .pm1_control_length = power::control_length,
        .pm_timer_length = power::timer_length,
        .c2_latency = Fadt::no_c2,
        .c3_latency = Fadt::no_c3,
        .century = rtc::century,
        .boot_architecture = Fadt::legacy_devices | Fadt::no_vga,
        .flags = Fadt::wbinvd | Fadt::c1 | Fadt::no_fixed_sleep_button | Fadt::no_rtc_wake_status |
                 Fadt::timer_32_bits | Fadt::has_reset_register | Fadt::headless,
        .reset_register = ports(port::reset_control, 1, GenericAddress::byte_access),
        .reset_value = power::system_reset | power::reset_cpu,
        .x_dsdt = dsdt,
        .x_pm1a_event = ports(event, power::event_length, GenericAddress::word_access),
        .x_pm1a_control = ports(control, power::control_length, GenericAddress::word_access),
        .x_pm_timer = ports(timer, power::timer_length, GenericAddress::dword_access),
    };
    return put_table(out, "FACP", Fadt::revision, [&] { out.put(fadt); });
}

u64 put_madt(TableWriter& out, unsigned cpu_count) {
    return put_table(out, "APIC", Madt::revision, [&] {
        out.put(Madt{u32(platform::local_apic.value), Madt::has_pics});
        for (unsigned cpu = 0; cpu < cpu_count; ++cpu)
            out.put(MadtLocalApic{
                .processor = u8(cpu), .apic_id = u8(cpu), .flags = MadtLocalApic::enabled});
        out.put(MadtIoApic{.id = platform::io_apic_id, .address = u32(platform::io_apic.value)});
        out.put(MadtOverride{.irq = irq::pit, .interrupt = platform::io_apic_pin(irq::pit)});
        out.put(MadtOverride{.irq = irq::sci,
                             .interrupt = platform::io_apic_pin(irq::sci),
                             .flags = MadtOverride::active_high | MadtOverride::level_triggered});
        for (unsigned line : irq::pci)
            out.put(
                MadtOverride{.irq = u8(line),
                             .interrupt = platform::io_apic_pin(line),
                             .flags = MadtOverride::active_low | MadtOverride::level_triggered});
        out.put(MadtLocalNmi{.processor = MadtLocalNmi::all_processors, .lint = 1});
    });
}

}  // namespace

bool write_acpi_tables(std::span<u8> memory, GuestPhysical address, platform::Equipment equipment) {
    unsigned cpu_count = equipment.cpu_count;
    if (cpu_count == 0 || cpu_count > platform::max_cpus || address.value % Facs::alignment != 0)
        return false;
    auto address_of = [&](u64 offset) { return u32(address.value + offset); };

    TableWriter out(memory);
    out.put(Rsdp{});
    u32 facs = address_of(put_facs(out));
    u32 dsdt = address_of(put_dsdt(out, equipment));
    const u32 listed[] = {address_of(put_fadt(out, facs, dsdt)),
                          address_of(put_madt(out, cpu_count))};
    u32 rsdt = address_of(put_table(out, "RSDT", 1, [&] { out.put(listed); }));
    u32 xsdt = address_of(put_table(out, "XSDT", 1, [&] {
        for (u64 table : listed)
            out.put(table);
    }));

    out.put_at(0, Rsdp{.signature = {'R', 'S', 'D', ' ', 'P', 'T', 'R', ' '},
                       .oem = {'C', 'A', 'I', 'R', 'N', ' '},
                       .revision = 2,
                       .rsdt = rsdt,
                       .length = sizeof(Rsdp),
                       .xsdt = xsdt});
    out.put_checksum(offsetof(Rsdp, checksum), 0, offsetof(Rsdp, length));
    out.put_checksum(offsetof(Rsdp, extended_checksum), 0, sizeof(Rsdp));
    return !out.overflowed() && fits(address.value, out.position(), 4 * GiB);
}

}  // namespace cairn::vmm
