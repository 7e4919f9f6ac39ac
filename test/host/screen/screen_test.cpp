#include "drivers/screen/keymap.hpp"
#include "drivers/screen/painter.hpp"
#include "kernel/boot/consoles.hpp"
#include "test/host/screen/boot_data.hpp"

#include <cairn/uart.hpp>
#include <doctest/doctest.h>
#include <memory>
#include <string>

using namespace cairn;
using namespace cairn::kernel;
using namespace cairn::kernel::test;
using namespace cairn::screen;

namespace {

struct Small : Terminal {
    static constexpr int columns = 10, rows = 4;

    explicit Small(std::string_view text = "") : Terminal(columns, rows) {
        for (u8 byte : bytes_of(text))
            put(byte);
    }

    /// The rows without their last spaces, each followed by a bar.
    std::string text() const {
        std::string all;
        for (int row = 0; row < rows; ++row) {
            for (int column = 0; column < columns; ++column)
                all += char(at(column, row).glyph);
            all.erase(all.find_last_not_of(' ') + 1);
            all += '|';
        }
        return all;
    }
};

std::unique_ptr<Small> after(std::string_view text) {
    return std::make_unique<Small>(text);
}

std::unique_ptr<Small> after_wire(std::string_view wire) {
    auto terminal = after("");
    for (u8 byte : bytes_of(wire))
        terminal->receive(byte);
    return terminal;
}

std::string typed(std::initializer_list<u8> codes, bool has_application_keys = false) {
    Keymap keymap;
    std::string keys;
    for (u8 code : codes)
        keys += keymap.take(code, has_application_keys).view();
    return keys;
}

UartInfo uart_for(std::string_view line, const Spcr& spcr = {}) {
    return choose_uart(Options::of(command_line(line)), spcr.table());
}

std::string spell(const UartInfo& uart) {
    return std::string(Text<80>("{:#x} {}/{} irq {} {} of {}", uart.address, uart.width,
                                uart.stride, uart.irq, uart.baud, uart.clock_hz));
}

}  // namespace

TEST_CASE("the terminal moves, erases, inserts and scrolls as a VT100 does") {
    const std::string four = "one\r\ntwo\r\nthree\r\nfour";
    const std::pair<std::string, std::string> cases[] = {
        {four + "\r\nfive", "two|three|four|five|"},
        {"0123456789\r\nx", "0123456789|x|||"},
        {"0123456789ab", "0123456789|ab|||"},
        {"\033[?7l0123456789ab", "012345678b||||"},
        {"a\tb\b\bc\t\t\td", "a      cbd||||"},
        {"\033[3;4Hx\033[2Ay\033[B\033[3Dz\033[9999;9999H!", "    y|  z|   x|         !|"},
        {"\033[5Ga\033[3db\033[Fc\033[2Ed", "    a|c|     b|d|"},
        {four + "\033[2;2H\033[J", "one|t|||"},
        {four + "\033[3;2H\033[1J", "||  ree|four|"},
        {four + "\033[2J", "||||"},
        {four + "\033[3J\033[3;3H\033[K\033[H\033[2K", "|two|th|four|"},
        {four + "\033[2H\033[L", "one||two|three|"},
        {four + "\033[H\033[2M", "three|four|||"},
        {four + "\033[S\033[2T", "||two|three|"},
        {four + "\033[H\033M", "|one|two|three|"},
        {four + "\033[2;3r\033[3H\nnew", "one|three|new|four|"},
        {four + "\033[3;2r\033E", "two|three|four||"},
        {"abcdef\033[2G\033[2P\033[@\033[4G\033[X", "a d f||||"},
        {"abc\r\033[4hx\033[4ly", "xybc||||"},
        {"a\0337\033[3;3Hb\0338c\033[s\nd\033[ue", "ace|  d|  b||"},
        {four + "\033[?1049hx", "x||||"},
        {four + "\033[2;3r\033(0\033cq", "q||||"},
        {"\033]0;title\aa\033Pdata\033\\b\033[6n\033[>1;2cc\033[1\030d", "abcd||||"},
        {"\033]never closed\r\na", "|a|||"},
        {"\033(0lqk\033(Bq\033)0\016x\017x", "\xda\xc4\xbfq\xb3x||||"},
        {"é─“Ê”Ж", "\x82\xc4\"E\"?||||"},
        {"漢e\u0301\u009bx", "? ex||||"},
        {"\xff\xe2\x94x\xe0\x80\x8a\x80", "??x??||||"},
    };
    for (const auto& [input, expected] : cases) {
        INFO(printable(input).view());
        CHECK(after(input)->text() == expected);
    }
}

