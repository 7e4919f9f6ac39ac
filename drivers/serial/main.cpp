// The serial driver: moves bytes between a 16550 and its channel to the console. One semaphore
// brings both the UART's interrupt and the console's signals.
#include "lib/service.hpp"
#include <cairn/uart.hpp>

namespace cairn {
namespace {

class Driver {
public:
    explicit Driver(const UartInfo& info)
        : uart_(info, reinterpret_cast<u8*>(console_device_address + info.address % page_size)) {
        constexpr u8 on = 0x01, trigger_at_4 = 0x40, working = 0xc0;
        uart_.configure();
        receive();  // Turning the FIFOs on clears the receiver.
        uart_.write(Uart::fifo_control, on | trigger_at_4);
        fifo_size_ = (uart_.read(interrupt_identity) & working) == working ? 16 : 1;
    }

    /// An ISA interrupt is an edge, so one cause that stays pending would hide all later ones.
    /// Masking them all first makes each cause that is left raise the line anew.
    void serve() {
        uart_.write(Uart::interrupt_enable, 0);
        u8 awaited = receive();
        awaited |= transmit();
        uart_.write(Uart::interrupt_enable, awaited);
    }

    unsigned fifo_size() const { return fifo_size_; }

private:
    static constexpr u8 interrupt_identity = 2;
    static constexpr u8 on_received = 1 << 0, on_transmitter_empty = 1 << 1;  ///< Interrupts.

    /// Returns the interrupt to wait for: none while the console has no room.
    u8 receive() {
        u8 bytes[64];
        size_t room = std::min(received_.space(), sizeof(bytes)), count = 0;
        while (count < room && (status() & Uart::received))
            bytes[count++] = uart_.read(Uart::data);
        received_.write({bytes, count});
        return room ? on_received : 0;
    }

    /// Bytes leave the ring only once the UART has them, so root can tell when all are out.
    u8 transmit() {
        if (to_send_.available() && (status() & Uart::transmitter_empty)) {
            u8 bytes[16];
            size_t count = to_send_.peek({bytes, fifo_size_});
            for (u8 byte : Bytes(bytes, count))
                uart_.write(Uart::data, byte);
            to_send_.consume(count);
        }
        return to_send_.available() ? on_transmitter_empty : 0;
    }

    /// Reading the status clears its error bits, so every read comes through here.
    u8 status() {
        u8 status = uart_.read(Uart::line_status);
        if ((status & Uart::overrun) && ++overruns_ == next_report_) {
            log("input was lost (overrun {}); send it more slowly", overruns_);
            next_report_ *= 2;
        }
        return status;
    }

    Uart uart_;
    RingWriter<Semaphore> received_{console_channel().output, console_wakeup};
    RingReader<Semaphore> to_send_{console_channel().input, console_wakeup};
    unsigned fifo_size_ = 1;
    u64 overruns_ = 0, next_report_ = 1;
};

}  // namespace

void component_main(Message*) {
    log_to_console();
    const auto& [tsc_hz, uart] = start_info<SerialStart>();
    Driver driver(uart);

    // A byte takes ten bits' time, so a FIFO is at most 70% full when it is polled.
    InterruptOrPoll events(tsc_hz * 7 * driver.fifo_size() / (uart.baud ? uart.baud : com1.baud));
    for (;;) {
        driver.serve();
        events.await();
    }
}

}  // namespace cairn
