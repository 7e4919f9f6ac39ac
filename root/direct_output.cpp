#include "root/direct_output.hpp"

#include "root/memory.hpp"
#include <cairn/screen.hpp>
#include <cairn/uart.hpp>

namespace cairn::root::direct {
namespace {

std::optional<Uart> uart;
std::optional<Screen> screen;
Text<sizeof(ScreenStart::text) - 1> transcript;

/// Starts at the top.
Screen new_screen() {
    const ScreenInfo& info = boot_info().console.screen;
    static u8* const memory = info.address ? map_registers({info.address, info.size()}) : nullptr;
    return {info, memory};
}

void draw(std::string_view text) {
    for (char character : text)
        screen->print(character);
}

/// The screen driver draws a cursor of its own, as it must on a framebuffer.
void hide_vga_cursor() {
    constexpr u16 crt_controller = 0x3d4, cursor_start = 0x0a, off = 1 << 5;
    port_write<u16>(crt_controller, off << 8 | cursor_start);
}

/// The start of `text` that fills this many rows, or all of it.
std::string_view first_rows(std::string_view text, size_t rows) {
    size_t columns = boot_info().console.screen.columns, end = 0;
    for (; rows && end < text.size(); --rows) {
        size_t width = std::min(text.find('\r', end), text.size()) - end;
        end += width > columns ? columns : width + 2;
    }
    return text.substr(0, end);
}

}  // namespace

void open() {
    const ConsoleInfo& console = boot_info().console;
    const UartInfo& info = console.uart;
    u8* memory = info.is_in_memory() ? map_registers({info.address, info.size()}) : nullptr;
    if (info.address && (memory || !info.is_in_memory()))
        uart.emplace(info, memory);
    if (console.screen.address && console.screen.is_text())
        hide_vga_cursor();
    std::string_view log = console.log;
    transcript.append("{}{}", log, log.ends_with('\n') ? "" : "\r\n");
}

void seize_uart() {
    if (uart) {
        uart->configure();
        uart->send_polled(empty_piece);
    }
}

void send(std::string_view line) {
    if (uart) {
        uart->send_polled(bytes_of(piece_of(line)));
        uart->await(Uart::idle);
    }
}

void show(std::string_view line) {
    if (!screen) {  // Drawing the kernel's lines again finds the row after them.
        screen = new_screen();
        draw(transcript);
    }
    auto piece = piece_of(line);
    transcript.append("{}", piece.view().substr(1));
    draw(piece);
}

std::string_view shown() {
    return transcript;
}

void turn_pages() {
    constexpr u64 page_seconds = 10;
    size_t rows = boot_info().console.screen.rows;
    bool has_pages = rows > 1 && first_rows(transcript, rows) != shown();
    for (std::string_view rest;;) {
        if (has_pages) {
            rest = rest.empty() ? shown() : rest;
            std::string_view page = first_rows(rest, rows - 1);
            rest.remove_prefix(page.size());
            screen = new_screen();
            draw(page);
            draw(Text<48>("\n({} in {} seconds)\n", rest.empty() ? "the end; again" : "more",
                          page_seconds));
        }
        (void)timer.down(has_pages ? read_tsc() + milliseconds(1000 * page_seconds) : never);
    }
}

}  // namespace cairn::root::direct