TEST_CASE("colours become VGA's sixteen, and the cursor is an inverse cell") {
    auto first_cell = [](const std::string& codes) {
        return after("\033[" + codes + "mx")->at(0, 0);
    };
    CHECK(first_cell("31;44") == Cell{'x', 4, 1});
    CHECK(first_cell("1;33") == Cell{'x', 14, 0});
    CHECK(first_cell("1;7;32;22") == Cell{'x', 0, 2});
    CHECK(first_cell("96;101;39") == Cell{'x', 7, 12});
    CHECK(first_cell("38;5;196;48;2;0;0;160") == Cell{'x', 12, 1});
    CHECK(first_cell("38;5;3;48;5;238") == Cell{'x', 6, 8});
    CHECK(first_cell("31;41;") == Cell{'x', 7, 0});
    CHECK(after("x")->at(1, 0) == Cell{' ', 0, 7});
    CHECK(after("x\033[?25l")->at(1, 0) == Cell{});
    CHECK(after("\033[?1h")->has_application_keys());
}

TEST_CASE("nothing that a guest has set hides a tagged line") {
    auto terminal = after_wire("\037\033[1;2r\033[30;40m\033(0\033[?7l\033[4h\033]\034\r\n"
                               "\036[root] visible\r\n");
    CHECK(terminal->text() == "|[root] vis|ible||");
    CHECK(terminal->at(0, 1) == Cell{'['});
}

TEST_CASE("escaped bytes and the rest of a lost piece are not shown") {
    CHECK(after_wire("[root] lie\r\n\037a\020^b\r\nmore\r\n\037c")->text() == "ab|c|||");
}

TEST_CASE("keys become what a terminal sends") {
    CHECK(typed({0x1e, 0x9e, 0x02, 0x39, 0x35, 0x2b, 0x0e, 0x0f, 0x01, 0x1c}) ==
          "a1 /\\\177\t\033\r");
    CHECK(typed({0x2a, 0x36, 0xaa, 0x1e, 0x28, 0x35, 0x39, 0xb6, 0x1e}) == "A\"? a");
    CHECK(typed({0x3a, 0x3a, 0xba, 0x1e, 0x02, 0x2a, 0x1e}) == "A1a");
    CHECK(typed({0x1d, 0x1b, 0x9d, 0x32, 0xe0, 0x1d, 0x2e}) == "\035m\003");
    CHECK(typed({0x38, 0x30}) == "\033b");
    CHECK(typed({0xe0, 0x48, 0xe0, 0xc8, 0xe0, 0x4b, 0xe0, 0x53}) == "\033[A\033[D\033[3~");
    CHECK(typed({0xe0, 0x50, 0xe0, 0x4d}, true) == "\033OB\033OC");
    CHECK(typed({0x47, 0x53, 0x37, 0x45, 0xc5, 0x47, 0x4c, 0x4e, 0xe0, 0x1c}) == "7.*\033[H+\r");
    CHECK(typed({0x3b, 0x3f, 0x40, 0x44, 0x58}) == "\033OP\033[15~\033[17~\033[21~\033[24~");

    // Pause, the shift that Print Screen feigns, a key for the volume, and an acknowledgement.
    CHECK(typed({0xe1, 0x1d, 0x45, 0xe1, 0x9d, 0xc5, 0xe0, 0x2a, 0xe0, 0x30, 0xfa, 0x1e, 0x47}) ==
          "a7");
}

TEST_CASE("the framebuffer's tag gives a grid that fits, or no screen") {
    auto grid = [](const Mode& mode) {
        ScreenInfo screen = screen_of(mode.information());
        return std::string(Text<32>("{}x{}*{}", screen.columns, screen.rows, screen.scale));
    };
    CHECK(grid({}) == "128x48*1");
    CHECK(grid({.pitch = 15360, .width = 3840, .height = 2160}) == "240x67*2");
    CHECK(grid({.pitch = 15360, .width = 3840, .height = 1080}) == "320x67*1");
    CHECK(grid({.address = 0xb8000, .pitch = 160, .width = 80, .height = 25, .type = 2}) ==
          "80x25*0");
    for (const Mode& mode :
         {Mode{.address = ~u64{0xfff}}, Mode{.pitch = 4095}, Mode{.pitch = 1U << 30},
          Mode{.height = 15}, Mode{.bits = 0}, Mode{.bits = 48}, Mode{.type = 0},
          Mode{.colours = Blob()}, Mode{.colours = Blob(u8{25}, u8{8}, u32{0x08000808})}})
        CHECK(grid(mode) == "0x0*0");
}

