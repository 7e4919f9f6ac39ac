#include "root/power.hpp"

#include "root/memory.hpp"
#include "root/pci_access.hpp"

namespace cairn::root {
namespace {

using AddressSpace = acpi::GenericAddress::Space;

constexpr u8 button_badge = 1;
constexpr u16 power_button = 1 << 8;  ///< In PM1's status and enable registers (section 4.8.3.1).

}  // namespace

AcpiRegister::AcpiRegister(acpi::GenericAddress place, u64 offset, u64 size) {
    if (!place.is_usable() || size == 0)
        return;
    place.address += offset;
    if (place.space == AddressSpace::memory)
        mapped_ = map_registers({place.address, size});
    else
        place_ = place;
}

u16 AcpiRegister::read() const {
    if (mapped_)
        return *reinterpret_cast<volatile u16*>(mapped_);
    return place_.space == AddressSpace::port ? port_read<u16>(u16(place_.address)) : 0;
}

void AcpiRegister::write(u16 value) const {
    if (mapped_)
        *reinterpret_cast<volatile u16*>(mapped_) = value;
    else if (place_.space == AddressSpace::port)
        port_write<u16>(u16(place_.address), value);
}

void AcpiRegister::write_byte(u8 value, u64 offset) const {
    if (mapped_)
        mapped_[offset] = value;
    else if (place_.space == AddressSpace::port)
        port_write<u8>(u16(place_.address + offset), value);
    else if (place_.space == AddressSpace::pci)
        pci::Access().write8(place_.pci_function(), u16(place_.pci_offset() + offset), value);
}

Power::Power() : registers_(read_power_registers(find_table("FACP"))) {
    for (unsigned block = 0; block < 2; ++block) {
        auto [place, length] = registers_.fixed_events[block];
        control_[block] = {registers_.control[block], 0, sizeof(u16)};
        status_[block] = {place, 0, sizeof(u16)};
        enable_[block] = {place, std::max<u64>(length / 2, sizeof(u16)), sizeof(u16)};
    }
}

std::optional<SleepTypes> Power::find_sleep_types() const {
    auto search = [](Physical table, const char(&name)[5]) {
        return find_soft_off(acpi::map_table(table, acpi::signature(name), map_firmware));
    };
    auto types = search(registers_.dsdt, "DSDT");
    acpi::for_each_table(multiboot_information(), map_firmware, [&](Physical table) {
        if (!types)
            types = search(table, "SSDT");
    });
    return types;
}

/// Enters ACPI mode (section 4.8.2.5) with all events off, since root runs no AML to serve them.
void Power::take_from_firmware() const {
    constexpr u16 acpi_mode = 1 << 0, each_event = 0xc731;
    auto is_in_acpi_mode = [&] { return (control_[0].read() | control_[1].read()) & acpi_mode; };
    if (registers_.smi_command && registers_.acpi_enable && !is_in_acpi_mode()) {
        port_write<u8>(registers_.smi_command, registers_.acpi_enable);
        wait_until(milliseconds(3000), is_in_acpi_mode);
    }
    for (unsigned block = 0; block < 2; ++block) {
        enable_[block].write(0);
        status_[block].write(each_event);
        auto [place, length] = registers_.general_events[block];
        AcpiRegister enables(place, length / 2, length / 2);
        for (u64 offset = 0; offset < length / 2; ++offset)
            enables.write_byte(0, offset);
    }
}

// The SCI is level-triggered, but is taken by its edge: a source that root cannot quieten then
// costs the button, and no time.
void Power::listen() const {
    if (!registers_.has_button)
        return;
    auto [interrupt, flags] =
        route_isa_interrupt(find_table("APIC"), registers_.interrupt, InterruptFlags::active_low);
    Semaphore signaller{{free_selectors.take()}};
    if (!machine_domain.receive(events.range(), Space::capability, signaller.selector, Rights::up,
                                button_badge) ||
        !signaller.bind_interrupt(machine_domain, interrupt, 0, flags & ~InterruptFlags::level))
        return log("the power button goes unheard: its interrupt {} is taken or absent", interrupt);
    take_from_firmware();
    for (const AcpiRegister& enable : enable_)
        enable.write(power_button);
}

bool Power::take_press(u64 signals) const {
    if (!(signals & bit(button_badge)) || !((status_[0].read() | status_[1].read()) & power_button))
        return false;
    for (const AcpiRegister& status : status_)
        status.write(power_button);
    return true;
}

/// Sections 4.8.3.2.1, 4.8.3.7 and 16.1.7. Returns why the machine is still on.
std::string_view Power::enter_soft_off() const {
    constexpr u16 type_mask = 7 << 10, sleep_enable = 1 << 13;
    constexpr u8 reduced_sleep_enable = 1 << 5, reduced_wake_status = 1 << 7;
    if (!registers_.soft_off().is_usable())
        return "ACPI names no register for it";
    auto types = find_sleep_types();
    if (!types)
        return "ACPI has no plain _S5 object";

    // A hardware-reduced machine has only the last two registers, and any other lacks those.
    take_from_firmware();
    for (u16 enable : {u16{0}, sleep_enable}) {
        for (unsigned block = 0; block < 2; ++block) {
            u16 kept = control_[block].read() & ~(type_mask | sleep_enable);
            control_[block].write(kept | types->value[block] << 10 | enable);
        }
    }
    AcpiRegister(registers_.sleep_status, 0, 1).write_byte(reduced_wake_status);
    AcpiRegister(registers_.sleep_control, 0, 1)
        .write_byte(types->value[0] << 2 | reduced_sleep_enable);
    (void)timer.down(read_tsc() + milliseconds(3000));
    return "the machine ignored the request";
}

void Power::turn_off() const {
    log("cannot power off: {}; it is now safe to turn the machine off", enter_soft_off());
    for (;;)
        (void)timer.down();
}

void reset_machine() {
    log("rebooting the machine");
    panic_over(machine_domain.reset_machine().error(), "reset the machine");
}

}  // namespace cairn::root
