// The kernel's output, which it writes only while booting and in a panic.
#pragma once

#include <cairn/boot_info.hpp>

namespace cairn::kernel {

struct Hex {
    u64 value;
};

/// These send output to a device too, in place of the last of its kind. `memory` is where it is
/// mapped, or null. The first returns whether the UART answers.
bool log_to(const UartInfo& info, volatile void* memory);
void log_to(const ScreenInfo& info, volatile void* memory);

/// Those devices, and the output so far.
const ConsoleInfo& console_info();

void print(const char* text);
void print(u64 value, unsigned radix = 10);
void print(Hex number);

void print_all(auto... parts) {
    (print(parts), ...);
}

void log(auto... parts) {
    print_all("[kernel] ", parts..., "\r\n");
}

}  // namespace cairn::kernel