TEST_CASE("glyphs are drawn in each pixel format, and only where the terminal has changed") {
    struct Format {
        u8 bits, scale;
        Blob colours;
        u32 bright_red;
    };
    for (const Format& format :
         {Format{32, 1, Mode().colours, 0xff5555},
          Format{24, 2, Blob(u8{0}, u8{8}, u8{8}, u8{8}, u8{16}, u8{8}), 0x5555ff},
          Format{16, 1, Blob(u8{11}, u8{5}, u8{5}, u8{6}, u8{0}, u8{5}), 0xfaaa}}) {
        u32 size = format.bits / 8, pitch = Small::columns * 8 * format.scale * size + 3;
        Mode mode{0x1000,      pitch, Small::columns * 8, Small::rows * 16,
                  format.bits, 1,     format.colours};
        ScreenInfo info = screen_of(mode.information());
        info.scale = format.scale;
        std::vector<u8> memory(info.size(), 0xee);
        auto painter = std::make_unique<Painter>(info, memory.data());
        auto terminal = after("\033[?25l\033[91m\033[4;10H");
        while (painter->paint_row(*terminal)) {
        }
        CHECK(std::ranges::count(memory, 0xee) == 3 * Small::rows * 16 * format.scale);

        std::ranges::fill(memory, 0xee);
        terminal->put('R');
        painter->notice_change();
        CHECK(painter->paint_row(*terminal));
        CHECK(!painter->paint_row(*terminal));
        std::vector<u8> expected(memory.size(), 0xee);
        for (u32 y = 0; y < 16U * format.scale; ++y) {
            for (u32 x = 0; x < 8U * format.scale; ++x) {
                bool is_set = font['R'][y / format.scale] & 0x80 >> x / format.scale;
                u32 pixel = is_set ? format.bright_red : 0;
                u32 at = (48 * format.scale + y) * pitch + (72 * format.scale + x) * size;
                __builtin_memcpy(&expected[at], &pixel, size);
            }
        }
        CHECK(memory == expected);
    }
}

TEST_CASE("lines without a driver wrap, and go on at the top") {
    u16 cells[3][4] = {};
    Screen screen(screen_of(Mode{0xb8000, 8, 4, 3, 16, 2}.information()), cells);
    for (char character : std::string_view("\r\nold\r\n12345\r\nnew\r\n"))
        screen.print(character);
    std::string text;
    for (const auto& row : cells)
        text.append(std::begin(row), std::end(row));
    CHECK(text == "new     5   ");
    CHECK(cells[0][0] == 0x1f00 + 'n');
}

TEST_CASE("SPCR gives the UART's place, width, speed and interrupt") {
    CHECK(spell(uart_for("")) == "0x2f8 1/1 irq 3 115200 of 1843200");
    CHECK(spell(uart_for(
              "", {.space = 0, .address = 0x3e8, .interrupt_type = 1, .irq = 7, .baud = 3})) ==
          "0x3e8 1/1 irq 7 9600 of 1843200");
    CHECK(spell(uart_for("", {.interrupt_type = 2, .interrupt = 19, .baud = 0, .clock = 5})) ==
          "0x2f8 1/1 irq 0 0 of 1843200");
    CHECK(spell(uart_for("", {2, 0, 0, 8, 3, 0xfedc'9000, 2, 0, 4})) ==
          "0xfedc9000 4/4 irq 4 115200 of 0");
    CHECK(spell(uart_for("", {4, 0x12, 0, 32, 1, 0x40'0000'1000, 0, 0, 0, 0, 48'000'000,
                              1'500'000})) == "0x4000001000 1/4 irq 0 1500000 of 48000000");
    CHECK(uart_for("", {.type = 3}).address == 0);
    CHECK(uart_for("", {.address = ~u64{3}}).address == 0);
    CHECK(uart_of_spcr(Bytes(Spcr().table()).first(60)).address == 0);
}

TEST_CASE("the kernel's command line comes before SPCR") {
    CHECK(spell(uart_for("baud=9600")) == "0x2f8 1/1 irq 3 9600 of 1843200");
    CHECK(spell(uart_for("console=03:00.0 console=com1")) == "0x3f8 1/1 irq 4 115200 of 1843200");
    CHECK(spell(uart_for("/kernel  console=0xFE032000 clock=48000000")) ==
          "0xfe032000 4/4 irq 0 115200 of 48000000");
    CHECK(uart_for("console=none").address == 0);
    Options options = Options::of(command_line("console=a3:1f.7 screen=none panic=reboot"));
    CHECK((options.uart_function == 0xa3ff && !options.uses_screen && options.reboots_on_panic));
    CHECK(!options.has_unknown_word);
    for (const char* word : {"console=", "console=0x", "console=0x3fg", "console=00:20.0", "baud=0",
                             "baud=96a0", "baud=99999999999999999999999", "console=com12"})
        CHECK(Options::of(command_line(word)).has_unknown_word);
}

TEST_CASE("a UART in memory is reached at its stride, and its divisor is rounded") {
    constexpr u32 junk = 0xeeee'ee00 | Uart::idle;
    for (u8 width : {1, 4}) {
        std::array<u32, 8> registers;
        registers.fill(junk);
        CHECK(Uart({0xfedc'9000, 115'200, 0, 4, width}, registers.data()).configure());
        CHECK(registers[Uart::line_control] == (width == 4 ? 3 : 0xeeee'ee03));
        CHECK(registers[Uart::data] == junk);
        Uart({0xfedc'9000, 115'200, 51'000'000, 4, width}, registers.data()).configure();
        CHECK(u8(registers[Uart::data]) == 28);
    }
}
