// The host's 16550 UART (National Semiconductor PC16550D, section 8), at ports or in memory.
#pragma once

#include <cairn/boot_info.hpp>
#include <cairn/bytes.hpp>
#include <cairn/x86.hpp>

namespace cairn {

class Uart {
public:
    static constexpr u8 data = 0, interrupt_enable = 1, fifo_control = 2, line_control = 3,
                        modem_control = 4, line_status = 5;
    static constexpr u8 received = 1 << 0, overrun = 1 << 1, transmitter_empty = 1 << 5,
                        idle = 1 << 6;  ///< In `line_status`.

    /// `memory` is where the registers are mapped, unless they are ports.
    constexpr explicit Uart(const UartInfo& info = com1, volatile void* memory = nullptr)
        : info_(info), memory_(memory) {}

    u8 read(u8 index) const {
        if (!info_.is_in_memory())
            return port_read<u8>(u16(info_.address + index));
        return info_.width == 4 ? u8(at<u32>(index)) : at<u8>(index);
    }

    void write(u8 index, u8 value) const {
        if (!info_.is_in_memory())
            port_write<u8>(u16(info_.address + index), value);
        else if (info_.width == 4)
            at<u32>(index) = value;
        else
            at<u8>(index) = value;
    }

    /// Sets 8N1 with interrupts off, once what was being sent is out. Returns whether it answers.
    bool configure() const {
        constexpr u8 divisor_latch = 0x80, eight_bits = 0x03;
        constexpr u8 dtr = 1 << 0, rts = 1 << 1, connect_interrupt = 1 << 3;
        await(idle);
        if (u32 divisor = info_.baud ? (info_.clock_hz / 8 / info_.baud + 1) / 2 : 0) {
            write(line_control, divisor_latch | eight_bits);
            write(data, u8(divisor));
            write(interrupt_enable, u8(divisor >> 8));
        }
        write(line_control, eight_bits);
        write(interrupt_enable, 0);
        write(modem_control, dtr | rts | connect_interrupt);
        return read(line_control) == eight_bits;
    }

    /// Polls for a bit of `line_status`, by default for a second or two. A count of polls would
    /// last a hundred times longer on one UART than on another.
    bool await(u8 wanted, u64 ticks = bit(32)) const {
        for (u64 start = read_tsc(); !(read(line_status) & wanted); pause()) {
            if (read_tsc() - start > ticks)
                return false;
        }
        return true;
    }

    /// Sends without interrupts, and gives up if the transmitter sticks.
    void send_polled(Bytes bytes) const {
        for (size_t index = 0; index < bytes.size() && await(transmitter_empty); ++index)
            write(data, bytes[index]);
    }

private:
    template <typename T>
    volatile T& at(u8 index) const {
        return *reinterpret_cast<volatile T*>(static_cast<volatile u8*>(memory_) +
                                              index * info_.stride);
    }

    UartInfo info_;
    volatile void* memory_;
};

}  // namespace cairn
