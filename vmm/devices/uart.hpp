// A 16550A serial port.
#pragma once

#include "vmm/devices/byte_queue.hpp"
#include "vmm/devices/uart_registers.hpp"
#include "vmm/platform.hpp"

namespace cairn::vmm {

/// The line is infinitely fast, so the port needs no clock, and it has flow control, so it loses
/// nothing. The transmitter reads as empty while the output queue has room for a FIFO's worth.
/// Input counts as still on the wire until the guest reads it: it survives FIFO resets, and stays
/// hidden from a driver that is only probing.
class Uart {
public:
    /// What has happened since take_news().
    struct News {
        static constexpr u8 interrupt = 1 << 0;  ///< interrupt() may have changed.
        static constexpr u8 new_edge = 1 << 1;   ///< It fell, even if it has risen again.
        static constexpr u8 queues = 1 << 2;     ///< Output began or filled up, or input was taken.
    };

    u8 read(unsigned offset);
    void write(unsigned offset, u8 value);

    /// Takes as many of `bytes` as there is room for, and returns how many.
    size_t receive(Bytes bytes);
    size_t input_room() const { return input_.room(); }

    /// For firmware, which takes input without the registers. Copies what fits, and says how much.
    size_t peek_input(std::span<u8> buffer) const;
    void consume_input(size_t count);

    Bytes output() const { return output_.front(); }
    void consume_output(size_t count);

    /// While this holds, each write is news, and each CPU may make one more.
    bool output_full() const { return output_.room() <= reserve; }

    bool interrupt() const { return cause() != uart::iir::none; }
    bool has_news() const { return news_ != 0; }
    u8 take_news() { return std::exchange(news_, 0); }

private:
    /// Reads of the line status, with no write between them, that mark a guest as polling.
    static constexpr u8 polling_threshold = 16;

    static constexpr u32 reserve = platform::max_cpus;

    bool loopback() const { return modem_control_ & uart::mcr::loopback; }
    bool can_transmit() const { return loopback() || output_.room() >= reserve + uart::fifo_size; }
    bool listening() const;
    unsigned received_count() const;
    u8 modem_inputs() const;
    u8 cause() const;
    void reconsider(u8 enable_bit, u8 news = News::interrupt);

    u8 read_data();
    u8 read_interrupt_id();
    u8 read_line_status();
    void transmit(u8 byte);
    void loop_back(u8 byte);
    void write_interrupt_enable(u8 value);
    void write_fifo_control(u8 value);
    void write_line_control(u8 value);
    void write_modem_control(u8 value);

    u8 news_ = 0;
    u8 interrupt_enable_ = 0;
    u8 line_control_ = uart::lcr::eight_bits;
    u8 modem_control_ = 0;
    u8 line_errors_ = 0;
    u8 modem_changes_ = 0;
    u8 scratch_ = 0;
    u8 divisor_[2] = {1, 0};
    u8 trigger_level_ = 1;
    u8 polls_ = 0;
    bool fifos_enabled_ = false;
    bool transmit_request_ = false;  ///< Interrupt once the transmitter is empty.
    ByteQueue<uart::fifo_size> looped_;
    ByteQueue<64> input_;
    ByteQueue<1024> output_;
};
static_assert(std::is_trivially_copyable_v<Uart>);

}  // namespace cairn::vmm
