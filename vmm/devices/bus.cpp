// Which device answers at each port, address and MSR.
//
// The accesses that guests make most are decoded first and need no stack frame of their own;
// `noinline` keeps the rest out of their way.
#include "vmm/devices/chipset.hpp"

namespace cairn::vmm {

namespace ports = platform::port;

namespace {

constexpr u8 open_bus = 0xff;

constexpr u64 ones(unsigned bytes) {
    return ~u64{0} >> (64 - 8 * bytes);
}

/// Whether an access lies within one 32-bit word of the power management block.
constexpr bool is_power_word(u16 port, unsigned size) {
    return u16(port - ports::power_management) < power::port_count && port % 4 + size <= 4;
}
static_assert(ports::power_management % 4 == 0);

constexpr bool is_uart(u16 port, u16 base) {
    return u16(port - base) < uart::port_count;
}

constexpr bool is_pic(u16 port) {
    return (port & ~1) == ports::primary_pic || (port & ~1) == ports::secondary_pic;
}

constexpr Pic::Chip pic_at(u16 port) {
    return port >= ports::secondary_pic ? Pic::secondary : Pic::primary;
}

/// All but the APICs' corner, which ends at 4 GiB.
constexpr bool is_for_pci(GuestPhysical address) {
    return address - platform::io_apic >= platform::high_ram - platform::io_apic;
}

constexpr bool in_io_apic(GuestPhysical address) {
    return address.page() == platform::io_apic.page();
}

constexpr unsigned apic_index(GuestPhysical address) {
    return address.page_offset() / apic::register_spacing;
}

}  // namespace

u32 Chipset::read_port(u16 port, unsigned size) {
    return size == 1 ? read_byte(port) : read_wide(port, size);
}

void Chipset::write_port(u16 port, unsigned size, u32 value) {
    if (size == 1)
        write_byte(port, u8(value));
    else
        write_wide(port, size, value);
}

u8 Chipset::read_byte(u16 port) {
    if (is_uart(port, ports::com1))
        return read_uart(Com::first, port - ports::com1);
    if (is_pic(port))
        return read_pic(pic_at(port), port % 2);
    return read_other(port);
}

void Chipset::write_byte(u16 port, u8 value) {
    if (is_uart(port, ports::com1))
        write_uart(Com::first, port - ports::com1, value);
    else if (is_pic(port) && port % 2 == pic::data_port)
        write_pic_data(pic_at(port), value);
    else if (is_pic(port))
        write_pic_command(pic_at(port), value);
    else
        write_other(port, value);
}

/// As on the ISA bus, a wide access to byte-wide devices is one access to each port.
[[gnu::noinline]] u32 Chipset::read_split(u16 port, unsigned size) {
    u32 value = 0;
    for (unsigned byte = 0; byte < size; ++byte) {
        u16 next = port + byte;
        value |= u32{next == ports::reset_control ? open_bus : read_byte(next)} << 8 * byte;
    }
    return value;
}

/// The reset control register lies inside PCI's address register, and answers only to bytes.
[[gnu::noinline]] void Chipset::write_split(u16 port, unsigned size, u32 value) {
    for (unsigned byte = 0; byte < size; ++byte)
        if (u16 next = port + byte; next != ports::reset_control)
            write_byte(next, u8(value >> 8 * byte));
}

u32 Chipset::read_wide(u16 port, unsigned size) {
    if (is_power_word(port, size))
        return state_.power.read(port - ports::power_management, clock_) & ones(size);
    return pci::Bus::owns_port(port, size) ? pci_.read_port(port, size) : read_split(port, size);
}

void Chipset::write_wide(u16 port, unsigned size, u32 value) {
    if (is_power_word(port, size))
        write_power(port - ports::power_management, size, value);
    else if (pci::Bus::owns_port(port, size))
        pci_.write_port(port, size, value);
    else
        write_split(port, size, value);
}

[[gnu::noinline]] u8 Chipset::read_other(u16 port) {
    switch (port) {
    case ports::pit:
    case ports::pit + 1:
    case ports::pit + 2: return state_.pit.read(port - ports::pit, clock_.ticks(Pit::hz));
    case ports::system_control: return state_.pit.read_system_control(clock_.ticks(Pit::hz));
    case ports::keyboard_command: return power::keyboard_status;
    case ports::fast_a20: return power::a20_enabled;
    case ports::rtc + 1: return read_rtc();
    case ports::elcr:
    case ports::elcr + 1: return state_.pic.read_elcr(Pic::Chip(port - ports::elcr));
    case ports::reset_control: return state_.power.read_reset_control();
    default:
        if (is_power_word(port, 1))
            return u8(state_.power.read(port - ports::power_management, clock_));
        if (is_uart(port, ports::com2) && state_.has_com2)
            return read_uart(Com::second, port - ports::com2);
        return pci::Bus::owns_port(port, 1) ? u8(pci_.read_port(port, 1)) : open_bus;
    }
}

[[gnu::noinline]] void Chipset::write_other(u16 port, u8 value) {
    switch (port) {
    case ports::pit:
    case ports::pit + 1:
    case ports::pit + 2:
    case ports::pit + 3: return write_pit(port - ports::pit, value);
    case ports::system_control:
        return state_.pit.write_system_control(value, clock_.ticks(Pit::hz));
    case ports::keyboard_command:
        state_.power.write_keyboard_command(value);
        return announce_power_request();
    case ports::fast_a20: state_.power.write_fast_a20(value); return announce_power_request();
    case ports::rtc: return state_.rtc.select(value);
    case ports::rtc + 1: return write_rtc(value);
    case ports::elcr:
    case ports::elcr + 1:
        state_.pic.write_elcr(Pic::Chip(port - ports::elcr), value);
        return mark(0);
    case ports::reset_control:
        state_.power.write_reset_control(value);
        return announce_power_request();
    default:
        if (is_power_word(port, 1))
            write_power(port - ports::power_management, 1, value);
        else if (is_uart(port, ports::com2) && state_.has_com2)
            write_uart(Com::second, port - ports::com2, value);
        else if (pci::Bus::owns_port(port, 1))
            pci_.write_port(port, 1, value);
    }
}

[[gnu::always_inline]] inline u8 Chipset::read_uart(Com port, unsigned offset) {
    u8 value = uart(port).read(offset);
    if (uart(port).has_news()) [[unlikely]]
        serve_uart(port);
    return value;
}

[[gnu::always_inline]] inline void Chipset::write_uart(Com port, unsigned offset, u8 value) {
    uart(port).write(offset, value);
    if (uart(port).has_news()) [[unlikely]]
        serve_uart(port);
}

u8 Chipset::read_pic(Pic::Chip chip, unsigned offset) {
    if (offset == pic::data_port && !state_.pic.polling(chip))
        return state_.pic.mask(chip);
    return read_pic_requests(chip, offset);
}

/// A masked timer has no deadline, but its request shows.
[[gnu::noinline]] u8 Chipset::read_pic_requests(Pic::Chip chip, unsigned offset) {
    catch_up();
    if (state_.pic.polling(chip))
        mark(0);
    return state_.pic.read(chip, offset);
}

[[gnu::noinline, gnu::flatten]] void Chipset::write_pic_command(Pic::Chip chip, u8 value) {
    if (value & pic::icw1::tag) [[unlikely]]
        return initialize_pic(chip, value);
    state_.pic.write(chip, pic::command_port, value);
    if (state_.pic.requested())
        mark(0);
}

[[gnu::noinline]] void Chipset::write_pic_data(Pic::Chip chip, u8 value) {
    if (value != state_.pic.mask(chip))
        reschedule();
    state_.pic.write(chip, pic::data_port, value);
    if (state_.pic.requested())
        mark(0);
}

/// This forgets the edges up to now, and clears the mask.
[[gnu::noinline]] void Chipset::initialize_pic(Pic::Chip chip, u8 icw1) {
    catch_up();
    state_.pic.write(chip, pic::command_port, icw1);
    reschedule();
}

[[gnu::noinline]] u8 Chipset::read_rtc() {
    u64 now = clock_.ticks(Rtc::hz);
    advance_rtc(now);
    u8 value = state_.rtc.read(now);
    serve_rtc();
    return value;
}

[[gnu::noinline]] void Chipset::write_rtc(u8 value) {
    state_.rtc.write(value, clock_.ticks(Rtc::hz));
    serve_rtc();
    reschedule();
}

[[gnu::noinline]] void Chipset::write_pit(unsigned offset, u8 value) {
    u64 now = clock_.ticks(Pit::hz);
    advance_pit(now);
    state_.pit.write(offset, value, now);
    reschedule();
}

[[gnu::noinline]] void Chipset::write_power(unsigned offset, unsigned size, u32 value) {
    state_.power.write(offset, size, value, clock_);
    serve_power();
    announce_power_request();
}

u64 Chipset::read_memory(unsigned cpu, GuestPhysical address, unsigned size) {
    if (is_for_pci(address))
        return pci_.read_memory(address, size);
    if (size == 4 && address.value % apic::register_spacing == 0) [[likely]]
        return read_register(cpu, address);
    return read_register_part(cpu, address, size);
}

u32 Chipset::read_register(unsigned cpu, GuestPhysical address) {
    if (in_local_apic(cpu, address)) {
        if (unsigned index = apic_index(address); LocalApic::exists(index))
            return state_.apics[cpu].read(index, clock_);
        report_illegal_register(cpu);
        return 0;
    }
    return in_io_apic(address) ? state_.io_apic.read(address.page_offset()) : ~0U;
}

/// Registers are 32 bits wide and 16 bytes apart, with zeroes between them.
[[gnu::noinline]] u64 Chipset::read_register_part(unsigned cpu, GuestPhysical address,
                                                  unsigned size) {
    if (!in_local_apic(cpu, address) && !in_io_apic(address))
        return ones(size);
    unsigned byte = address.value % apic::register_spacing;
    return byte < 4 ? read_register(cpu, {address.value - byte}) >> 8 * byte & ones(size) : 0;
}

/// Only whole registers can be written, except that the I/O APIC's selector is a byte.
void Chipset::write_memory(unsigned cpu, GuestPhysical address, unsigned size, u64 value) {
    if (is_for_pci(address))
        return pci_.write_memory(address, size, value);
    if (address == platform::io_apic + io_apic::select)
        return state_.io_apic.write(io_apic::select, u32(value));
    if (size != 4 || address.value % apic::register_spacing != 0)
        return;
    if (in_local_apic(cpu, address)) {
        if (unsigned index = apic_index(address); LocalApic::exists(index))
            apply(cpu, state_.apics[cpu].write(index, u32(value), clock_));
        else
            report_illegal_register(cpu);
    } else if (in_io_apic(address)) {
        write_io_apic(address.page_offset(), u32(value));
    }
}

bool Chipset::in_local_apic(unsigned cpu, GuestPhysical address) const {
    return address.page() == platform::local_apic.page() && state_.apics[cpu].mapped();
}

[[gnu::noinline]] void Chipset::write_io_apic(unsigned offset, u32 value) {
    catch_up();  // Edges up to now meet the old entry.
    state_.io_apic.write(offset, value);
    serve_io_apic();
    reschedule();
}

[[gnu::noinline]] void Chipset::report_illegal_register(unsigned cpu) {
    state_.apics[cpu].report_error(apic::error::illegal_register);
    mark(cpu);
}

std::optional<u64> Chipset::read_msr(unsigned cpu, u32 number) {
    return state_.apics[cpu].read_msr(number, clock_);
}

bool Chipset::write_msr(unsigned cpu, u32 number, u64 value) {
    LocalApic::Effect effect = state_.apics[cpu].write_msr(number, value, clock_);
    apply(cpu, effect);
    return effect != LocalApic::Effect::fault;
}

void Chipset::write_cr8(unsigned cpu, u8 value) {
    state_.apics[cpu].set_task_priority(u8(value << 4));
    mark(cpu);
}

}  // namespace cairn::vmm
