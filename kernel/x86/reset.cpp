#include "kernel/x86/reset.hpp"

#include "kernel/base/log.hpp"
#include "kernel/memory/kernel_space.hpp"
#include "kernel/x86/apic.hpp"
#include "kernel/x86/instructions.hpp"
#include "kernel/x86/pci_ports.hpp"

#include <atomic>
#include <cairn/acpi.hpp>

extern "C" {
/// Makes an NMI stop its CPU.
[[gnu::used]] constinit std::atomic<bool> stopping = false;
[[noreturn]] void halt_forever();
}

namespace cairn::kernel::reset {
namespace {

using Space = acpi::GenericAddress::Space;

Bytes fixed_table;
volatile u8* mapped_register;
u64 second = 3'000'000'000;  ///< In ticks of the TSC. A guess, until it is measured.
bool resets_after_panic;
constinit std::atomic<u64> due = never;

/// An NMI must cut short neither the panic's message nor leaving VMX operation. entry.S goes by the
/// task priority, which is otherwise 0.
void ignore_nmis() {
    write_cr<8>(15);
}

bool stop_other_cpus(u64 reset_time) {
    ignore_nmis();
    if (stopping.exchange(true))
        return false;
    due = reset_time;
    apic::send(0, apic::nmi_to_others);
    return true;
}

void write_register(acpi::ResetRegister reset) {
    auto [place, value] = reset;
    if (mapped_register) {
        *mapped_register = value;
    } else if (place.space == Space::port) {
        port_write<u8>(u16(place.address), value);
    } else {
        port_write<u8>(select_pci_register(place.pci_function(), place.pci_offset()), value);
    }
}

/// Those that reset the devices too come first. The last needs nothing but the CPU.
void try_each_way() {
    constexpr u16 reset_control = 0xcf9, keyboard_command = 0x64;
    constexpr u8 choose_system = 1 << 1, reset_now = 1 << 2, pulse_reset_line = 0xfe;
    auto acpi_reset = acpi::ResetRegister::of(fixed_table);
    // Some boards heed only a second write.
    for (unsigned attempt = 0; attempt < 2 && acpi_reset.place.is_usable(); ++attempt) {
        write_register(acpi_reset);
        spin_for(second / 2);
    }
    for (auto [port, value] : {std::pair<u16, u8>(reset_control, choose_system),
                               {reset_control, choose_system | reset_now},
                               {keyboard_command, pulse_reset_line}}) {
        port_write<u8>(port, value);
        spin_for(second / 4);
    }
    static constexpr u128 no_idt = 0;
    asm volatile("lidt %0; int3" : : "m"(no_idt));  // A triple fault.
}

}  // namespace

void prepare(Bytes fadt, bool follows_panic) {
    acpi::GenericAddress place = acpi::ResetRegister::of(fadt).place;
    if (place.is_usable() && place.space == Space::memory)
        mapped_register = static_cast<volatile u8*>(kernel_space::map_device({place.address}));
    fixed_table = fadt;
    resets_after_panic = follows_panic;
}

void set_clock(u64 tsc_hz) {
    second = tsc_hz;
}

void now() {
    stop_other_cpus(read_tsc() + second / 20);  // Time for them to leave VMX operation.
    stop_this_cpu();
}

// This first deadline is for a panic that never gets its message out.
bool begin_panic() {
    return stop_other_cpus(resets_after_panic ? read_tsc() + 60 * second : never);
}

void end_panic() {
    constexpr u64 seconds_to_read = 10;
    if (!resets_after_panic)
        return;
    log("rebooting the machine in ", seconds_to_read, " s");
    due = read_tsc() + seconds_to_read * second;
}

// Many a board's reset is an INIT, which VMX root operation blocks (SDM 3, 24.8). AMD-V blocks it
// only while GIF is clear, and then no NMI comes here either.
//
// Firmware expects the reset from the CPU that it booted on. The others step in if that is stuck.
extern "C" [[gnu::used]] void stop_this_cpu() {
    constexpr u64 is_boot_cpu = bit(8);
    ignore_nmis();
    if (u64 cr4 = read_cr<4>(); cr4 & cr4::vmxe) {
        asm volatile("vmxoff" : : : "cc", "memory");
        write_cr<4>(cr4 & ~cr4::vmxe);
    }
    if (due != never) {
        u64 delay = read_msr(msr::apic_base) & is_boot_cpu ? 0 : 5 * second;
        while (read_tsc() < due + delay)
            pause();
        try_each_way();
    }
    halt_forever();
}

}  // namespace cairn::kernel::reset
