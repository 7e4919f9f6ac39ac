// The kernel's command line, which is words between spaces (docs/module-list.md).
#pragma once

#include <cairn/abi.hpp>
#include <cairn/bytes.hpp>

namespace cairn::kernel {

struct Options {
    /// Of two words with one key the last holds, so that a word can be added at GRUB's prompt.
    static Options of(Bytes boot_information);

    std::optional<u64> uart_address;      ///< 0 for none.
    std::optional<Device> uart_function;  ///< Comes before the address.
    u32 baud = 0, clock_hz = 0;
    bool uses_screen = true;
    bool reboots_on_panic = false;
    bool has_unknown_word = false;
};

}  // namespace cairn::kernel
