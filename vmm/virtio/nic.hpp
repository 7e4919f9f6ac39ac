// virtio-net (Virtio 1.2, section 5.1), on a channel to netsvc.
#pragma once

#include "lib/net_queue.hpp"
#include "vmm/batching.hpp"
#include "vmm/virtio/device.hpp"
#include <cairn/component.hpp>

namespace cairn::vmm::virtio {

/// Copies each frame whole between the guest's buffers and the channel, and so holds no chain from
/// one call to the next. A frame that finds no room stays where it is. Netsvc judges what frames
/// hold: this only sees to it that the guest gets nothing that its driver has not agreed to.
class Nic final : public Device {
public:
    /// `number` counts the guest's NICs.
    Nic(GuestMemory& memory, const GuestNic& grant, unsigned number, u64 tsc_hz);

    /// Due after each signal from netsvc.
    void answer_signal();

    /// The host TSC value at which advance() is due, or `never`. When it moves forward, the NIC
    /// wakes vCPU 0.
    u64 deadline() const { return state_.batching.deadline(); }
    void advance(u64 now);

    /// A guest that halts may be waiting for what it has sent.
    void note_halt() {
        bool was_on = state_.batching.is_on();
        state_.batching.note_halt(was_on ? transmit() : 0);
        if (was_on)
            flush();
    }

private:
    enum class Delivery : u8 { done, too_long, starved };

    struct State {
        Batching batching;

        /// What the running driver has agreed to. The channel's copy is open to netsvc.
        net::Offloads sends = net::Offloads::none, takes = net::Offloads::none;
        u32 frame_limit = 0;

        bool has_link = false;
        bool is_starved = false;  ///< A frame waits for buffers, which the guest will notify of.
        bool is_stalled = false;  ///< One waits for room in the channel, which netsvc will signal.
    };
    static_assert(std::is_trivially_copyable_v<State>);

    u64 read_device_configuration(u32 offset, unsigned size) override;
    void follow_status() override;
    void serve(unsigned queue) override;

    void flush();
    void pass_on();
    u32 transmit();
    bool send(const Chain& chain);

    void receive();
    bool can_take(const net::Descriptor& frame) const;
    NetHeader header_for(const net::Descriptor& frame) const;
    bool deliver(const net::Descriptor& frame);
    bool deliver_run(const net::Descriptor& frame, bool& may_join);
    Delivery scatter(const Chain& first, NetHeader header, std::span<const Bytes> pieces);
    bool take_buffer(Chain& chain);

    const GuestNic grant_;
    const unsigned number_;
    net::Channel& channel_;
    net::Sender sender_;
    net::Receiver receiver_;
    State state_;
};

static_assert(sizeof(Nic) <= GuestNic::storage_size);

}  // namespace cairn::vmm::virtio
