// The PS/2 controller and its first port (IBM PS/2 Hardware Interface Technical Reference).
#pragma once

#include "lib/service.hpp"

namespace cairn::screen {

/// The firmware has tested it, and what stands in for one in laptops and for USB keyboards can
/// fail after a reset. So this changes as little as it can.
class I8042 {
public:
    explicit I8042(u64 tsc_hz) : millisecond_(tsc_hz / 1000) {}

    /// Has scan code set 1 arrive with interrupts. Returns false if the controller is stuck.
    bool start() const {
        constexpr u8 disable_keyboard = 0xad, disable_mouse = 0xa7, enable_keyboard = 0xae,
                     start_scanning = 0xf4;
        if (!write(ps2::command_port, disable_keyboard))
            return false;
        if (write(ps2::command_port, disable_mouse))
            set_mode();
        return write(ps2::command_port, enable_keyboard) && write(ps2::data_port, start_scanning);
    }

    /// Gives `take` the keyboard's waiting bytes. Its answers to commands read as the release of
    /// keys that no keymap has.
    static void drain(auto take) {
        constexpr u8 from_mouse = 1 << 5, timed_out = 1 << 6, bad_parity = 1 << 7;
        for (unsigned count = 0; count < 32; ++count) {
            u8 flags = status();
            if (!(flags & has_output))
                return;
            u8 byte = port_read<u8>(ps2::data_port);
            if (!(flags & (from_mouse | timed_out | bad_parity)))
                take(byte);
        }
    }

private:
    static constexpr u8 has_output = 1 << 0, is_busy = 1 << 1;

    static u8 status() { return port_read<u8>(ps2::command_port); }

    /// If the controller does not answer, it keeps the firmware's mode, and is polled.
    void set_mode() const {
        constexpr u8 read_mode = 0x20, write_mode = 0x60;
        constexpr u8 keyboard_interrupt = 1 << 0, mouse_interrupt = 1 << 1, translate = 1 << 6;
        drain([](u8) {});
        if (!write(ps2::command_port, read_mode) || !await(has_output, has_output))
            return;
        u8 mode = port_read<u8>(ps2::data_port);
        if (write(ps2::command_port, write_mode))
            write(ps2::data_port, (mode & ~mouse_interrupt) | keyboard_interrupt | translate);
    }

    /// For half a second at most, during which root's pings are answered.
    bool await(u8 mask, u8 wanted) const {
        for (unsigned rounds = 0; (status() & mask) != wanted; ++rounds) {
            if (rounds == 500)
                return false;
            for (u64 end = read_tsc() + millisecond_; read_tsc() < end;)
                await_event(end);
        }
        return true;
    }

    /// Returns once the controller has taken the byte.
    bool write(u16 port, u8 byte) const {
        if (!await(is_busy, 0))
            return false;
        port_write<u8>(port, byte);
        return await(is_busy, 0);
    }

    u64 millisecond_;
};

}  // namespace cairn::screen
