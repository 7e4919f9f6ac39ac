// The kernel's command line, which is words between spaces (docs/module-list.md).
#pragma once

#include <cairn/bytes.hpp>

namespace cairn::kernel {

struct Options {
    static constexpr u16 com1 = 0x3f8, com2 = 0x2f8;

    /// Of two words with one key the last holds, so that a word can be added at GRUB's prompt.
    static Options of(Bytes boot_information);

    u16 console_port = com1;  ///< 0 for none.
    bool reboots_on_panic = false;
    bool has_unknown_word = false;
};

}  // namespace cairn::kernel
