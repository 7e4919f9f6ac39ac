// The line between one of a guest's serial ports and the console.
#pragma once

#include "vmm/devices/chipset.hpp"
#include "vmm/host.hpp"

namespace cairn::vmm {

/// Loses nothing either way: bytes that find no room stay where they are until there is some.
/// Output leaves in batches, so that the console does not wake up for each byte.
class SerialLink {
public:
    /// Output that does not come through the port.
    class Source {
    public:
        /// Empty when there is no more.
        virtual Bytes pending() = 0;
        virtual void consume(size_t count) = 0;

    protected:
        ~Source() = default;
    };

    SerialLink(Chipset& chipset, Com port, ByteRing& output, ByteRing& input, u64 tsc_hz)
        : chipset_(chipset), port_(port), output_(output, {}), input_(input, {}),
          batch_time_(tsc_hz / batches_per_second) {}

    /// Due after each change of the chipset.
    void serve() {
        if (has_chores_ || !chipset_.serial_output(port_).empty()) [[unlikely]]
            serve_queues();
    }

    /// The host TSC value at which serve() is due in any case, or `never`.
    u64 deadline() const { return deadline_; }

    /// Moves all that can move now. Due after each signal from the console.
    void exchange();

    /// Passes on the output without waiting for more.
    void flush();

    /// Has `source` drained at `deadline`, or sooner if that keeps it ahead of the port's output.
    void send_first(Source& source, u64 deadline);
    bool has_source() const { return source_ != nullptr; }

    /// Whether the guest has written to the port since the last call.
    bool take_port_activity() {
        return std::exchange(has_flushed_port_, false) || !chipset_.serial_output(port_).empty();
    }

private:
    struct Console {
        static void up() { host::signal_console(); }
    };

    static constexpr u64 batches_per_second = 500;

    void serve_queues();
    void receive();
    size_t send(Bytes bytes);

    Chipset& chipset_;
    Com port_;
    RingWriter<Console> output_;
    RingReader<Console> input_;
    u64 batch_time_;
    u64 deadline_ = never;
    Source* source_ = nullptr;
    bool has_flushed_port_ = false;
    bool has_chores_ = true;     ///< Holds at least while input waits or there is a source.
    bool input_waits_ = true;    ///< The ring may hold bytes for which no signal will come.
    bool output_waits_ = false;  ///< For room in the ring, which the console will signal.
};

}  // namespace cairn::vmm
