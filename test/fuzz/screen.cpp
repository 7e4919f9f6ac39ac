// A hostile guest's output on the screen, and what firmware and boot loaders say about consoles.
#include "drivers/screen/painter.hpp"
#include "kernel/boot/consoles.hpp"
#include "test/fuzz/fuzz.hpp"
#include "test/host/screen/boot_data.hpp"

#include <cairn/console.hpp>
#include <memory>

namespace cairn::fuzz {
namespace {

using namespace kernel::test;

/// Mostly whole sequences, which bytes at random would seldom make.
std::string next_output(Choices& choices) {
    auto number = [&] {
        return std::to_string(choices.one_in(4) ? choices.edgy() : choices.below(50));
    };
    switch (choices.below(4)) {
    case 0: return choices.characters(choices.below(8));
    case 1: return {'\033', choices.one_of("78DEMc()]P\n\x1f"), char(choices.byte())};
    default:
        return (choices.one_in(8) ? "\033[?" : "\033[") + number() + ";" + number() +
               choices.one_of("ABCDEFGHJKLMPSTX@dhlmrsu");
    }
}

void run_terminal(Bytes input) {
    Choices choices(input);
    u16 columns = u16(4 + choices.below(30)), rows = u16(1 + choices.below(30));
    auto terminal = std::make_unique<screen::Terminal>(columns, rows);
    auto send = [&](std::string_view text) {
        for (char byte : text)
            terminal->receive(u8(byte));
    };
    while (!choices.is_over())
        send(char(wire::attached) + next_output(choices));
    send("\034\r\n\036[r]");

    ScreenInfo info{.address = 1, .pitch = 2U * columns, .columns = columns, .rows = rows};
    std::vector<u16> cells(columns * rows);
    for (auto painter = std::make_unique<screen::Painter>(info, cells.data());
         painter->paint_row(*terminal);) {
    }
    const u16 tag[] = {0x0700 + '[', 0x0700 + 'r', 0x0700 + ']', 0x7000 + ' '};
    require(!std::ranges::search(cells, tag).empty(),
            "a tagged line shows, with the cursor after it");
    require(std::ranges::none_of(cells, [](u16 cell) { return u8(cell) < ' '; }),
            "each cell is drawn");
}

void run_boot_data(Bytes input) {
    kernel::Options options = kernel::Options::of(input);
    options.uart_function.reset();  // That would read the host's ports.
    UartInfo uart = kernel::choose_uart(options, input);
    require(!uart.address || (uart.width && uart.width <= uart.stride), "registers do not overlap");

    ScreenInfo info = kernel::screen_of(input);
    if (info.columns && info.size() <= 4 * MiB) {
        auto memory = std::make_unique_for_overwrite<u8[]>(info.size());
        Screen(info, memory.get()).draw(info.columns - 1, info.rows - 1, {'x', 15, 15});
    }
}

std::vector<Input> boot_data() {
    return {Mode().information(), Mode{0xb8000, 160, 80, 25, 16, 2}.information(), Spcr().table(),
            Spcr{4, 0x12, 0, 32, 3, 0xfedc'9000}.table(),
            command_line("console=0x3e8 baud=9600 clock=1843200 console=03:00.0 screen=none")};
}

const Target terminal("terminal", run_terminal, noise<20, 2000>, 300);
const Target consoles("consoles", run_boot_data, boot_data, 2000);

}  // namespace
}  // namespace cairn::fuzz
