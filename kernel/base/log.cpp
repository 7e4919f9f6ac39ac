#include "kernel/base/log.hpp"

#include <cairn/screen.hpp>
#include <cairn/uart.hpp>

namespace cairn::kernel {
namespace {

ConsoleInfo console;
size_t log_size;
constinit Uart uart;
constinit Screen screen;
bool is_stuck;

/// Waits for the line to be idle, so that no byte is lost when the driver takes the port over. A
/// UART that a BMC or an emulator serves stands still while its reader does, so the limit is a time
/// of some seconds. After that, output is dropped until the line moves again.
void send(char character) {
    if (is_stuck && !uart.await(Uart::idle, 0))
        return;
    uart.write(Uart::data, u8(character));
    is_stuck = !uart.await(Uart::idle, bit(35));
}

}  // namespace

bool log_to(const UartInfo& info, volatile void* memory) {
    constexpr u8 enable_fifos = 0x01;
    uart = Uart(info, memory);
    bool answers = info.address && (memory || !info.is_in_memory()) && uart.configure();
    if (answers)
        uart.write(Uart::fifo_control, enable_fifos);
    console.uart = answers ? info : UartInfo{};
    return answers;
}

void log_to(const ScreenInfo& info, volatile void* memory) {
    console.screen = info;
    screen = Screen(info, memory);
    for (size_t index = 0; index < log_size; ++index)
        screen.print(console.log[index]);
}

const ConsoleInfo& console_info() {
    return console;
}

void print(const char* text) {
    for (; *text; ++text) {
        if (log_size + 1 < sizeof(console.log))
            console.log[log_size++] = *text;
        screen.print(*text);
        if (console.uart.address)
            send(*text);
    }
}

void print(u64 value, unsigned radix) {
    char digits[21] = {};
    char* first = &digits[sizeof(digits) - 1];
    do {
        *--first = "0123456789abcdef"[value % radix];
        value /= radix;
    } while (value);
    print(first);
}

void print(Hex number) {
    print("0x");
    print(number.value, 16);
}

}  // namespace cairn::kernel
