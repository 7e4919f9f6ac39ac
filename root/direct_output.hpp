// Root's own way to the UART and the screen, for the times when no driver has them.
#pragma once

#include "root/environment.hpp"

namespace cairn::root::direct {

/// Before any other call.
void open();

/// Sets the UART up anew, and ends the piece that a driver may have begun.
void seize_uart();

/// Sends one of root's lines by polling.
void send(std::string_view line);

/// Draws one of root's lines, and keeps it.
void show(std::string_view line);

inline void write(std::string_view line) {
    show(line);
    send(line);
}

/// The kernel's lines and those that root has drawn, as far as there is room.
std::string_view shown();

/// Sleeps for ever. If those lines do not fit on the screen, it shows them by pages, in a circle.
[[noreturn]] void turn_pages();

/// A line of root's in the wire format.
inline Text<max_log_line + 16> piece_of(std::string_view line) {
    return Text<max_log_line + 16>("{}[root] {}\r\n", char(wire::tagged), line);
}

inline constexpr u8 empty_piece[] = {wire::cut, '\r', '\n'};

}  // namespace cairn::root::direct
