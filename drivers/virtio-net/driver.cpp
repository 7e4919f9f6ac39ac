#include "drivers/virtio-net/driver.hpp"

#include "lib/virtio_offloads.hpp"

namespace cairn::virtio_net {
namespace {

using namespace virtio;

constexpr u16 modern_id = first_pci_device + 1, transitional_id = 0x1000;

constexpr u64 command_timeout = 5 * Waiter::second, flush_timeout = 100 * Waiter::millisecond;

/// Leaves out what depends on a feature that is missing (section 5.1.3.1).
u64 choose_features(u64 offered) {
    using namespace net_feature;
    u64 chosen = offered & (feature::version_1 | feature::access_platform |
                            feature::order_platform | feature::event_index | checksum |
                            driver_checksum | mac | merged_buffers | net_feature::status | speed);
    if (chosen & checksum)
        chosen |= offered & (tcp4 | tcp6);
    if (chosen & merged_buffers)  // Otherwise each buffer would have to hold that much.
        chosen |= offered & mtu;
    if ((offered & control_queue) && (offered & control_receive))
        chosen |= control_queue | control_receive;
    return chosen;
}

}  // namespace

Driver::Driver(Platform& platform, const DriverStart& start, DriverControl& control,
               net::Channel& channel)
    : platform_(platform), start_(start), control_(control.service),
      memory_(*reinterpret_cast<DmaMemory*>(start.dma.cpu.address)),
      waiter_(platform, start.service.tsc_hz), pace_(waiter_), transport_(platform, start, waiter_),
      receive_(platform, memory_.receive, 0), transmit_(platform, memory_.transmit, 1),
      commands_(platform, memory_.commands, 2),
      port_(platform, control.link, channel, start.channel_device_address) {}

// Bring-up.

Outcome<> Driver::start() {
    if (start_.vendor_id != pci_vendor ||
        (start_.device_id != modern_id && start_.device_id != transitional_id)) {
        log("{:04x}:{:04x} is no virtio network device; check id=", start_.vendor_id,
            start_.device_id);
        return Ending::refused;
    }
    TRY(transport_.locate(sizeof(Mac)));
    TRY(transport_.reset());  // Until here the device may be using the last life's queues.
    TRY(transport_.agree_on(choose_features(transport_.offered_features())));
    if (!transport_.has(feature::access_platform) && !start_.allows_no_iommu) {
        log("no IOMMU can confine this device, which lacks ACCESS_PLATFORM; give QEMU's "
            "iommu_platform=on, or accept the risk with allow_no_iommu = true");
        return Ending::refused;
    }
    TRY(transport_.add_queue(receive_));
    TRY(transport_.add_queue(transmit_));
    if (transport_.has(net_feature::control_queue))
        TRY(transport_.add_queue(commands_));
    Mac mac = TRY(read_mac());
    transport_.go_live();

    for (u32 index = 0; index < receive_.size(); ++index)
        lend_buffer(index);
    receive_.publish();
    if (transport_.has(net_feature::control_queue))
        TRY(turn_promiscuous());

    log("ready with {}; waited {} us for the hardware",
        transport_.has_interrupt() ? "an interrupt" : "polling", waiter_.waited());
    port_.open(mac, frame_limit(), offloads());
    return follow_link();
}

Outcome<Mac> Driver::read_mac() {
    // For a device without one: a local address, the same in each life.
    u32 place = start_.device;
    Mac mac{{0x02, 0xca, u8(place >> 24), u8(place >> 16), u8(place >> 8), u8(place)}};
    if (!transport_.has(net_feature::mac))
        return mac;

    auto is_steady = [&] {
        u8 generation = transport_.generation();
        for (u32 index = 0; index < sizeof(Mac); ++index)
            mac.bytes[index] = u8(transport_.read_configuration(index, 1).value_or(0));
        return transport_.generation() == generation;
    };
    if (TRY(waiter_.await(command_timeout, is_steady)) && !mac.is_group() && mac != Mac{})
        return mac;
    log("the device gives no valid MAC address");
    return Ending::failed;
}

u32 Driver::frame_limit() {
    constexpr u32 min_mtu = 68, usual_mtu = 1500;
    u32 mtu = transport_.has(net_feature::merged_buffers) ? net::max_mtu : usual_mtu;
    if (transport_.has(net_feature::mtu))
        mtu = transport_.read_configuration(offsetof(NetConfiguration, mtu), 2).value_or(mtu);
    return net::ethernet_header_size + net::vlan_tag_size + std::clamp(mtu, min_mtu, net::max_mtu);
}

net::Offloads Driver::offloads() const {
    using enum net::Offloads;
    return (transport_.has(net_feature::checksum) ? checksum : none) |
           (transport_.has(net_feature::tcp4) ? tcp4 : none) |
           (transport_.has(net_feature::tcp6) ? tcp6 : none);
}

/// Section 5.1.6.5.1.
Outcome<> Driver::turn_promiscuous() {
    constexpr u8 receive_mode = 0, promiscuous = 0, ok = 0;
    Command& command = memory_.command;
    command = {receive_mode, promiscuous, 1, u8(~ok)};
    auto address = [&](const u8& field) { return transport_.device_address(&field); };
    commands_.describe(0, {address(command.kind), 3, QueueDescriptor::has_next, 1});
    commands_.describe(1, {address(command.answer), 1, QueueDescriptor::writable});
    commands_.offer(0);
    commands_.publish();

    auto is_answered = [&]() -> Outcome<bool> {
        TRY(transport_.check_health());
        return commands_.has_used();
    };
    if (!TRY(waiter_.await(command_timeout, is_answered))) {
        log("a command got no answer within {} ms", command_timeout / Waiter::millisecond);
        return Ending::failed;
    }
    TRY(commands_.take());
    if (command.answer != ok)
        log("the device refuses promiscuous mode, so bridged guests may get no frames; use NAT");
    return {};
}

// Serving.

Outcome<u64> Driver::serve() {
    u64 now = platform_.now();
    if (pace_.is_watch_due(now)) [[unlikely]]
        TRY(watch(now));

    bool has_received = TRY(receive()), has_sent = TRY(transmit());
    if (control_.shuts_down) [[unlikely]]
        return shut_down();

    if (!transport_.has_interrupt()) {
        u64 deadline = pace_.next_poll(now, has_received || has_sent);
        return port_.finish_turn() ? deadline : now;
    }

    // One vector has all causes. If frames hide a change of the link, the next watch finds it.
    if (!has_received && !has_sent)
        TRY(follow_link());
    return port_.finish_turn() && ask_for_interrupts() ? never : now;
}

/// Returns false if what they would tell has happened already.
bool Driver::ask_for_interrupts() {
    auto ask = [](Queue& queue, bool is_awaited) {
        if (!is_awaited)
            queue.refuse_interrupts();
        return !is_awaited || queue.may_sleep();
    };
    return ask(receive_, !port_.in.is_blocked()) && ask(transmit_, port_.out.awaits_completion());
}

/// The device sees the buffers again only after the loop, so it cannot keep that going.
Outcome<bool> Driver::receive() {
    bool has_received = false;
    while (port_.in.has_room() && receive_.has_used()) {
        auto [index, written] = TRY(receive_.take());
        port_.in.take(memory_.buffers[index], written, transport_.has(net_feature::merged_buffers));
        lend_buffer(index);
        has_received = true;
    }
    receive_.publish();
    return has_received;
}

void Driver::lend_buffer(u32 index) {
    receive_.describe(index, {transport_.device_address(memory_.buffers[index]), buffer_size,
                              QueueDescriptor::writable});
    receive_.offer(index);
}

Outcome<bool> Driver::transmit() {
    TRY(retire());
    bool has_sent = port_.out.take([&] { return port_.out.in_flight() < transmit_.size() / 2U; },
                                   [&](const nic::Frame& frame) { return send(frame); });
    transmit_.publish();
    return has_sent;
}

Outcome<> Driver::retire() {
    while (transmit_.has_used())
        TRY(transmit_.take());
    port_.out.retire([&](u32 head) { return !transmit_.is_out(head); });
    return {};
}

/// Returns the head of the frame's chain.
u32 Driver::send(const nic::Frame& frame) {
    u32 head = std::exchange(next_head_, (next_head_ + 2) & (transmit_.size() - 1));
    NetHeader& header = memory_.headers[head / 2] = header_for(frame);
    transmit_.describe(head, {transport_.device_address(&header), sizeof(header),
                              QueueDescriptor::has_next, u16(head + 1)});
    transmit_.describe(head + 1, {frame.device_address, frame.size});
    transmit_.offer(head);
    return head;
}

// Watching.

[[gnu::cold]] Outcome<> Driver::watch(u64 now) {
    TRY(follow_link());
    TRY(retire());
    if (!port_.out.is_stuck(now, pace_.patience()))
        return {};
    log("the device does not finish sending {} frame(s); it needs a reset", port_.out.in_flight());
    return Ending::failed;
}

Outcome<> Driver::follow_link() {
    auto field = [&](u64 feature, u32 offset, unsigned size) {
        return transport_.has(feature) ? transport_.read_configuration(offset, size) : std::nullopt;
    };
    u32 state = field(net_feature::status, offsetof(NetConfiguration, status), 2)
                    .value_or(NetConfiguration::link_up);
    u32 speed = field(net_feature::speed, offsetof(NetConfiguration, speed), 4).value_or(0);
    TRY(transport_.check_health());
    if (i32(speed) <= 0)
        speed = nic::nominal_speed;
    port_.set_speed(state & NetConfiguration::link_up ? speed : 0);
    return {};
}

[[gnu::cold]] Ending Driver::shut_down() {
    auto is_flushed = [&]() -> Outcome<bool> {
        TRY(transmit());
        return port_.out.in_flight() == 0;
    };
    TRY(waiter_.await(flush_timeout, is_flushed));
    TRY(transport_.reset());
    return Ending::powered_off;
}

}  // namespace cairn::virtio_net
