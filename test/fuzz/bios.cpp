// Any calls, with any disk and any input: the BIOS asks its drives only for what they can do, never
// waits in vain, and a terminal ends up showing the screen.
#include "test/fuzz/fuzz.hpp"
#include "test/host/bios/rig.hpp"

namespace cairn::fuzz {
namespace {

using namespace vmm::test;

class Script {
public:
    Script(const u8* data, size_t size) : input_(data, size) {}

    void run() {
        FakeDrive& drive = rig_.add_drive(any<bool>() ? 64 * KiB : 4096 * GiB, 512, any<bool>());
        drive.make_bootable();
        drive.make_cd({{0x88, 0, 0, 0, 0, 0, 4, 0, 21}});
        rig_.call(0x19);
        while (input_.remaining_bytes() != 0) {
            switch (any<u8>() % 8) {
            case 0: scribble(&drive.data[one_of({446, 17 * 2048 + 64, 20 * 2048 + 32})]); break;
            case 1: scribble(&rig_.ram[one_of({0x418, 0x448, 0x600, 0xb8000})]); break;
            case 2: rig_.type(input_.ConsumeRandomLengthString(32)); break;
            case 3: rig_.output(); break;
            default: call();
            }
        }
        check_terminal();
    }

private:
    template <typename T>
    T any() {
        return input_.ConsumeIntegral<T>();
    }

    u32 one_of(std::initializer_list<u32> values) {
        return values.begin()[any<u8>() % values.size()];
    }
    u32 word() { return any<bool>() ? any<u32>() : one_of({0, 1, 0x80, 0xe0, 0x600, 0x184f}); }
    void scribble(u8* place) { input_.ConsumeData(place, any<u8>() % 64); }

    void call() {
        u32 vector = one_of({0x08, 0x10, 0x10, 0x13, 0x15, 0x16, 0x18, 0x19, 0x1a, any<u8>()});
        u32 function = one_of({any<u8>() % 20U, 0x40U + any<u8>() % 16, 0x86, 0x87, 0xe8});
        for (SegmentRegister segment : {es, ds, ss})
            rig_.state.segment[segment].base = one_of({0, 0, 0, 0x1f'fff0, any<u32>()});
        Registers registers{
            function << 8 | any<u8>(), word(), word(), word(), word(), word(), word()};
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

    FuzzedDataProvider input_;
    BiosRig rig_;
};

}  // namespace

std::vector<Input> seeds() {
    return random_seeds(32, 2048);
}

}  // namespace cairn::fuzz

int LLVMFuzzerTestOneInput(const cairn::u8* data, size_t size) {
    cairn::fuzz::Script(data, size).run();
    return 0;
}
