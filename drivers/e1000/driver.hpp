// Moves frames between a net::Channel and the NIC's two rings. No frame is copied, and while frames
// move no register is read.
#pragma once

#include "drivers/e1000/chip.hpp"
#include "lib/nic.hpp"
#include "lib/nic_pace.hpp"

namespace cairn::e1000 {

class Driver {
public:
    Driver(Platform& platform, const DriverStart& start, DriverControl& control,
           net::Channel& channel);

    Outcome<> start();
    Outcome<u64> serve();

private:
    static constexpr u32 transmit_ring_size = 1024;

    /// Everything of the driver's that the NIC reaches.
    struct Rings {
        alignas(page_size) Descriptor receive[net::slot_count];
        alignas(page_size) Descriptor transmit[transmit_ring_size];
    };
    static_assert(sizeof(Rings) <= DriverStart::dma_size);

    bool receive();
    u32 take_received();
    void lend_slots();

    bool transmit();
    void retire();
    u32 send(nic::Frame& frame);
    u64 describe_checksum(nic::Frame& frame);
    u64 describe_segments(const nic::Frame& frame);
    u32 push(Descriptor descriptor);

    Outcome<> watch(u64 now);
    Outcome<> follow_link();
    Ending shut_down();

    Platform& platform_;
    const DriverStart& start_;
    const ServiceControl& control_;
    Rings& rings_;
    Waiter waiter_;
    nic::Pace pace_;
    Chip chip_;
    nic::Port port_;

    u32 tail_ = 0, oldest_ = 0;   ///< The NIC has the transmit descriptors from `oldest_` on.
    Descriptor context_{};        ///< The last that the NIC was given.
    bool has_segmented_ = false;  ///< The last frame was one to cut.
    bool is_receiving_ = false;
    bool has_heard_ = false;  ///< A frame has come since the last watch.
};

}  // namespace cairn::e1000
