// The machine that a guest sees: where its memory and devices are, and how they are wired.
#pragma once

#include <cairn/address.hpp>
#include <cairn/assignment.hpp>

namespace cairn::vmm::platform {

/// CPUs are numbered from 0, and a CPU's number is its APIC ID. CPU 0 boots.
inline constexpr unsigned max_cpus = 64;

/// The guest-physical addresses from `first` up to `end`.
struct Window {
    u64 first = 0, end = 0;

    constexpr bool holds(u64 address, u64 size) const {
        return address >= first && fits(address, size, end);
    }
};

/// What differs from one guest's machine to another's, besides its RAM.
struct Equipment {
    unsigned cpu_count = 1;
    bool has_com2 = false;
    Window high_pci_window;  ///< Above the RAM, and mostly empty.
};

/// RAM backs [0, low_ram_size) and, if more is left, [high_ram, high_ram + high_ram_size). The
/// guest's memory map reserves [legacy_hole, extended_memory), though RAM backs that too.
inline constexpr GuestPhysical legacy_hole{0xa'0000};
inline constexpr GuestPhysical extended_memory{1 * MiB};
inline constexpr GuestPhysical device_hole{guest_hole};
inline constexpr GuestPhysical high_ram{guest_high_ram};

constexpr u64 low_ram_size(u64 ram_size) {
    return ram_size < device_hole.value ? ram_size : device_hole.value;
}

constexpr u64 high_ram_size(u64 ram_size) {
    return ram_size - low_ram_size(ram_size);
}

/// The RSDP comes first, where a guest's search of the BIOS area finds it.
inline constexpr GuestPhysical acpi_tables{0xe'0000};
inline constexpr GuestPhysical rsdp = acpi_tables;
inline constexpr u64 acpi_tables_size = 4 * KiB;

/// For memory BARs. Those of 64 bits go to the high window if they are large.
inline constexpr GuestPhysical pci_window = device_hole, pci_window_end{0xf000'0000};
inline constexpr u64 largest_low_bar = 16 * MiB;

/// With trusted programs. These are memory, which the MTRRs' default makes write-back.
inline constexpr GuestPhysical trust_verdicts = pci_window_end;
inline constexpr GuestPhysical trust_channel = trust_verdicts + large_page_size;

inline constexpr GuestPhysical io_apic{0xfec0'0000};
inline constexpr GuestPhysical local_apic{0xfee0'0000};
inline constexpr u8 io_apic_id = 0;
inline constexpr u64 apic_timer_hz = 1'000'000'000;  ///< Before the timer's divider.

namespace port {
inline constexpr u16 primary_pic = 0x20;
inline constexpr u16 pit = 0x40;
inline constexpr u16 system_control = 0x61;
inline constexpr u16 keyboard_command = 0x64;  ///< Only resets: there is no keyboard controller.
inline constexpr u16 rtc = 0x70;
inline constexpr u16 fast_a20 = 0x92;  ///< Also only resets: A20 is always on.
inline constexpr u16 secondary_pic = 0xa0;
inline constexpr u16 com2 = 0x2f8;
inline constexpr u16 com1 = 0x3f8;
inline constexpr u16 elcr = 0x4d0;
inline constexpr u16 power_management = 0x600;
inline constexpr u16 pci_address = 0xcf8;
inline constexpr u16 reset_control = 0xcf9;
inline constexpr u16 pci_data = 0xcfc;
inline constexpr u16 pci_window = 0x1000;  ///< All ports from here on are for BARs.
}  // namespace port

namespace irq {
inline constexpr unsigned pit = 0, com2 = 3, com1 = 4, rtc = 8, sci = 9;
inline constexpr unsigned pci[] = {10, 11};
}  // namespace irq

/// On the PCI bus. Disk N is in slot `disks` + N, and likewise for NICs and assigned functions.
namespace slot {
inline constexpr unsigned host_bridge = 0, entropy = 1, disks = 2, nics = 10, trust = 18, ahci = 19,
                          backend = 20, assigned = 24;
}

/// The ISA interrupt that a slot's INTA is wired to.
constexpr unsigned pci_irq(unsigned slot) {
    return irq::pci[slot % 2];
}

/// The I/O APIC input of an ISA interrupt.
constexpr unsigned io_apic_pin(unsigned isa_irq) {
    return isa_irq == irq::pit ? 2 : isa_irq;
}

}  // namespace cairn::vmm::platform
