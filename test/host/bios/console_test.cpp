// The screen and the keyboard.
#include "test/host/bios/rig.hpp"

#include <doctest/doctest.h>

namespace cairn::vmm::test {
namespace {

struct Console : BiosRig {
    void move(u8 row, u8 column) { call(0x10, {.ax = 0x0200, .dx = u32(row << 8 | column)}); }

    /// As GRUB does it.
    void draw(u8 row, u8 column, std::string_view text, u8 colours = 7) {
        move(row, column);
        for (u8 character : text) {
            call(0x10, {0x0900U | character, colours, 1});
            move(row, ++column);
        }
    }

    void write_port(std::string_view text) {
        for (char character : text)
            chipset.write_port(0x3f8, 1, character);
    }

    bool has_key() { return !call(0x16, {0x0100}).zero; }

    std::vector<u32> keys() {
        std::vector<u32> found;
        while (has_key())
            found.push_back(call(0x16, {0x1000}).ax);
        return found;
    }
};

using Keys = std::vector<u32>;

TEST_CASE_FIXTURE(Console, "typed text arrives as it is, in UTF-8") {
    print("one\r\n\r\n\x81\xc9\x18\x1b[2J\r\nboot: ");
    CHECK(output() == "one\r\n\r\nü╔↑←[2J\r\nboot: ");
    print("x\a");
    CHECK(lines() == "one\n\nü╔↑←[2J\nboot: x");
}

TEST_CASE_FIXTURE(Console, "no line is lost while the console is behind") {
    std::string expected;
    for (int number = 0; number < 150; ++number) {
        std::string line = std::to_string(number) + std::string(70, '.');
        print(line + "\r\n");
        expected += line + "\n";
    }
    CHECK(lines() == expected);
}

TEST_CASE_FIXTURE(Console, "a menu is logged as lines, and then each row that changes") {
    print("Welcome\r\n");
    move(0, 0);
    call(0x10, {0x0920, 7, 2000});
    draw(2, 0, "help");
    for (u8 row : {0, 1}) {
        draw(row, 0, "|");
        draw(row, 5, "|");
    }
    draw(0, 1, "*one", 0x70);
    draw(1, 1, " two");
    CHECK(!has_key());
    draw(1, 1, "*two", 0x70);
    draw(0, 1, " one");
    move(2, 0);
    CHECK(lines() == "Welcome\n|*one|\n| two|\nhelp\n| one|\n|*two|\n");
    CHECK(output().contains("|\x1b[0;30;47m*two\x1b[0m|"));

    Terminal terminal;
    terminal.feed(output());
    CHECK(terminal.rows ==
          std::vector<std::u32string>{U"Welcome", U"| one|", U"|*two|", U"help", U""});
    CHECK(terminal.row == 3);
}

TEST_CASE_FIXTURE(Console, "a row with new colours in each cell arrives whole") {
    for (u8 column = 0; column < 80; ++column)
        draw(24, column, "\xb0", column % 2 ? 0x1f : 0x2e);
    Terminal terminal;
    terminal.feed(output());
    CHECK(terminal.rows.at(24) == std::u32string(80, U'░'));
}

TEST_CASE_FIXTURE(Console, "what is written straight to the screen shows after a tick") {
    call(0x11);
    at<u16>(0xb8000 + 160) = 0x0700 | 'x';
    call(0x08);
    CHECK(lines() == "\nx\n");
}

TEST_CASE_FIXTURE(Console, "windows scroll both ways, and wild ones stay on the screen") {
    print("ab\r\ncd\r\nef");
    call(0x10, {0x0601, 0x0700, 0x0001, 0x0201});
    call(0x10, {0x0701, 0x0700, 0x0000, 0x0200});
    CHECK(lines() == " d\naf\nc ");
    call(0x10, {0x0600, 0x0700, 0xffff, 0x0000});
    call(0x10, {0x07ff, 0x0700, 0x0300, 0xffff});
    move(0xff, 0xff);
    call(0x10, {0x0a21, 0, 0xffff});
    CHECK(call(0x10, {0x0800}).ax == 0x0721);
    CHECK(at<u16>(0xb8000 + 4000) == 0);
}

TEST_CASE_FIXTURE(Console, "a string can have its own colours and leave the cursor") {
    std::memcpy(&ram[0x600], "h\x0ci\x07", 4);
    call(0x10, {.ax = 0x1302, .cx = 2, .dx = 0x0003, .bp = 0x600});
    CHECK(call(0x10, {0x0300}).dx == 0);
    CHECK(output() == "   \x1b[0;91mh\x1b[0mi\x1b[1G");
}

TEST_CASE_FIXTURE(Console, "there is only text") {
    CHECK(call(0x10, {0x4f00}).ax == 0x0100);
    CHECK(call(0x10, {0x1a00}).ax == 0x1a00);
    call(0x10, {0x0012});
    CHECK(logged.contains("no graphics mode 0x12"));
    CHECK(call(0x10, {0x0f00}).ax == 0x5003);
}

TEST_CASE_FIXTURE(Console, "a loader's last words come before the kernel's first") {
    print("Booting\r\n");
    write_port("Linux\n");
    CHECK(lines() == "Booting\nLinux\n");
}

TEST_CASE_FIXTURE(Console, "the screen is quiet while the loader says the same on COM1") {
    for (std::string_view character : {"a", "b", "c"}) {
        print(character);
        write_port(character);
        print(".");
        has_key();
        has_key();
    }
    CHECK(lines() == "abc");
    print(" alone");
    has_key();
    CHECK(lines() == "abc\na.b.c. alone");
}

TEST_CASE_FIXTURE(Console, "characters and escape sequences are a PC's keys") {
    type("aZ1?\\ \3\t\x7f\r\n\n");
    CHECK(keys() == Keys{0x1e61, 0x2c5a, 0x0231, 0x353f, 0x2b5c, 0x3920, 0x2e03, 0x0f09, 0x0e08,
                         0x1c0d, 0x1c0d});
    type("\33[A\33OB\33[3~\33OP\33[[E\33[21~\33[24~\33x");
    CHECK(keys() == Keys{0x4800, 0x5000, 0x5300, 0x3b00, 0x3f00, 0x4400, 0x8600, 0x011b, 0x2d78});
    type("\33[1;5R\xc3\xa9\33[\33[D");
    CHECK(keys() == Keys{0x4b00});
}

TEST_CASE_FIXTURE(Console, "a sequence may come in pieces, and ESC alone is a key in the end") {
    type("\33");
    CHECK(!has_key());
    type("[C\33");
    CHECK(keys() == Keys{0x4d00});
    call(0x16, {0});
    REQUIRE(repeat_by == now + 100 * millisecond);
    now = *repeat_by;
    CHECK(call(0x16, {0}).ax == 0x011b);
    call(0x16, {0});
    CHECK(repeat_by == never);
}

TEST_CASE_FIXTURE(Console, "input that the guest has not asked for stays in COM1") {
    type("ab\33");
    CHECK(call(0x16, {0}).ax == 0x1e61);
    chipset.write_port(0x3fc, 1, 3);
    CHECK(chipset.read_port(0x3f8, 1) == 'b');
    CHECK(!has_key());
    CHECK(chipset.read_port(0x3f8, 1) == 0x1b);
}

TEST_CASE_FIXTURE(Console, "polling for a key sleeps, unless the guest works in between") {
    for (int poll = 0; poll < 80; ++poll)
        has_key();
    CHECK(now == 500 * millisecond);
    for (int poll = 0; poll < 80; ++poll, has_key())
        now += millisecond;
    for (int poll = 0; poll < 80; ++poll, has_key())
        call(0x13);
    CHECK(now == 580 * millisecond);
}

TEST_CASE_FIXTURE(Console, "stored keys stay within the queue, whatever its pointers are") {
    has_key();
    at<u16>(0x41a) = at<u16>(0x41c) = 0xffff;
    for (u32 key = 1; key <= 16; ++key)
        CHECK(call(0x16, {.ax = 0x0500, .cx = key}).ax == (key <= 15 ? 0x0500 : 0x0501));
    CHECK(keys() == Keys{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15});
    CHECK(at<u16>(0x43e) == 0);
}

}  // namespace
}  // namespace cairn::vmm::test
