// Where the kernel, root and the drivers find the UART and the screen.
#pragma once

#include "kernel/boot/options.hpp"

#include <cairn/boot_info.hpp>

namespace cairn::kernel {

/// The UART in a Serial Port Console Redirection table, if it is a 16550.
UartInfo uart_of_spcr(Bytes table);

/// The screen that the boot loader has set up, if characters can be drawn there.
ScreenInfo screen_of(Bytes boot_information);

/// The UART that the command line names, or else the SPCR's. It may not be there.
UartInfo choose_uart(const Options& options, Bytes spcr);

}  // namespace cairn::kernel
