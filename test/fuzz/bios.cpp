// Any calls, with any disk and any input: the BIOS asks its drives only for what they can do, never
// waits in vain, and a terminal ends up showing the screen.
#include "test/fuzz/fuzz.hpp"
#include "test/host/bios/rig.hpp"

namespace cairn::fuzz {
namespace {

using namespace vmm::test;

class Script : Choices {
public:
    explicit Script(Bytes input) : Choices(input) {}

    void play() {
        FakeDrive& drive = rig_.add_drive(one_in(2) ? 64 * KiB : 4096 * GiB, 512, one_in(2));
        drive.make_bootable();
        drive.make_cd({{0x88, 0, 0, 0, 0, 0, 4, 0, 21}});
        rig_.call(0x19);
        while (!is_over()) {
            switch (below(8)) {
            case 0:
                scribble(&drive.data[one_of<u32>({446, 17 * 2048 + 64, 20 * 2048 + 32})]);
                break;
            case 1: scribble(&rig_.ram[one_of<u32>({0x418, 0x448, 0x600, 0xb8000})]); break;
            case 2: rig_.type(characters(below(32))); break;
            case 3: rig_.output(); break;
            default: call();
            }
        }
        check_terminal();
    }

private:
    u32 word() { return one_in(2) ? any<u32>() : one_of<u32>({0, 1, 0x80, 0xe0, 0x600, 0x184f}); }
    void scribble(u8* place) {
        std::generate_n(place, below(64), [&] { return byte(); });
    }

    void call() {
        u32 vector = one_of<u32>({0x08, 0x10, 0x10, 0x13, 0x15, 0x16, 0x18, 0x19, 0x1a, byte()});
        u32 function = one_of<u32>({below(20), 0x40U + below(16), 0x86, 0x87, 0xe8});
        for (SegmentRegister segment : {es, ds, ss})
            rig_.state.segment[segment].base = one_of<u32>({0, 0, 0, 0x1f'fff0, any<u32>()});
        Registers registers{function << 8 | byte(), word(), word(), word(), word(), word(), word()};
        if (vector == 0x10 && function == 0x13)
            registers.cx %= 256;  // A longer string only takes longer.
        rig_.call(u8(vector), registers);
    }

    void check_terminal() {
        rig_.output();
        rig_.call(0x08);
        Terminal terminal;
        terminal.feed(rig_.output());
        size_t cursor_row = std::min<u8>(rig_.ram[0x451], 24);
        require(terminal.row >= cursor_row && terminal.column == std::min<u8>(rig_.ram[0x450], 79),
                "the terminal's cursor is the screen's");
        size_t top = terminal.row - cursor_row;
        terminal.rows.resize(top + 25);
        for (size_t row = 0; row < 25; ++row) {
            terminal.rows[top + row].resize(80, ' ');
            for (size_t column = 0; column < 80; ++column) {
                u8 wanted = rig_.ram[0xb8000 + 160 * row + 2 * column];
                require(wanted < ' ' || wanted > '~' || terminal.rows[top + row][column] == wanted,
                        "the terminal shows the screen");
            }
        }
    }

    BiosRig rig_;
};

const Target target("bios", play<Script>, noise<100, 2048>);

}  // namespace
}  // namespace cairn::fuzz
