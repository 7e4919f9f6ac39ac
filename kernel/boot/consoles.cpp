#include "kernel/boot/consoles.hpp"

#include "kernel/x86/pci_ports.hpp"

#include <algorithm>
#include <cairn/acpi.hpp>
#include <cairn/x86.hpp>

namespace cairn::kernel {
namespace {

/// Multiboot2, section 3.6.12. GRUB has two reserved bytes where the text has one.
struct [[gnu::packed]] Framebuffer {
    u64 address;
    u32 pitch, width, height;
    u8 bits_per_pixel, type;
    u16 reserved;
};

/// Ports are those of a PC. A UART in memory mostly has 32-bit registers and a clock of its own.
UartInfo uart_at(u64 address) {
    constexpr u64 com2 = 0x2f8;
    UartInfo uart = com1;
    uart.address = address;
    uart.irq = address == com1.address ? com1.irq : address == com2 ? 3 : 0;
    if (uart.is_in_memory())
        uart = {.address = address, .baud = uart.baud, .stride = 4, .width = 4};
    return uart;
}

/// PCI Local Bus 3.0, section 6.2. Firmware may have left its decoding off.
UartInfo uart_of_function(Device device) {
    constexpr u8 command = 0x04, class_code = 0x08, first_bar = 0x10;
    constexpr u32 communication_class = 0x07, is_ports = 1, is_wide = 4;
    auto read = [&](u8 offset) { return port_read<u32>(select_pci_register(device, offset)); };
    u64 bar = read(first_bar);
    if ((bar & (is_ports | is_wide)) == is_wide)
        bar |= u64{read(first_bar + 4)} << 32;
    UartInfo uart = uart_at(align_down(bar, bar & is_ports ? 4 : 16));
    if (read(class_code) >> 24 != communication_class || !uart.address)
        return {};
    u16 port = select_pci_register(device, command);
    port_write<u16>(port, port_read<u32>(port) | (bar & is_ports ? 1 : 2));
    return uart;
}

}  // namespace

UartInfo uart_of_spcr(Bytes table) {
    constexpr u64 revision = 8, type = 36, place = 40, interrupt_type = 52, pic_irq = 53,
                  interrupt = 54, baud = 58, clock = 76, precise_baud = 80;
    constexpr u8 full_16550 = 0, subset = 1, described_16550 = 0x12, pic = 1, io_apic = 2;
    constexpr u32 bauds[] = {0, 0, 0, 9600, 19200, 0, 57600, 115200};
    auto field = [&](u64 offset, u8 first_revision = 0) {
        return table[revision] >= first_revision ? read_at<u32>(table, offset).value_or(0) : 0;
    };
    if (table.size() < clock ||
        (table[type] != full_16550 && table[type] != subset && table[type] != described_16550))
        return {};

    // The address decides between ports and memory, since firmware gets the space wrong.
    auto registers = *read_at<acpi::GenericAddress>(table, place);
    UartInfo uart = uart_at(registers.address);
    if (uart.is_in_memory()) {
        bool is_wide =
            registers.access_size ? registers.access_size >= 3 : registers.bit_width >= 32;
        uart.width = is_wide ? 4 : 1;
        uart.stride = std::max<u8>(uart.width, registers.bit_width / 8);
    }
    if (u8 kinds = table[interrupt_type]; kinds & (pic | io_apic)) {
        u32 number = kinds & pic ? table[pic_irq] : field(interrupt);
        uart.irq = number < 16 ? u8(number) : 0;
    }
    uart.baud = field(precise_baud, 4) ?: table[baud] < std::size(bauds) ? bauds[table[baud]] : 0;
    uart.clock_hz = field(clock, 3) ?: uart.clock_hz;
    return uart;
}

UartInfo choose_uart(const Options& options, Bytes spcr) {
    UartInfo uart = options.uart_function  ? uart_of_function(*options.uart_function)
                    : options.uart_address ? uart_at(*options.uart_address)
                                           : uart_of_spcr(spcr);
    uart.baud = options.baud ?: uart.baud;
    uart.clock_hz = options.clock_hz ?: uart.clock_hz;
    return fits(uart.address, uart.size(), physical_limit) ? uart : UartInfo{};
}

ScreenInfo screen_of(Bytes boot_information) {
    constexpr u8 direct_colour = 1, text = 2;
    ScreenInfo found{};
    multiboot2::for_each_tag(boot_information, multiboot2::Tag::framebuffer, [&](Bytes body) {
        auto mode = read_at<Framebuffer>(body, 0).value_or(Framebuffer{});
        ScreenInfo screen{.address = mode.address, .pitch = mode.pitch};
        u32 columns = mode.width, rows = mode.height, cell_size = 2;
        if (mode.type == direct_colour && body.size() >= sizeof(mode) + sizeof(screen.colours)) {
            __builtin_memcpy(screen.colours, &body[sizeof(mode)], sizeof(screen.colours));
            screen.pixel_size = u8((mode.bits_per_pixel + 7) / 8);
            screen.scale = u8(std::clamp<u32>(std::min(mode.width, mode.height) / 1400 + 1, 1,
                                              ScreenInfo::max_scale));
            columns /= 8 * screen.scale;
            rows /= ScreenInfo::glyph_height * screen.scale;
            cell_size = 8 * screen.scale * screen.pixel_size;
        }
        screen.columns = u16(std::min<u32>(columns, ScreenInfo::max_columns));
        screen.rows = u16(std::min<u32>(rows, ScreenInfo::max_rows));
        bool has_colours = std::ranges::all_of(screen.colours, [&](ScreenInfo::Field field) {
            return field.size && field.size <= 16 && field.position + field.size <= 32;
        });
        bool is_known =
            screen.is_text() ? mode.type == text : has_colours && screen.pixel_size <= 4;
        if (is_known && columns && rows && screen.columns * cell_size <= screen.pitch &&
            screen.size() <= 256 * MiB && fits(screen.address, screen.size(), physical_limit))
            found = screen;
    });
    return found;
}

}  // namespace cairn::kernel
