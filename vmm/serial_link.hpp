// The line between one of a guest's serial ports and the console.
#pragma once

#include "vmm/devices/chipset.hpp"
#include "vmm/host.hpp"

namespace cairn::vmm {

/// Loses nothing either way: bytes that find no room stay where they are until there is some.
/// Output leaves in batches, so that the console does not wake up for each byte.
class SerialLink {
public:
    SerialLink(Chipset& chipset, Com port, ByteRing& output, ByteRing& input, u64 tsc_hz)
        : chipset_(chipset), port_(port), output_(output, {}), input_(input, {}),
          batch_time_(tsc_hz / batches_per_second) {}

    /// Due after each change of the chipset.
    void serve() {
        if (input_waits_ || !chipset_.serial_output(port_).empty()) [[unlikely]]
            serve_queues();
    }

    /// The host TSC value at which serve() is due in any case, or `never`.
    u64 deadline() const { return deadline_; }

    /// Moves all that can move now. Due after each signal from the console.
    void exchange();

    /// Passes on the output without waiting for more.
    void flush();

private:
    struct Console {
        static void up() { host::signal_console(); }
    };

    static constexpr u64 batches_per_second = 500;

    void serve_queues();
    void receive();

    Chipset& chipset_;
    Com port_;
    RingWriter<Console> output_;
    RingReader<Console> input_;
    u64 batch_time_;
    u64 deadline_ = never;
    bool input_waits_ = true;    ///< The ring may hold bytes for which no signal will come.
    bool output_waits_ = false;  ///< For room in the ring, which the console will signal.
};

}  // namespace cairn::vmm
